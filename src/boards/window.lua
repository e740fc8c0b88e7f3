-- A step in building one board of a rolling window. It walks the sources in turn, and gives each item that
-- the board lacks its sum over all of them. `apply.lua` keeps the items right that the board has, and notes
-- the others that change meanwhile, which are done last.
--
-- KEYS: the window's progress, its board, its dirty set, the sources; if the first source is a neighbouring
--       window's board, that window's progress
-- ARGV: the registry of windows as it was read, the segment, the window's expiry, the plan's name, then
--       each source's sign
-- Returns 'more' or 'ready'; 'empty' if there is nothing to build; 'periods' if it needs the plan of that
-- name; or 'conflict'.

local call = redis.call
local PROGRESS, BOARD, DIRTY, registry, segment, expiry, plan = key(), key(), key(), arg(), arg(), arg(), arg()
if layout_changed() or (call('HGET', META, 'windows') or '') ~= registry then
  return 'conflict'
end
local sources, signs, exists = {}, {}, false
while args_read < #ARGV do
  local n = #sources + 1
  sources[n], signs[n] = key(), tonumber(arg())
  exists = expect(sources[n], 'zset') or exists
end

local progress, neighbour = call('HGET', PROGRESS, segment), key()
if progress == 'ready' then
  return progress
end
-- A cursor is good only in the Redis process that gave it.
local run = incarnation()
local began, began_in, source, cursor = string.match(progress or '', '^(%a+) (%x*) (%d+) (%d+)$')
-- Nothing can be taken out of a capped score.
local is_derivable = neighbour and call('HGET', neighbour, segment) == 'ready' and (began or plan) == plan
  and not has_capped_score(sources[1]) and not has_capped_score(sources[2])
if neighbour and not is_derivable then
  return 'periods'
elseif not progress and not exists then
  return 'empty'
elseif began ~= plan or began_in ~= run then
  source, cursor = 1, '0'
end
source = tonumber(source)

local function compute(items)
  local known, lacking, sums, writes = call('ZMSCORE', BOARD, unpack(items)), {}, {}, {}
  for i, item in ipairs(items) do
    if not known[i] then
      lacking[#lacking + 1] = item
      sums[#lacking] = 0
    end
  end
  for s = 1, #lacking > 0 and #sources or 0 do
    for i, score in ipairs(call('ZMSCORE', sources[s], unpack(lacking))) do
      if score then
        sums[i] = capped_sum(sums[i], signs[s] * tonumber(score))
      end
    end
  end
  for i, item in ipairs(lacking) do
    if sums[i] ~= 0 then
      writes[#writes + 1], writes[#writes + 2] = string.format('%d', sums[i]), item
    end
  end
  call_chunked('ZADD', BOARD, writes, 1, #writes)
  return #items * 4 + #lacking * (#sources + 10)
end

-- In look-ups, which keeps a step at a few milliseconds.
local budget = 8000
local size = math.ceil(budget / 2 / (#sources + 14))
progress = nil
while budget > 0 and not progress do
  local items = {}
  if source <= #sources then
    local page = call('ZSCAN', sources[source], cursor, 'COUNT', size)
    for i = 1, #page[2], 2 do
      items[#items + 1] = page[2][i]
    end
    cursor = page[1]
    source = cursor == '0' and source + 1 or source
  else
    items = call('SPOP', DIRTY, size)
  end
  budget = budget - 10 - (#items > 0 and compute(items) or 0)
  if source > #sources and call('EXISTS', DIRTY) == 0 then
    progress = 'ready'
  end
end
call('HSET', PROGRESS, segment, progress or table.concat({ plan, run, source, cursor }, ' '))
expire(PROGRESS, expiry)
expire(BOARD, expiry)
return progress or 'more'
