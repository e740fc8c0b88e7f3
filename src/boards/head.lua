-- Tells a settler what waits to be settled. If anything waits, the script takes or renews the settler's lease.
--
-- KEYS: the lease, the inbox, the sightings, the journal, how much of the journal is applied, the log of changes
-- ARGV: the settler's token, the lease's milliseconds, '1' to take the lease from another process
-- Returns 'done', 'outdated' or 'overtaken'; the lengths of the three lists; how much is applied;
-- the registry of windows; the time; and 1 if there is a log of changes.

local LEASE = key()
local INBOX = key()
local SIGHTINGS = key()
local JOURNAL = key()
local APPLIED = key()
local CHANGE_LOG = key()
local token = arg()
local lease_millis = arg()
local is_forced = arg() == '1'

if layout_changed() then
  return { 'outdated', 0, 0, 0, '', '', 0, 0 }
end
expect(INBOX, 'list')
expect(SIGHTINGS, 'list')
expect(JOURNAL, 'list')

local inbox_length = redis.call('LLEN', INBOX)
local sightings_length = redis.call('LLEN', SIGHTINGS)
local journal_length = redis.call('LLEN', JOURNAL)
local holder = redis.call('GET', LEASE)
local reply = 'done'
if holder and holder ~= token and not is_forced then
  reply = 'overtaken'
elseif inbox_length + sightings_length + journal_length > 0 then
  redis.call('SET', LEASE, token, 'PX', lease_millis)
end

local applied = redis.call('GET', APPLIED) or ''
local registry = redis.call('HGET', META, 'windows') or ''
local is_followed = redis.call('EXISTS', CHANGE_LOG)
return { reply, inbox_length, sightings_length, journal_length, applied, registry, now_seconds(), is_followed }
