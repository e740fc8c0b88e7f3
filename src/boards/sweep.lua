-- A step of the pass that drops the ids and labels whose last day no period holds any more.
-- KEYS: the ledger, the labels
-- ARGV: the number of the first day that is kept

local LEDGER, LABELS, horizon = key(), key(), tonumber(arg())
if layout_changed() then
  return
end

local function is_old(text, at)
  local high, low = text:byte(at, at + 1)
  return high * 256 + low < horizon
end

-- A pass begins when the horizon has moved. The meta hash has the horizon that it began at, and its cursor.
local function step(name, state, visit)
  local began, cursor = string.match(redis.call('HGET', META, state) or '', '^(%d+) (%d+)$')
  if (cursor or '0') == '0' then
    if tonumber(began) == horizon then
      return
    end
    began, cursor = horizon, '0'
  end
  local page = redis.call('HSCAN', name, cursor, 'COUNT', 300)
  for i = 1, #page[2], 2 do
    visit(page[2][i], page[2][i + 1])
  end
  redis.call('HSET', META, state, began .. ' ' .. page[1])
end

step(LEDGER, 'swept:ledger', function(name, bucket)
  if #name ~= 4 then
    return
  end
  local kept, start, dropped = {}, 1, 0
  while start <= #bucket do
    local high, low = bucket:byte(start, start + 1)
    local after = start + 18 + high * 256 + low
    if is_old(bucket, start + 16) then
      dropped = dropped + after - start
    else
      kept[#kept + 1] = bucket:sub(start, after - 1)
    end
    start = after
  end
  if dropped > 0 then
    redis.call('HINCRBY', LEDGER, 'bytes', -dropped)
    if #kept > 0 then
      redis.call('HSET', LEDGER, name, table.concat(kept))
    else
      redis.call('HDEL', LEDGER, name)
    end
  end
end)

step(LABELS, 'swept:labels', function(item, label)
  if is_old(label, 1) then
    redis.call('HDEL', LABELS, item)
  end
end)
