-- Takes, renews or ends the hold on live commits, for a rebuild or a change of retention.
-- ARGV: the holder's token, milliseconds (0 ends it), '1' if it must have the hold already
-- Returns 1, or 0 if it cannot have the hold.

local token, millis, renewal = arg(), arg(), arg()
local holder = redis.call('GET', HOLD)
if holder ~= token and (holder or renewal == '1') then
  return 0
end
if millis == '0' then
  redis.call('DEL', HOLD)
else
  redis.call('SET', HOLD, token, 'PX', millis)
end
return 1
