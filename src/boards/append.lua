-- Commits a batch: appends its packets, and advances the checkpoints. The script looks at no id.
--
-- KEYS: the inbox, the journal
-- ARGV: the inbox's packet and the journal's packet ('' for none), then the length at which a list is full
-- Returns 'done', or 'conflict' or 'held' having written nothing. A full list is 'held' too.
--
-- stores/redis/prelude.lua, which starts every script, has `refusal()` and `apply_updates()` for the checkpoints.

local refused = refusal()
if refused then
  return refused
end

local INBOX = key()
local JOURNAL = key()
local entries = arg()
local sums = arg()
local max_length = tonumber(arg())

expect(INBOX, 'list')
expect(JOURNAL, 'list')

-- A settler turns the inbox into many packets of the journal. So only the inbox's length holds back a batch with
-- entries.
if entries ~= '' and redis.call('LLEN', INBOX) >= max_length then
  return 'held'
end
if entries == '' and sums ~= '' and redis.call('LLEN', JOURNAL) >= max_length then
  return 'held'
end

append(INBOX, entries)
append(JOURNAL, sums)
apply_updates()
return 'done'
