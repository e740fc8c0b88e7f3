-- Stores an entry and ends its lease, unless an eviction has voided that lease meanwhile.
-- KEYS: the entry, its lease
-- ARGV: the lease's token, the entry ('' only ends the lease), its milliseconds

local entry, lease, token, value, millis = key(), key(), arg(), arg(), arg()
if redis.call('GET', lease) == token then
  if value ~= '' then
    redis.call('SET', entry, value, 'PX', millis)
  end
  redis.call('DEL', lease)
end
