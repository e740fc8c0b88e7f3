-- Takes an erased item off one board.
--
-- KEYS: the board's scores, tallies, order and spilled lines (see keys.rs), the period's segments
-- ARGV: the item, the board's segment, the period, the period's info as it was read, and its new info
-- Returns 'done', or 'outdated' or 'overtaken' with the item still on the board.

local MAX_PAGES = 1000

local call = redis.call
local SCORES = key()
local TALLIES = key()
local ORDER = key()
local LINES = key()
local SEGMENTS = key()
local item = arg()
local segment = arg()
local period = arg()
local old_info = arg()
local new_info = arg()

if layout_changed() then
  return 'outdated'
end

local pages = call('ZRANGE', LINES, '[' .. item .. '\0', '(' .. item .. '\1', 'BYLEX', 'LIMIT', 0, MAX_PAGES)
call_chunked('ZREM', LINES, pages, 1, #pages)
if #pages == MAX_PAGES or (call('HGET', PERIODS, period) or '') ~= old_info then
  return 'overtaken'
end

local cell = call('HGET', TALLIES, item)
if cell then
  call('ZREM', ORDER, order_member(item, cell))
  call('HDEL', TALLIES, item)
end
call('ZREM', SCORES, item)

if segment ~= '' and call('EXISTS', SCORES) == 0 then
  call('ZADD', SEGMENTS, 'XX', '1', segment)
end
if old_info ~= '' then
  call('HSET', PERIODS, period, new_info)
end
return 'done'
