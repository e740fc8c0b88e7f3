-- Reads one item's score and rank in several periods. ranks.lua comes first.
--
-- KEYS: for each period, its board and its segments
-- ARGV: the item, the segment, then each period's name
-- Returns for each period the score, the rank, the period's info, and 1 if the period has counted the segment.
-- Returns nil if the layout has changed.

local item = arg()
local segment = arg()

if layout_changed() then
  return nil
end

local points = {}
while args_read < #ARGV do
  local board = read_board()
  local segments = key()
  local score = call('ZSCORE', board.scores, item)
  local info = call('HGET', PERIODS, arg()) or ''
  local has_segment = segment == '' or call('ZSCORE', segments, segment)
  points[#points + 1] = { score, rank_of(board, item, score), info, has_segment and 1 or 0 }
end
return points
