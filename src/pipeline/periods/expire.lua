-- Brings keys' expiries in line with a retention.
-- KEYS: the keys whose expiries are set
-- ARGV: '1' if an expiry may come forward, then each key's expiry ('1' deletes the key, '0' is never),
--       then the names to take out of the index
-- Returns 'done', or 'conflict' having written nothing.

if layout_changed() then
  return 'conflict'
end

local may_shorten = arg() == '1'
while keys_read < #KEYS do
  local name = key()
  local expiry = arg()
  if expiry == '1' then
    redis.call('UNLINK', name)
  elseif may_shorten and expiry ~= '0' then
    redis.call('EXPIREAT', name, expiry)
  else
    expire(name, expiry)
  end
end

call_chunked('HDEL', PERIODS, ARGV, args_read + 1, #ARGV)
return 'done'
