-- Tells a settler what waits for it, and takes or renews its lease unless nothing does.
--
-- KEYS: the lease, the inbox, the journal, how much of the journal is applied
-- ARGV: the settler's token, the lease's milliseconds, '1' to take the lease from another process
-- Returns 'done', 'outdated' or 'overtaken'; the lengths of the inbox and the journal; how much is applied;
-- the registry of windows; and the time.

local LEASE, INBOX, JOURNAL, APPLIED = key(), key(), key(), key()
local token, millis, is_forced = arg(), arg(), arg() == '1'
if layout_changed() then
  return { 'outdated', 0, 0, '', '', 0 }
end
expect(INBOX, 'list')
expect(JOURNAL, 'list')

local inbox_length, journal_length = redis.call('LLEN', INBOX), redis.call('LLEN', JOURNAL)
local holder = redis.call('GET', LEASE)
local reply = 'done'
if holder and holder ~= token and not is_forced then
  reply = 'overtaken'
elseif inbox_length + journal_length > 0 then
  redis.call('SET', LEASE, token, 'PX', millis)
end
local applied, registry = redis.call('GET', APPLIED) or '', redis.call('HGET', META, 'windows') or ''
return { reply, inbox_length, journal_length, applied, registry, now_seconds() }
