-- Stores an entry and ends its lease, unless an eviction has voided that lease meanwhile.
-- KEYS: the entry, its lease
-- ARGV: the lease's token, the entry ('' only ends the lease), the entry's time to live in milliseconds

local entry = key()
local lease = key()
local token = arg()
local value = arg()
local millis = arg()

if redis.call('GET', lease) == token then
  if value ~= '' then
    redis.call('SET', entry, value, 'PX', millis)
  end
  redis.call('DEL', lease)
end
