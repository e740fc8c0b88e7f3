-- Deletes cache entries and their leases, logs the changed ids for caches outside Redis, and notes how far
-- evictions have come.
-- KEYS: the log of changes, then the keys to delete
-- ARGV: a new stamp ('' if nothing is to be logged), the ids with a line feed before each
-- Returns 'done', or 'conflict' having written nothing.
--
-- An entry of the log starts with the stamp that it replaces, so a reader can tell whether it has all since
-- the stamp that it knows.

local log, stamp, ids = key(), arg(), arg()
check_format()
expect(log, 'list')
if updates_conflict() then
  return 'conflict'
end
while keys_read < #KEYS do
  redis.call('UNLINK', key())
end
local previous = redis.call('HGET', META, 'stamp') or ''
if stamp ~= '' and stamp ~= previous then
  redis.call('LPUSH', log, previous .. ids)
  redis.call('LTRIM', log, 0, 199)
  redis.call('EXPIRE', log, 3600)
  redis.call('HSET', META, 'stamp', stamp)
end
apply_updates()
return 'done'
