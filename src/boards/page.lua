-- Reads consecutive rows of a board, with their shared ranks, their ranks in the previous board, and their labels.
--
-- KEYS: the board, the previous board, the labels
-- ARGV: an item, and how many rows to read on each side of it; or '', the first row's offset and the last row's offset
-- Returns the board's size, 1 if any of its scores is capped, and the rows, each as item, score, rank, previous
-- rank and label. Returns nil if the layout has changed.

local call = redis.call
local BOARD = key()
local PREVIOUS_BOARD = key()
local LABELS = key()
local centre = arg()
local first = tonumber(arg())
local last = tonumber(arg())

if layout_changed() then
  return nil
end

local total = call('ZCARD', BOARD)
local rows = {}
local has_capped = has_capped_score(BOARD) and 1 or 0
if centre ~= '' then
  local centre_offset = call('ZREVRANK', BOARD, centre)
  if not centre_offset then
    return { total, has_capped, rows }
  end
  local neighbours = first
  first = math.max(centre_offset - neighbours, 0)
  last = centre_offset + neighbours
end

-- In the page, each item is followed by its score.
local page = call('ZRANGE', BOARD, first, last, 'REV', 'WITHSCORES')
local items = {}
for i = 1, #page / 2 do
  items[i] = page[2 * i - 1]
end
if #items == 0 then
  return { total, has_capped, rows }
end

local previous_scores = call('ZMSCORE', PREVIOUS_BOARD, unpack(items))
local labels = call('HMGET', LABELS, unpack(items))
-- Equal scores share a rank, which is 1 more than the number of greater scores.
local rank = call('ZCOUNT', BOARD, '(' .. page[2], '+inf') + 1
local previous_rank_by_score = {}
for i, item in ipairs(items) do
  local score = page[2 * i]
  local previous_score = previous_scores[i]
  if i > 1 and score ~= page[2 * i - 2] then
    rank = first + i
  end
  if previous_score and not previous_rank_by_score[previous_score] then
    previous_rank_by_score[previous_score] = call('ZCOUNT', PREVIOUS_BOARD, '(' .. previous_score, '+inf') + 1
  end
  rows[i] = { item, score, rank, previous_score and previous_rank_by_score[previous_score], labels[i] }
end
return { total, has_capped, rows }
