-- Puts a rebuild's staging keys in the place of the live ones, all at once.
-- KEYS: the staging marker, then a staging key and its live key for each replacement
-- ARGV: the rebuild's token, the new time zone, the number of replacements and the expiry of each,
--       then each period and its expiry
-- Returns 'done', or 'moved' or 'held' having written nothing.

local marker, token, zone = key(), arg(), arg()
check_format()
expect(PERIODS, 'hash')
if redis.call('HGET', marker, 'incarnation') ~= incarnation() then
  fail('LOST Redis was emptied, restarted or failed over during the rebuild; run it again.')
end
if redis.call('GET', HOLD) ~= token then
  return 'held'
end
if moved() then
  return 'moved'
end

for _ = 1, tonumber(arg()) do
  local staged, live, expiry = key(), key(), arg()
  -- RENAME would free a large old value on Redis's one thread.
  redis.call('UNLINK', live)
  if redis.call('EXISTS', staged) == 1 then
    redis.call('RENAME', staged, live)
    expire(live, expiry)
  end
end
while args_read < #ARGV do
  touch(arg(), token, arg())
end
make_moves()
redis.call('HSET', META, 'zone', zone)
redis.call('DEL', HOLD)
return 'done'
