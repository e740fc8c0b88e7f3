-- Deletes cache entries and their leases, logs the changed ids for caches outside Redis, and advances the
-- checkpoint of evictions.
-- KEYS: the log of changes, then the keys to delete
-- ARGV: a new stamp ('' if nothing is to be logged), the ids with a line feed before each
-- Returns 'done', or 'conflict' having written nothing.
--
-- An entry of the log starts with the previous stamp. So a reader can tell whether the log still has every entry
-- since the stamp that the reader knows.

local MAX_LOG_ENTRIES = 200
local LOG_SECONDS = 3600

local log = key()
local stamp = arg()
local ids = arg()

check_format()
expect(log, 'list')
if updates_conflict() then
  return 'conflict'
end

while keys_read < #KEYS do
  redis.call('UNLINK', key())
end

local previous_stamp = redis.call('HGET', META, 'stamp') or ''
if stamp ~= '' and stamp ~= previous_stamp then
  redis.call('LPUSH', log, previous_stamp .. ids)
  redis.call('LTRIM', log, 0, MAX_LOG_ENTRIES - 1)
  redis.call('EXPIRE', log, LOG_SECONDS)
  redis.call('HSET', META, 'stamp', stamp)
end

apply_updates()
return 'done'
