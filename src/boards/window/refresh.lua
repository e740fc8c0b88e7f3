-- Writes what a reader has worked out for some items of a round, and takes those items out of the round.
--
-- KEYS: the window's progress, the board's dirty items, the items of its round, the keys of the writes
-- ARGV: the registry of windows, the segment, the window's expiry, the progress under which the items were claimed,
--       the next progress, the number of items, the items, the writes
-- Returns 1 if the round has ended. Writes nothing if another reader has written since the claim.

local PROGRESS = key()
local DIRTY = key()
local ROUND = key()
local _registry = arg()
local segment = arg()
local expiry = arg()
local claimed_under = arg()
local next_progress = arg()
local first_item, last_item = span(1)
local writes = read_writes()

if layout_changed() or redis.call('HGET', PROGRESS, segment) ~= claimed_under then
  return 0
end

run_writes(writes, expiry)
call_chunked('HDEL', ROUND, ARGV, first_item, last_item)

local has_ended = redis.call('EXISTS', ROUND) == 0
if has_ended then
  next_progress = redis.call('EXISTS', DIRTY) == 0 and 'ready' or 'changed'
end
redis.call('HSET', PROGRESS, segment, next_progress)
return has_ended and 1 or 0
