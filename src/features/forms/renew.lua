-- Extends a lease, if the caller still holds it.
-- KEYS: the entry (unused), its lease
-- ARGV: the lease's token, the lease's milliseconds

local _ = key()
local lease = key()
local token = arg()
local millis = arg()

if redis.call('GET', lease) == token then
  redis.call('PEXPIRE', lease, millis)
end
