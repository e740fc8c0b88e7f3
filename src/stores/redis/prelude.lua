-- Starts every script. A script reads its arguments and keys in order, with arg() and key().
--
-- KEYS: the format marker, the hold, the index of periods, then one hash for each move.
-- ARGV: format version, time zone ('' for any), a rebuild's deadline (0 for live keys), the number
--       of moves, then field, expected value and new value of each.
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

local META, HOLD, PERIODS = key(), key(), key()
local FORMAT, ZONE, DEADLINE = arg(), arg(), arg()

local moves = {}
for i = 1, tonumber(arg()) do
  moves[i] = { key = key(), field = arg(), from = arg(), to = arg() }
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
  if stored[1] and stored[1] ~= FORMAT then
    fail('MISMATCH ' .. META .. ' has format ' .. stored[1] .. ' and this tallyd knows format ' .. FORMAT
      .. '; run the release that wrote it, or use another namespace.')
  end
  if stored[2] and ZONE ~= '' and stored[2] ~= ZONE then
    fail('MISMATCH ' .. META .. ' counts days in ' .. stored[2] .. ' but time_zone is ' .. ZONE
      .. '; set it back, or recount with `tallyd replay --rebuild`.')
  end
end

local function moved()
  for _, move in ipairs(moves) do
    expect(move.key, 'hash')
    if (redis.call('HGET', move.key, move.field) or '') ~= move.from then
      return true
    end
  end
  return false
end

-- Why a commit must write nothing, if it must.
local function refusal()
  check_format()
  expect(PERIODS, 'hash')
  return (moved() and 'moved') or (redis.call('EXISTS', HOLD) == 1 and 'held')
end

-- Follows a key's last write: a time in the past deletes it, and a later write would bring it back
-- with no expiry.
local function expire(name, at)
  redis.call('EXPIREAT', name, DEADLINE ~= '0' and DEADLINE or at)
end

local function expire_no_sooner(name, at)
  if redis.call('EXPIRETIME', name) < tonumber(at) then
    expire(name, at)
  end
end

-- Lists a period, and tells readers by a new stamp that it changed.
local function touch(period, stamp, expiry)
  local new = redis.call('HSET', PERIODS, period, stamp) == 1
  expire_no_sooner(PERIODS, expiry)
  return new
end

local function make_moves()
  for _, move in ipairs(moves) do
    redis.call('HSET', move.key, move.field, move.to)
  end
  redis.call('HSETNX', META, 'format', FORMAT)
  if ZONE ~= '' then
    redis.call('HSETNX', META, 'zone', ZONE)
  end
  if DEADLINE ~= '0' then
    expire(META)
  end
end

-- unpack() fails near 8,000 values. The step is even, so that pairs stay together.
local function call_chunked(command, name, values, first, last)
  for from = first, last, 4000 do
    redis.call(command, name, unpack(values, from, math.min(from + 3999, last)))
  end
end

-- Differs after a restart or a failover, when Redis may have gone back in time. Empty where INFO
-- is forbidden.
local function incarnation()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end

