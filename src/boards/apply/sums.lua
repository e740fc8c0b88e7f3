-- Adds a board's sums to the board and to its windows' boards. apply.lua follows.
--
-- KEYS of a board: each window's board and dirty set
-- ARGV of a board: '1' if no sum needs capping, the number of items, and each sum with its item

-- Locals are faster than globals.
local ARGV = ARGV
local call = redis.call
local format = string.format

local function read_changes(period, board)
  -- The windows' keys follow KEYS[window_keys]. The sums and items lie from ARGV[first] to ARGV[last].
  board.window_keys = keys_read
  keys_read = keys_read + 2 * #period.windows
  board.are_exact = arg() == '1'
  board.first, board.last = span(2)
  board.exists = expect(board.key, 'zset')
end

local function items_of(board)
  local items = {}
  local count = 0
  for i = board.first + 1, board.last, 2 do
    count = count + 1
    items[count] = ARGV[i]
  end
  return items
end

-- Adds a board's sums to the sorted set `name`, with one read and one write. If the list `lacking` is given, an
-- item that the set does not have goes to that list instead. Returns an item whose score is capped, if there is one.
local function add(name, board, lacking)
  local items = items_of(board)
  local before_first = board.first - 2
  local are_exact = board.are_exact
  local scores = call('ZMSCORE', name, unpack(items))

  local writes = {}
  local written = 0
  local zeros = {}
  local capped_item = nil
  for i = 1, #items do
    local item = items[i]
    local sum = ARGV[before_first + 2 * i]
    local old = scores[i]
    if not old and lacking then
      lacking[#lacking + 1] = item
    elseif not old and are_exact then
      writes[written + 1] = sum
      writes[written + 2] = item
      written = written + 2
    else
      -- Adding 0 turns text into a number. That and the comparisons below save calls in this hot loop.
      local known = (old or 0) + 0
      local score = known + sum
      if not are_exact or score >= MAX_SCORE or score <= -MAX_SCORE or known >= MAX_SCORE or known <= -MAX_SCORE then
        score = capped_sum(known, sum + 0)
        if is_capped(score) then
          capped_item = item
        end
      end
      if score == 0 then
        zeros[#zeros + 1] = item
      else
        writes[written + 1] = format('%d', score)
        writes[written + 2] = item
        written = written + 2
      end
    end
  end

  call_chunked('ZADD', name, writes, 1, written)
  call_chunked('ZREM', name, zeros, 1, #zeros)
  return capped_item
end

-- A window's board follows its periods once a reader has begun to build it. While the board is being built, its items
-- are kept up to date, and an item that it lacks goes to the dirty set, which readers work off.
local function update_window(window, name, dirty, board)
  local progress = call('HGET', window.progress, board.segment)
  local covers = window.age ~= ''
  if not progress or (progress == 'ready' and not covers) then
    return
  end

  local lacking = {}
  if covers then
    add(name, board, progress ~= 'ready' and lacking)
  else
    local items = items_of(board)
    for i, score in ipairs(call('ZMSCORE', name, unpack(items))) do
      if not score then
        lacking[#lacking + 1] = items[i]
      end
    end
  end

  call_chunked('SADD', dirty, lacking, 1, #lacking)
  expire(name, window.expiry)
  expire(dirty, window.expiry)
end

-- Returns an item whose score is capped, if there is one.
local function write_changes(period, board)
  local capped_item = nil
  if board.are_exact and not board.exists then
    call_chunked('ZADD', board.key, ARGV, board.first, board.last)
  else
    capped_item = add(board.key, board)
  end
  expire(board.key, period.expiry)

  for w, window in ipairs(period.windows) do
    local window_board = KEYS[board.window_keys + 2 * w - 1]
    local dirty = KEYS[board.window_keys + 2 * w]
    update_window(window, window_board, dirty, board)
  end
  return capped_item
end

