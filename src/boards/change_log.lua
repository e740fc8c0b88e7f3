-- The log of the items whose scores or labels have changed, for readers that keep a copy of a board. The log exists only
-- while a reader follows it.
--
-- It is a hash. `epoch` is a token that differs for each log. The notes are numbered from `first` to before `next`,
-- and `bytes` is their size. change_log.rs describes a note.

local MAX_LOG_NOTES = 20000
local MAX_LOG_BYTES = 16 * 1024 * 1024

local function add_note(log, note)
  local next_number = redis.call('HINCRBY', log, 'next', 1)
  redis.call('HSET', log, next_number - 1, note)

  local first = tonumber(redis.call('HGET', log, 'first'))
  local bytes = tonumber(redis.call('HGET', log, 'bytes')) + #note
  while bytes > MAX_LOG_BYTES or next_number - first > MAX_LOG_NOTES do
    bytes = bytes - redis.call('HSTRLEN', log, first)
    redis.call('HDEL', log, first)
    first = first + 1
  end
  redis.call('HSET', log, 'first', first, 'bytes', bytes)
end

