-- Moves an accommodation's score for a day and its week.
-- KEYS: the day's sorted set, the week's. ARGV: accommodation, +1 or -1, seconds to live.
for _, key in ipairs(KEYS) do
  redis.call('ZINCRBY', key, ARGV[2], ARGV[1])
  if redis.call('TTL', key) < 0 then
    redis.call('EXPIRE', key, ARGV[3])
  end
end
return 1
