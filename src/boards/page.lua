-- Reads rows of a board, with their ranks, their ranks in the previous board, their labels and their cells.
-- ranks.lua comes first.
--
-- KEYS: the labels, the board, the previous board
-- ARGV: '1' if rows have their cells; then one of
--       'page', the first row's offset and the last row's offset
--       'around', an item, and how many rows to read on each side of it
--       'named', and items
--       'unranked', and items, which all get a row with only a label and a cell
-- Returns the board's size, 1 if any of its scores is capped, and the rows, each as item, score, rank, previous
-- rank, label and cell. Returns nil if the layout has changed.

local LABELS = key()
local board = read_board()
local previous_board = read_board()
local reads_cells = arg() == '1'
local mode = arg()

if layout_changed() then
  return nil
end

local function items_between(first, last)
  if breaks_ties then
    local items = {}
    for i, member in ipairs(call('ZRANGE', board.order, first, last)) do
      items[i] = member:sub(member:byte(-1) + 1, -2)
    end
    return items
  end
  return call(is_ascending and 'ZRANGE' or 'ZREVRANGE', board.scores, first, last)
end

local function listed_in_order(named)
  local offsets = {}
  local items = {}
  for _, item in ipairs(named) do
    offsets[item] = offset_of(board, item)
    if offsets[item] then
      items[#items + 1] = item
    end
  end
  table.sort(items, function(left, right) return offsets[left] < offsets[right] end)
  return items
end

-- Returns the items, and the first item's offset if the items are consecutive.
local function find_items()
  if mode == 'page' then
    local first = tonumber(arg())
    return items_between(first, arg()), first
  elseif mode == 'around' then
    local centre = offset_of(board, arg())
    if not centre then
      return {}
    end
    local neighbours = tonumber(arg())
    local first = math.max(centre - neighbours, 0)
    return items_between(first, centre + neighbours), first
  end

  local named = { unpack(ARGV, args_read + 1) }
  return mode == 'named' and listed_in_order(named) or named
end

local previous_rank_by_score = {}
local function previous_rank(item, previous_score)
  if breaks_ties or not previous_rank_by_score[previous_score] then
    previous_rank_by_score[previous_score] = rank_of(previous_board, item, previous_score)
  end
  return previous_rank_by_score[previous_score]
end

local total = call('ZCARD', board.scores)
local rows = {}
local has_capped = has_capped_score(board.scores) and 1 or 0
local items, first = find_items()
if #items == 0 then
  return { total, has_capped, rows }
end

local labels = call('HMGET', LABELS, unpack(items))
local cells = reads_cells and call('HMGET', board.tallies, unpack(items)) or {}
if mode == 'unranked' then
  for i, item in ipairs(items) do
    rows[i] = { item, '0', 0, false, labels[i], cells[i] or '' }
  end
  return { total, has_capped, rows }
end

local scores = call('ZMSCORE', board.scores, unpack(items))
local previous_scores = call('ZMSCORE', previous_board.scores, unpack(items))
local rank = nil
for i, item in ipairs(items) do
  if not first or (i == 1 and not breaks_ties) then
    rank = rank_of(board, item, scores[i])
  elseif breaks_ties or scores[i] ~= scores[i - 1] then
    rank = first + i
  end
  rows[i] = { item, scores[i], rank, previous_rank(item, previous_scores[i]), labels[i], cells[i] or '' }
end
return { total, has_capped, rows }
