-- Reads consecutive rows of a board, with their shared ranks, their ranks in the board before, and their labels.
-- KEYS: the board, the board before, the labels
-- ARGV: an item, and how many rows on each side of it; or '', the first row's offset and the last's
-- Returns the board's size, 1 if one of its scores is capped, and the rows, each as item, score, rank, previous
-- rank and label; or nil if the layout has changed.

local call = redis.call
local BOARD, BEFORE, LABELS, centre, first = key(), key(), key(), arg(), tonumber(arg())
local last = tonumber(arg())
if layout_changed() then
  return nil
end
local total, rows = call('ZCARD', BOARD), {}
local has_capped = has_capped_score(BOARD) and 1 or 0
if centre ~= '' then
  local at = call('ZREVRANK', BOARD, centre)
  if not at then
    return { total, has_capped, rows }
  end
  first, last = math.max(at - first, 0), at + first
end

local page, items = call('ZRANGE', BOARD, first, last, 'REV', 'WITHSCORES'), {}
for i = 1, #page / 2 do
  items[i] = page[2 * i - 1]
end
if #items == 0 then
  return { total, has_capped, rows }
end
local earlier, labels = call('ZMSCORE', BEFORE, unpack(items)), call('HMGET', LABELS, unpack(items))
local rank, earlier_ranks = call('ZCOUNT', BOARD, '(' .. page[2], '+inf') + 1, {}
for i, item in ipairs(items) do
  local score, before = page[2 * i], earlier[i]
  if i > 1 and score ~= page[2 * i - 2] then
    rank = first + i
  end
  if before then
    earlier_ranks[before] = earlier_ranks[before] or call('ZCOUNT', BEFORE, '(' .. before, '+inf') + 1
  end
  rows[i] = { item, score, rank, before and earlier_ranks[before], labels[i] }
end
return { total, has_capped, rows }
