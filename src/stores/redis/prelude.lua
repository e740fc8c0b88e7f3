-- Starts every script. A script reads its arguments and keys in order, with arg() and key().
--
-- KEYS: the keyspace's meta hash, its hold, its index of periods, then one hash for each update.
-- ARGV: format version, time zone ('' for any), the layout that the caller knows, the expiry of keys
--       that periods share, the caller's token if it has the hold, the number of updates, then for each
--       its field, expected value, new value, name in the index and expiry (both '' for none). An empty
--       new value deletes the field.
--
-- Redis does not roll back, so a script makes every check before its first write.

local args_read, keys_read = 0, 0
local function arg()
  args_read = args_read + 1
  return ARGV[args_read]
end
local function key()
  keys_read = keys_read + 1
  return KEYS[keys_read]
end

-- Passes over a list of so many values for each of its elements, and returns where that lies in ARGV.
local function span(values)
  local count = tonumber(arg()) * values
  args_read = args_read + count
  return args_read - count + 1, args_read
end

local META, HOLD, PERIODS = key(), key(), key()
local FORMAT, ZONE, LAYOUT, SHARED_EXPIRY, HOLDER = arg(), arg(), arg(), arg(), arg()

local updates = {}
for i = 1, tonumber(arg()) do
  updates[i] = { key = key(), field = arg(), from = arg(), to = arg(), name = arg(), expiry = arg() }
end

local function fail(message)
  error(redis.error_reply(message))
end

-- Returns whether the key exists.
local function expect(name, wanted)
  local found = redis.call('TYPE', name).ok
  if found ~= wanted and found ~= 'none' then
    fail('WRONGTYPE ' .. name .. ' is a ' .. found .. ', not a ' .. wanted .. '; delete or rename that key.')
  end
  return found == wanted
end

local function check_format()
  expect(META, 'hash')
  local stored = redis.call('HMGET', META, 'format', 'zone')
  if stored[1] and (tonumber(stored[1]) or math.huge) > tonumber(FORMAT) then
    fail('MISMATCH ' .. META .. ' has format ' .. stored[1] .. ' and this tallyd knows up to ' .. FORMAT
      .. '; run the release that wrote it, or use another namespace.')
  end
  if stored[2] and ZONE ~= '' and stored[2] ~= ZONE then
    fail('MISMATCH ' .. META .. ' counts days in ' .. stored[2] .. ' but time_zone is ' .. ZONE
      .. '; set it back, or count again as `tallyd check` says.')
  end
end

local function updates_conflict()
  for _, update in ipairs(updates) do
    expect(update.key, 'hash')
    if (redis.call('HGET', update.key, update.field) or '') ~= update.from then
      return true
    end
  end
  return false
end

local function layout_changed()
  check_format()
  expect(PERIODS, 'hash')
  return (redis.call('HGET', META, 'layout') or '') ~= LAYOUT
end

-- Why a commit must write nothing, if it must.
local function refusal()
  if layout_changed() or updates_conflict() then
    return 'conflict'
  end
  return (redis.call('GET', HOLD) or '') ~= HOLDER and 'held'
end

-- Never brings an expiry forward; '0' is never. It follows a key's last write: a time in the past
-- deletes a new key, and a later write would bring it back with no expiry.
local function expire(name, at)
  if at == '0' then
    redis.call('PERSIST', name)
  elseif redis.call('EXPIRETIME', name) < tonumber(at) then
    redis.call('EXPIREAT', name, at)
  end
end

-- Enters a period, or another key that depends on the retention, in the index.
local function index(name, value)
  redis.call('HSET', PERIODS, name, value)
  expire(PERIODS, SHARED_EXPIRY)
end

local function apply_updates()
  for _, update in ipairs(updates) do
    if update.to == '' then
      redis.call('HDEL', update.key, update.field)
    else
      redis.call('HSET', update.key, update.field, update.to)
    end
    if update.expiry ~= '' then
      expire(update.key, update.expiry)
    end
    if update.name ~= '' then
      index(update.name, '')
    end
  end
  redis.call('HSETNX', META, 'format', FORMAT)
  if ZONE ~= '' then
    redis.call('HSETNX', META, 'zone', ZONE)
  end
end

-- By Redis's own clock, which is the one that expires keys.
local function now_seconds()
  return tonumber(redis.call('TIME')[1])
end

-- unpack() fails near 8,000 values. The step is even, so that pairs stay together.
local function call_chunked(command, name, values, first, last)
  for from = first, last, 4000 do
    redis.call(command, name, unpack(values, from, math.min(from + 3999, last)))
  end
end

-- Empty where INFO is forbidden.
local function info(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. field .. ':([^\r]*)') or ''
end

-- Differs after a restart or a failover, when Redis may have gone back in time.
local function incarnation()
  return info('server', 'run_id')
end

-- Differs after each eviction. Empty while this Redis process has evicted nothing.
local function evictions()
  local count = info('stats', 'evicted_keys')
  return (count == '' or count == '0') and '' or incarnation() .. ':' .. count
end

-- What tells a reader which periods are whole; see `Coverage`.
local function coverage()
  local values = redis.call('HMGET', META, 'layout', 'kept', 'public')
  values[4] = evictions()
  return values
end

