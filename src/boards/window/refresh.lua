-- Writes what a reader has worked out for some members of a round, and takes those members out of the round.
--
-- KEYS: the window's progress, the board's dirty set, the set of its round, the keys of the writes
-- ARGV: the registry of windows, the segment, the window's expiry, the progress under which the members were claimed,
--       the next progress, the number of members, the members, the writes
-- Returns 1 if the round has ended. Writes nothing if another reader has written since the claim.

local PROGRESS = key()
local DIRTY = key()
local ROUND = key()
local _registry = arg()
local segment = arg()
local expiry = arg()
local claimed_under = arg()
local next_progress = arg()
local first_member, last_member = span(1)
local writes = read_writes()

if layout_changed() or redis.call('HGET', PROGRESS, segment) ~= claimed_under then
  return 0
end

run_writes(writes, expiry)
call_chunked('SREM', ROUND, ARGV, first_member, last_member)

local has_ended = redis.call('EXISTS', ROUND) == 0
if has_ended then
  next_progress = redis.call('EXISTS', DIRTY) == 0 and 'ready' or 'changed'
end
redis.call('HSET', PROGRESS, segment, next_progress)
return has_ended and 1 or 0
