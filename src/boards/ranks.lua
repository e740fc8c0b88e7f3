-- Finds ranks. A board is a table with the keys `scores`, `tallies` and `order` (see keys.rs).
--
-- ARGV: '1' if the boards ascend, '1' if no rank is shared

local call = redis.call
local is_ascending = arg() == '1'
local breaks_ties = arg() == '1'

local function read_board()
  return { scores = key(), tallies = key(), order = key() }
end

-- How many rows come before the item's row; false if the item is not listed.
local function offset_of(board, item)
  if not breaks_ties then
    return call(is_ascending and 'ZRANK' or 'ZREVRANK', board.scores, item)
  end
  local cell = call('HGET', board.tallies, item)
  return cell and call('ZRANK', board.order, order_member(item, cell))
end

-- False if the item has no score. Equal scores share a rank, which is 1 more than the number of better scores.
local function rank_of(board, item, score)
  if not score then
    return false
  elseif breaks_ties then
    local offset = offset_of(board, item)
    return offset and offset + 1
  elseif is_ascending then
    return call('ZCOUNT', board.scores, '-inf', '(' .. score) + 1
  end
  return call('ZCOUNT', board.scores, '(' .. score, '+inf') + 1
end

