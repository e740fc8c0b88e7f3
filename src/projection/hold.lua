-- Takes, renews or ends a rebuild's hold on live commits.
-- ARGV: the rebuild's token, milliseconds (0 ends it)
-- Returns 1, or 0 if another rebuild has the hold.

local token, millis = arg(), arg()
if (redis.call('GET', HOLD) or token) ~= token then
  return 0
end
if millis == '0' then
  redis.call('DEL', HOLD)
else
  redis.call('SET', HOLD, token, 'PX', millis)
end
return 1
