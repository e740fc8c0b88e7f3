-- Adds one step of a pass's net sums to the boards (see apply.rs). The last step also takes the pass's packets off the
-- journal.
--
-- KEYS: the journal, how much of it is applied, the labels, then for each period:
--         its segments
--         each window's progress
--         for each board: the board, then each window's board and dirty set
-- ARGV: the registry of windows as it was read
--       the pass's number of packets, and the last packet's token
--       how much was applied before this step ('' for nothing), and how much after it ('' for everything)
--       the stamp, and max_segments
--       the number of labels, then each item and its label
--       the number of periods, then for each period:
--         its name, its expiry, and 'first_generation:total'
--         the number of windows, then each window's expiry, and '1' if it covers the period and does not only border it
--         the number of boards, then for each board: its segment, '1' if no sum needs capping, the number of items,
--         and each sum with its item
-- Returns 'done' and the periods that have just reached max_segments; or 'outdated' or 'overtaken' having
-- written nothing.

-- Locals are faster than globals.
local ARGV = ARGV
local call = redis.call
local tonumber = tonumber
local format = string.format

local JOURNAL = key()
local APPLIED = key()
local LABELS = key()
local registry = arg()
local packets = tonumber(arg())
local last_token = arg()
local applied_before = arg()
local applied_after = arg()

if layout_changed() then
  return { 'outdated', {} }
end
if (call('GET', APPLIED) or '') ~= applied_before
  or (call('HGET', META, 'windows') or '') ~= registry
  or (applied_before == '' and not ends_with_token(JOURNAL, packets, last_token)) then
  return { 'overtaken', {} }
end

local stamp = arg()
local max_segments = tonumber(arg())
local first_label, last_label = span(2)

-- Every key's type is checked before the first write.
local periods = {}
for p = 1, tonumber(arg()) do
  local period = { name = arg(), expiry = arg(), info = arg(), segments = key(), windows = {}, boards = {} }
  -- period_info.rs describes the stored text. `capped_item` includes the colon before the item.
  local stored_info = call('HGET', PERIODS, period.name) or ''
  local full, capped_item = string.match(stored_info, '^[^:]*:[^:]*:(%d):[^:]*(.*)$')
  period.full = full or '0'
  period.capped_item = capped_item or ''

  for w = 1, tonumber(arg()) do
    period.windows[w] = { progress = key(), expiry = arg(), covers = arg() == '1' }
  end

  for b = 1, tonumber(arg()) do
    -- The windows' keys follow KEYS[window_keys]. The sums and items lie from ARGV[first] to ARGV[last].
    local board = { key = key(), segment = arg(), are_exact = arg() == '1', window_keys = keys_read }
    keys_read = keys_read + 2 * #period.windows
    board.first, board.last = span(2)
    board.exists = expect(board.key, 'zset')
    period.boards[b] = board
  end

  expect(period.segments, 'zset')
  periods[p] = period
end
expect(LABELS, 'hash')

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
-- are kept up to date, and an item that it lacks goes to the dirty set, which window.lua works off.
local function update_window(window, name, dirty, board)
  local progress = call('HGET', window.progress, board.segment)
  if not progress or (progress == 'ready' and not window.covers) then
    return
  end

  local lacking = {}
  if window.covers then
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

-- The periods that reach max_segments in this step.
local filled = {}

-- Once a period has left a segment out, it admits no new segment, since that segment might lack its earlier records.
local function admits(period, segment)
  if segment == '' or call('ZSCORE', period.segments, segment) then
    return true
  end
  if period.full == '0' and call('ZCARD', period.segments) >= max_segments then
    period.full = '1'
    filled[#filled + 1] = period.name
  end
  return period.full == '0'
end

local function update_board(period, board)
  if board.are_exact and not board.exists then
    call_chunked('ZADD', board.key, ARGV, board.first, board.last)
  else
    local capped_item = add(board.key, board)
    if capped_item then
      period.capped_item = ':' .. capped_item
    end
  end

  if board.segment ~= '' then
    local has_scores = call('EXISTS', board.key) == 1
    call('ZADD', period.segments, has_scores and '0' or '1', board.segment)
  end
  expire(board.key, period.expiry)

  for w, window in ipairs(period.windows) do
    local window_board = KEYS[board.window_keys + 2 * w - 1]
    local dirty = KEYS[board.window_keys + 2 * w]
    update_window(window, window_board, dirty, board)
  end
end

if applied_after == '' then
  call('LTRIM', JOURNAL, packets, -1)
  call('DEL', APPLIED)
else
  call('SET', APPLIED, applied_after)
  expire(APPLIED, SHARED_EXPIRY)
end

for _, period in ipairs(periods) do
  for _, board in ipairs(period.boards) do
    if admits(period, board.segment) then
      update_board(period, board)
    end
  end
  expire(period.segments, period.expiry)
  index(period.name, period.info .. ':' .. period.full .. ':' .. stamp .. period.capped_item)
end

if first_label <= last_label then
  call_chunked('HSET', LABELS, ARGV, first_label, last_label)
  expire(LABELS, SHARED_EXPIRY)
end
return { 'done', filled }
