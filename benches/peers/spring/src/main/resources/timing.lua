-- Pushes a timing to the day's capped list and counts it for its route, in one round trip.
-- KEYS: the list, the hash of counts. ARGV: milliseconds, route, samples to keep, seconds to live.
local length = redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('HINCRBY', KEYS[2], ARGV[2], 1)
if length == 1 then
  redis.call('EXPIRE', KEYS[1], ARGV[4])
  redis.call('EXPIRE', KEYS[2], ARGV[4])
elseif length > tonumber(ARGV[3]) then
  redis.call('LPOP', KEYS[1])
end
return 1
