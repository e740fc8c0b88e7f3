-- Commits a batch: appends its records, and moves the checkpoints. It looks at no id.
--
-- KEYS: the inbox, the journal
-- ARGV: the inbox's record and the journal's ('' for none), then the length at which a list takes no more
-- Returns 'done', or 'conflict' or 'held' having written nothing.

local refused = refusal()
if refused then
  return refused
end

local INBOX, JOURNAL = key(), key()
local entries, sums, max_length = arg(), arg(), tonumber(arg())
expect(INBOX, 'list')
expect(JOURNAL, 'list')
-- A settler fills the journal from the inbox in many records, so a batch with entries goes by the inbox alone.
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
