-- Writes a board's new tallies and scores, and tells the windows which items have changed. apply.lua follows.
--
-- KEYS of a board: each window's dirty items, then the keys of the writes
-- ARGV of a board: an item whose score is capped ('' for none), the number of changed items, those items, the writes

local function read_changes(period, board)
  board.dirty_keys = {}
  for w = 1, #period.windows do
    board.dirty_keys[w] = key()
  end
  board.capped_item = arg()
  board.first_item, board.last_item = span(1)
  board.writes = read_writes()
end

-- A window is followed once a reader has begun to build it.
local function tell_window(window, dirty, board)
  local progress = window.age ~= '' and redis.call('HGET', window.progress, board.segment)
  if not progress or board.first_item > board.last_item then
    return
  end

  mark_dirty(dirty, window.age, ARGV, board.first_item, board.last_item)
  expire(dirty, window.expiry)

  if progress == 'ready' then
    redis.call('HSET', window.progress, board.segment, 'changed')
  end
end

-- Returns an item whose score is capped, if there is one.
local function write_changes(period, board)
  run_writes(board.writes, period.expiry)
  for w, window in ipairs(period.windows) do
    tell_window(window, board.dirty_keys[w], board)
  end
  return board.capped_item ~= '' and board.capped_item
end

