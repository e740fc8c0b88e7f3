-- One step in building a board of a rolling window. The script walks the sources in turn. Each item that the board
-- lacks gets its sum over all sources. Meanwhile a settler keeps the board's items up to date, and adds any other
-- item that changes to the dirty set. The dirty items are summed last.
--
-- KEYS: the window's progress, its dirty set, its board, the sources; if the first source is a neighbouring
--       window's board, that window's progress
-- ARGV: the registry of windows as it was read, the segment, the window's expiry, the plan's name, then
--       each source's sign
-- Returns 'more' or 'ready'; 'empty' if there is nothing to build; 'periods' if the board needs the plan of that
-- name; or 'conflict'.

-- Work is counted in look-ups. The budget keeps a step at a few milliseconds.
local BUDGET = 8000
local PAGE_COST = 10
local ITEM_COST = 4
local WRITE_COST = 10

local call = redis.call
local PROGRESS = key()
local DIRTY = key()
local BOARD = key()
local registry = arg()
local segment = arg()
local expiry = arg()
local plan = arg()

if layout_changed() or (call('HGET', META, 'windows') or '') ~= registry then
  return 'conflict'
end

local sources = {}
local signs = {}
local has_any_source = false
while args_read < #ARGV do
  local i = #sources + 1
  sources[i] = key()
  signs[i] = tonumber(arg())
  if expect(sources[i], 'zset') then
    has_any_source = true
  end
end
local neighbour = key()

local progress = call('HGET', PROGRESS, segment)
if progress == 'ready' then
  return progress
end

-- A cursor is good only in the Redis process that gave it.
local run_id = incarnation()
local begun_plan, begun_run_id, source, cursor = string.match(progress or '', '^(%a+) (%x*) (%d+) (%d+)$')
-- Nothing can be subtracted from a capped score.
local is_derivable = neighbour and call('HGET', neighbour, segment) == 'ready' and (begun_plan or plan) == plan
  and not has_capped_score(sources[1]) and not has_capped_score(sources[2])
if neighbour and not is_derivable then
  return 'periods'
elseif not progress and not has_any_source then
  return 'empty'
elseif begun_plan ~= plan or begun_run_id ~= run_id then
  source = 1
  cursor = '0'
end
source = tonumber(source)

-- Gives each of the items that the board lacks its sum over all sources. Returns the cost.
local function add_lacking(items)
  local known = call('ZMSCORE', BOARD, unpack(items))
  local lacking = {}
  local sums = {}
  for i, item in ipairs(items) do
    if not known[i] then
      lacking[#lacking + 1] = item
      sums[#lacking] = 0
    end
  end

  if #lacking > 0 then
    for s = 1, #sources do
      for i, score in ipairs(call('ZMSCORE', sources[s], unpack(lacking))) do
        if score then
          sums[i] = capped_sum(sums[i], signs[s] * tonumber(score))
        end
      end
    end
  end

  local writes = {}
  for i, item in ipairs(lacking) do
    if sums[i] ~= 0 then
      writes[#writes + 1] = string.format('%d', sums[i])
      writes[#writes + 1] = item
    end
  end
  call_chunked('ZADD', BOARD, writes, 1, #writes)
  return #items * ITEM_COST + #lacking * (#sources + WRITE_COST)
end

-- A page whose items are all lacking takes half the budget.
local page_size = math.ceil(BUDGET / 2 / (#sources + ITEM_COST + WRITE_COST))
local budget = BUDGET
local is_ready = false
while budget > 0 and not is_ready do
  local items = {}
  if source <= #sources then
    local page = call('ZSCAN', sources[source], cursor, 'COUNT', page_size)
    local items_and_scores = page[2]
    for i = 1, #items_and_scores, 2 do
      items[#items + 1] = items_and_scores[i]
    end
    cursor = page[1]
    if cursor == '0' then
      source = source + 1
    end
  else
    items = call('SPOP', DIRTY, page_size)
  end

  budget = budget - PAGE_COST
  if #items > 0 then
    budget = budget - add_lacking(items)
  end
  is_ready = source > #sources and call('EXISTS', DIRTY) == 0
end

call('HSET', PROGRESS, segment, is_ready and 'ready' or table.concat({ plan, run_id, source, cursor }, ' '))
expire(PROGRESS, expiry)
expire(BOARD, expiry)
return is_ready and 'ready' or 'more'
