-- Puts a rebuild's keys in the place of the live keys. The first call accepts the rebuild. Each call renames the next
-- keys of the rebuild's plan. After the first call, any process can make the remaining calls.
--
-- KEYS: the staging's meta hash, its plan, then a staged key and its live key for each of the plan's next entries
-- ARGV: the new time zone on the first call ('' on later calls), the plan's length, the layout to store once the plan
--       is empty
-- Returns 'swapped', also if the first call is sent again; or 'conflict' or 'held' having written nothing.

local staged_meta = key()
local plan = key()
local zone = arg()
local length = tonumber(arg())
local final_layout = arg()

local is_first = zone ~= ''
if is_first and redis.call('HEXISTS', staged_meta, 'swapped') == 1 then
  return 'swapped'
end
local refused = is_first and refusal()
if refused then
  return refused
end
if layout_changed() or redis.call('LLEN', plan) ~= length then
  return 'conflict'
end

if is_first then
  apply_updates()
  redis.call('HSET', META, 'zone', zone)
  redis.call('HSET', staged_meta, 'swapped', 1)
  redis.call('DEL', HOLD)
end

local count = 0
while keys_read < #KEYS do
  local staged = key()
  local live = key()
  -- RENAME would free a large old value on Redis's one thread.
  redis.call('UNLINK', live)
  if redis.call('EXISTS', staged) == 1 then
    redis.call('RENAME', staged, live)
  end
  count = count + 1
end

redis.call('LTRIM', plan, count, -1)
if count == length then
  redis.call('HSET', META, 'layout', final_layout)
end
return 'swapped'
