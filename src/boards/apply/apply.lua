-- Adds one step of a pass's net changes to the boards. The last step also takes the pass's packets off the journal.
-- sums.lua or tallies.lua comes first, and gives `read_changes` and `write_changes`. change_log.lua gives `add_note`.
--
-- KEYS: the journal, how much of it is applied, the labels, the log of changes, then for each period:
--         its segments
--         each window's progress
--         for each board: the board, then the keys that `read_changes` reads
-- ARGV: the registry of windows as it was read
--       the pass's number of packets, and the last packet's token
--       how much was applied before this step ('' for nothing), and how much after it ('' for everything)
--       the note for the log of changes ('' if there was no log)
--       the stamp, and max_segments
--       the number of labels, then each item and its label
--       the number of periods, then for each period:
--         its name, its expiry, and 'first_generation:total'
--         the number of windows, then each window's expiry, and the period's age in the window as one byte
--         ('' if the window only borders on the period)
--         the number of boards, then for each board: its segment, and what `read_changes` reads
-- Returns 'done' and the periods that have just reached max_segments; or 'outdated' or 'overtaken' having
-- written nothing.

local call = redis.call

local JOURNAL = key()
local APPLIED = key()
local LABELS = key()
local CHANGE_LOG = key()
local registry = arg()
local packets = tonumber(arg())
local last_token = arg()
local applied_before = arg()
local applied_after = arg()
local note = arg()

if layout_changed() then
  return { 'outdated', {} }
end
local is_followed = expect(CHANGE_LOG, 'hash')
if (call('GET', APPLIED) or '') ~= applied_before
  or (is_followed and note == '')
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
    period.windows[w] = { progress = key(), expiry = arg(), age = arg() }
  end

  for b = 1, tonumber(arg()) do
    local board = { key = key(), segment = arg() }
    read_changes(period, board)
    period.boards[b] = board
  end

  expect(period.segments, 'zset')
  periods[p] = period
end
expect(LABELS, 'hash')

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
  local capped_item = write_changes(period, board)
  if capped_item then
    period.capped_item = ':' .. capped_item
  end

  if board.segment ~= '' then
    local has_scores = call('EXISTS', board.key) == 1
    call('ZADD', period.segments, has_scores and '0' or '1', board.segment)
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
if is_followed then
  add_note(CHANGE_LOG, note)
end
return { 'done', filled }
