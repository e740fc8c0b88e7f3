-- Adds a step of a pass's net sums to the boards (see apply.rs). The last step takes the pass's records off the journal.
--
-- KEYS: the journal, how much of it is applied, the labels; for each period its segments and each window's
--       progress, then for each of its boards that board, and each window's board and dirty set
-- ARGV: the registry of windows as it was read; the pass's number of records, and the last record's token; how much
--       was applied before this step, and after it ('' for none and for all); stamp, max_segments; the labels after
--       their number, as item and label; the periods after their number, each as name, expiry, 'born:total', its
--       windows after their number (expiry, and '1' if it covers the period and does not only border on it), and
--       its boards after their number (segment, '1' if no sum needs capping, the number of items, then each sum
--       and item)
-- Returns 'done' and the periods that have just reached max_segments; or 'outdated' or 'overtaken' having
-- written nothing.

local ARGV, call, tonumber, format = ARGV, redis.call, tonumber, string.format
local JOURNAL, APPLIED, LABELS = key(), key(), key()
local registry, records, last_token = arg(), tonumber(arg()), arg()
local applied_before, applied_after = arg(), arg()
if layout_changed() then
  return { 'outdated', {} }
end
if (call('GET', APPLIED) or '') ~= applied_before or (call('HGET', META, 'windows') or '') ~= registry
  or (applied_before == '' and not ends_with_token(JOURNAL, records, last_token)) then
  return { 'overtaken', {} }
end

local stamp, max_segments = arg(), tonumber(arg())
local first_label, last_label = span(2)

local periods = {}
for p = 1, tonumber(arg()) do
  local period = { name = arg(), expiry = arg(), info = arg(), segments = key(), windows = {}, boards = {} }
  local full, capped_item = string.match(call('HGET', PERIODS, period.name) or '', '^[^:]*:[^:]*:(%d):[^:]*(.*)$')
  period.full, period.capped_item = full or '0', capped_item or ''
  for w = 1, tonumber(arg()) do
    period.windows[w] = { progress = key(), expiry = arg(), covers = arg() == '1' }
  end
  for b = 1, tonumber(arg()) do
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
  local items, count = {}, 0
  for i = board.first + 1, board.last, 2 do
    count = count + 1
    items[count] = ARGV[i]
  end
  return items
end

-- Adds a board's sums to the sorted set `name`, with one read and one write. With `lacking`, an item that the set
-- does not have goes to that list instead. Returns an item whose score is capped, if there is one.
local function add(name, board, lacking)
  local items, before_first, are_exact = items_of(board), board.first - 2, board.are_exact
  local scores = call('ZMSCORE', name, unpack(items))
  local writes, written, zeros, capped_item = {}, 0, {}, nil
  for i = 1, #items do
    local item, sum, old = items[i], ARGV[before_first + 2 * i], scores[i]
    if not old and lacking then
      lacking[#lacking + 1] = item
    elseif not old and are_exact then
      writes[written + 1], writes[written + 2], written = sum, item, written + 2
    else
      local known = (old or 0) + 0
      local score = known + sum
      if not are_exact or score >= MAX_SCORE or score <= -MAX_SCORE or known >= MAX_SCORE or known <= -MAX_SCORE then
        score = capped_sum(known, sum + 0)
        capped_item = is_capped(score) and item or capped_item
      end
      if score == 0 then
        zeros[#zeros + 1] = item
      else
        writes[written + 1], writes[written + 2], written = format('%d', score), item, written + 2
      end
    end
  end
  call_chunked('ZADD', name, writes, 1, written)
  call_chunked('ZREM', name, zeros, 1, #zeros)
  return capped_item
end

-- A window's board follows its periods once a reader has begun to build it. While it is being built, an
-- item that it has is right, and one that it lacks is left to the builder.
local function follow(window, name, dirty, board)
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

if applied_after == '' then
  call('LTRIM', JOURNAL, records, -1)
  call('DEL', APPLIED)
else
  call('SET', APPLIED, applied_after)
  expire(APPLIED, SHARED_EXPIRY)
end

for _, period in ipairs(periods) do
  for _, board in ipairs(period.boards) do
    if admits(period, board.segment) then
      if board.are_exact and not board.exists then
        call_chunked('ZADD', board.key, ARGV, board.first, board.last)
      else
        local capped_item = add(board.key, board)
        period.capped_item = capped_item and ':' .. capped_item or period.capped_item
      end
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
  index(period.name, period.info .. ':' .. period.full .. ':' .. stamp .. period.capped_item)
end

if first_label <= last_label then
  call_chunked('HSET', LABELS, ARGV, first_label, last_label)
  expire(LABELS, SHARED_EXPIRY)
end
return { 'done', filled }
