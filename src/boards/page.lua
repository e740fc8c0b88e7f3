-- Reads consecutive rows of a board, with their ranks, their ranks in the previous board, their labels and their
-- counts.
--
-- KEYS: the labels; then for the board and for the previous board: its scores, its tallies and its order (see keys.rs)
-- ARGV: '1' if the board ascends, '1' if no rank is shared, '1' if rows have a count; then an item, and how many rows
--       to read on each side of it; or '', the first row's offset and the last row's offset
-- Returns the board's size, 1 if any of its scores is capped, and the rows, each as item, score, rank, previous
-- rank, label, and bytes that begin with the count. Returns nil if the layout has changed.

local MAX_COUNT_BYTES = 10

local call = redis.call
local LABELS = key()
local board = { scores = key(), tallies = key(), order = key() }
local previous_board = { scores = key(), tallies = key(), order = key() }
local is_ascending = arg() == '1'
local breaks_ties = arg() == '1'
local shows_count = arg() == '1'
local centre = arg()
local first = tonumber(arg())
local last = tonumber(arg())

if layout_changed() then
  return nil
end

-- How many rows come before the item's row; false if the item is not listed.
local function offset_of(of_board, item)
  if not breaks_ties then
    return call(is_ascending and 'ZRANK' or 'ZREVRANK', of_board.scores, item)
  end
  -- scores/cell.rs describes a cell.
  local cell = call('HGET', of_board.tallies, item)
  return cell and call('ZRANK', of_board.order, cell:sub(2, 1 + cell:byte(1)) .. item .. cell:sub(1, 1))
end

local function items_of_page()
  if breaks_ties then
    local items = {}
    for i, member in ipairs(call('ZRANGE', board.order, first, last)) do
      items[i] = member:sub(member:byte(-1) + 1, -2)
    end
    return items
  end
  return call(is_ascending and 'ZRANGE' or 'ZREVRANGE', board.scores, first, last)
end

-- Equal scores share a rank, which is 1 more than the number of better scores.
local function shared_rank(of_board, score)
  if is_ascending then
    return call('ZCOUNT', of_board.scores, '-inf', '(' .. score) + 1
  end
  return call('ZCOUNT', of_board.scores, '(' .. score, '+inf') + 1
end

local previous_rank_by_score = {}
local function previous_rank(item, previous_score)
  if not previous_score then
    return false
  elseif breaks_ties then
    local offset = offset_of(previous_board, item)
    return offset and offset + 1
  elseif not previous_rank_by_score[previous_score] then
    previous_rank_by_score[previous_score] = shared_rank(previous_board, previous_score)
  end
  return previous_rank_by_score[previous_score]
end

local function count_bytes(cell)
  if not cell then
    return ''
  end
  local before_count = 1 + cell:byte(1)
  return cell:sub(before_count + 1, before_count + MAX_COUNT_BYTES)
end

local total = call('ZCARD', board.scores)
local rows = {}
local has_capped = has_capped_score(board.scores) and 1 or 0
if centre ~= '' then
  local centre_offset = offset_of(board, centre)
  if not centre_offset then
    return { total, has_capped, rows }
  end
  local neighbours = first
  first = math.max(centre_offset - neighbours, 0)
  last = centre_offset + neighbours
end

local items = items_of_page()
if #items == 0 then
  return { total, has_capped, rows }
end

local scores = call('ZMSCORE', board.scores, unpack(items))
local previous_scores = call('ZMSCORE', previous_board.scores, unpack(items))
local labels = call('HMGET', LABELS, unpack(items))
local cells = shows_count and call('HMGET', board.tallies, unpack(items)) or {}

local rank = nil
for i, item in ipairs(items) do
  if i == 1 and not breaks_ties then
    rank = shared_rank(board, scores[1])
  elseif breaks_ties or scores[i] ~= scores[i - 1] then
    rank = first + i
  end
  rows[i] = { item, scores[i], rank, previous_rank(item, previous_scores[i]), labels[i], count_bytes(cells[i]) }
end
return { total, has_capped, rows }
