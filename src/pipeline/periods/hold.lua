-- Takes, renews or ends the hold on live commits, for a rebuild or a change of retention.
-- ARGV: the holder's token, milliseconds (0 ends the hold), '1' if the caller must have the hold already
-- Returns 1, or 0 if the caller cannot have the hold.

local token = arg()
local millis = arg()
local is_renewal = arg() == '1'

local holder = redis.call('GET', HOLD)
if holder ~= token and (holder or is_renewal) then
  return 0
end

if millis == '0' then
  redis.call('DEL', HOLD)
else
  redis.call('SET', HOLD, token, 'PX', millis)
end
return 1
