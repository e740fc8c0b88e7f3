-- Adds net sums to the boards, and replaces the journal's first records by the slices that are left of them.
--
-- KEYS: the journal, the labels; for each period its segments and each window's progress, then for each
--       of its boards that board, and each window's board and dirty set
-- ARGV: the registry of windows as it was read; the number of records, the first one's token and the
--       last one's; the slices, the last first, after their number; generation, stamp, max_segments; the labels after their
--       number, as item and label; the periods after their number, each as name, expiry, the sum of its sums'
--       sizes, its windows after their number (expiry, and '1' if it covers the period and does not only
--       border on it), and its boards after their number (segment, the number of items, then each item and sum)
-- Returns 'applied' and the periods that have just reached max_segments, or 'conflict' having written nothing.
--
-- Tokens are never reused. Any other call takes the first record off, and a Redis that has gone back in time
-- lacks the last, so finding both in their places proves that the records are the ones that were read.

local ARGV, call = ARGV, redis.call
local JOURNAL, LABELS, registry, records = key(), key(), arg(), tonumber(arg())
local function is_at(place, token)
  return (call('LINDEX', JOURNAL, place) or ''):sub(1, #token) == token
end
if layout_changed() or not is_at(0, arg()) or not is_at(records - 1, arg())
  or (call('HGET', META, 'windows') or '') ~= registry then
  return { 'conflict', {} }
end

local first_slice, last_slice = span(1)
local generation, stamp, max_segments = arg(), arg(), tonumber(arg())
local first_label, last_label = span(2)
local LIMIT = 2 ^ 53

local function check_sums(board)
  for i = board.first, board.last, 2 do
    local sum = tonumber(ARGV[i + 1])
    if math.abs(sum) >= LIMIT or math.abs(tonumber(call('ZSCORE', board.key, ARGV[i]) or 0) + sum) >= LIMIT then
      fail('STOPPED a score would reach 2^53 units of its last decimal, past which it is not exact; '
        .. 'lower decimals or leave those records out, and rebuild the ranking.')
    end
  end
end

local periods = {}
for p = 1, tonumber(arg()) do
  local period = { name = arg(), expiry = arg(), segments = key(), windows = {}, boards = {} }
  local info = call('HGET', PERIODS, period.name)
  local born, bound, full = string.match(info or '', '^(%d+):([^:]+):(%d)')
  period.born, period.full = born or (info and '0') or generation, full or '0'
  -- No score of the period is larger than `bound`, so as a rule none needs a look.
  period.bound = (tonumber(bound) or 0) + tonumber(arg())
  for w = 1, tonumber(arg()) do
    period.windows[w] = { progress = key(), expiry = arg(), covers = arg() == '1' }
  end
  for b = 1, tonumber(arg()) do
    local board = { key = key(), segment = arg(), window_keys = keys_read }
    keys_read = keys_read + 2 * #period.windows
    board.first, board.last = span(2)
    expect(board.key, 'zset')
    if period.bound >= LIMIT / 2 then
      check_sums(board)
    end
    period.boards[b] = board
  end
  expect(period.segments, 'zset')
  periods[p] = period
end
expect(LABELS, 'hash')

local function add(name, board)
  for i = board.first, board.last, 2 do
    if call('ZINCRBY', name, ARGV[i + 1], ARGV[i]) == '0' then
      call('ZREM', name, ARGV[i])
    end
  end
end

-- A window's board follows its periods once a reader has begun to build it. While it is being built, an
-- item that it has is right, and one that it lacks is left to the builder.
local function follow(window, name, dirty, board)
  local progress = call('HGET', window.progress, board.segment)
  local is_ready = progress == 'ready'
  if not progress or progress == 'overflow' or (is_ready and not window.covers) then
    return
  end
  for i = board.first, board.last, 2 do
    local item, sum = ARGV[i], window.covers and ARGV[i + 1] or '0'
    local score = is_ready and call('ZINCRBY', name, sum, item) or call('ZADD', name, 'XX', 'INCR', sum, item)
    if not score then
      call('SADD', dirty, item)
    elseif score == '0' then
      call('ZREM', name, item)
    elseif #score > 15 and math.abs(tonumber(score)) >= LIMIT then
      call('HSET', window.progress, board.segment, 'overflow')
    end
  end
  expire(name, window.expiry)
  expire(dirty, window.expiry)
end

-- Once a period has left a segment out it takes no new one, since that would lack its earlier records.
local filled = {}
local function admits(period, segment)
  if segment == '' or call('ZSCORE', period.segments, segment) then
    return true
  end
  if period.full == '0' and call('ZCARD', period.segments) >= max_segments then
    period.full, filled[#filled + 1] = '1', period.name
  end
  return period.full == '0'
end

call('LTRIM', JOURNAL, records, -1)
call_chunked('LPUSH', JOURNAL, ARGV, first_slice, last_slice)
expire(JOURNAL, SHARED_EXPIRY)

for _, period in ipairs(periods) do
  for _, board in ipairs(period.boards) do
    if admits(period, board.segment) then
      add(board.key, board)
      if board.segment ~= '' then
        call('ZADD', period.segments, call('EXISTS', board.key) == 1 and '0' or '1', board.segment)
      end
      expire(board.key, period.expiry)
      for w, window in ipairs(period.windows) do
        follow(window, KEYS[board.window_keys + 2 * w - 1], KEYS[board.window_keys + 2 * w], board)
      end
    end
  end
  expire(period.segments, period.expiry)
  index(period.name, string.format('%s:%.17g:%s:%s', period.born, period.bound, period.full, stamp))
end

for i = first_label, last_label, 2 do
  local known = call('HGET', LABELS, ARGV[i])
  if not known or bytewise_less(known, ARGV[i + 1], 1) then
    call('HSET', LABELS, ARGV[i], ARGV[i + 1])
  end
end
expire(LABELS, SHARED_EXPIRY)
return { 'applied', filled }
