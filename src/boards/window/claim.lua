-- Finds a reader the next work on a window's board of tallies; see tallies.rs.
--
-- KEYS: the window's progress, the board's dirty items, the items of its round, then for each period the key that
--       lists the period's items
-- ARGV: the registry of windows as it was read, the segment, the window's expiry, a name for a new round, the
--       command that scans a period's key, and each period's age as one byte
-- Returns the board's progress, which is 'round NAME STAMP', and some of the round's items, each with its ages. Or else
-- it returns 'scan' while the periods are being scanned, 'ready', 'empty' if there is nothing to build, or 'conflict'.
--
-- The stored progress may also be 'scan RUN_ID SOURCE CURSOR', or 'changed' if dirty items wait for a round.

-- These keep a script at a few milliseconds.
local SCAN_BUDGET = 1200
local PAGE_SIZE = 500
local PAGE_COST = 5
local ITEMS_PER_CLAIM = 500

local call = redis.call
local PROGRESS = key()
local DIRTY = key()
local ROUND = key()
local registry = arg()
local segment = arg()
local expiry = arg()
local new_round = arg()
local scan_command = arg()
local ages = arg()
local sources = { unpack(KEYS, keys_read + 1) }

if layout_changed() or (call('HGET', META, 'windows') or '') ~= registry then
  return { 'conflict', {} }
end

local function store(progress)
  call('HSET', PROGRESS, segment, progress)
  expire(PROGRESS, expiry)
  return progress
end

-- Adds some more of the periods' items to the dirty items.
local function scan(progress)
  local begun_run_id, source, cursor = string.match(progress or '', '^scan (%x*) (%d+) (%d+)$')
  -- A cursor is good only in the Redis process that gave it.
  local run_id = incarnation()
  if begun_run_id ~= run_id then
    source = 1
    cursor = '0'
  end
  source = tonumber(source)

  local budget = SCAN_BUDGET
  while budget > 0 and source <= #sources do
    local page = call(scan_command, sources[source], cursor, 'COUNT', PAGE_SIZE)
    local items_and_values = page[2]
    local items = {}
    for i = 1, #items_and_values, 2 do
      items[#items + 1] = items_and_values[i]
    end
    mark_dirty(DIRTY, ages:sub(source, source), items, 1, #items)

    budget = budget - PAGE_COST - #items
    cursor = page[1]
    if cursor == '0' then
      source = source + 1
    end
  end

  expire(DIRTY, expiry)
  store(source > #sources and 'changed' or table.concat({ 'scan', run_id, source, cursor }, ' '))
end

local progress = call('HGET', PROGRESS, segment)
if not progress and call('EXISTS', unpack(sources)) == 0 then
  return { 'empty', {} }
elseif not progress or progress:sub(1, 4) == 'scan' then
  scan(progress)
  return { 'scan', {} }
end

if call('EXISTS', ROUND) == 0 then
  if call('EXISTS', DIRTY) == 0 then
    return { store('ready'), {} }
  end
  call('RENAME', DIRTY, ROUND)
  progress = store('round ' .. new_round .. ' 0')
end
return { progress, call('HRANDFIELD', ROUND, ITEMS_PER_CLAIM, 'WITHVALUES') }
