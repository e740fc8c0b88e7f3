-- Brings keys' expiries in line with a retention.
-- KEYS: the keys
-- ARGV: '1' if an expiry may come forward, then each key's expiry ('1' deletes it), then the names
--       to take out of the index
-- Returns 'done', or 'conflict' having written nothing.

if layout_changed() then
  return 'conflict'
end
local may_shorten = arg() == '1'
while keys_read < #KEYS do
  local name, at = key(), arg()
  if at == '1' then
    redis.call('UNLINK', name)
  elseif may_shorten and at ~= '0' then
    redis.call('EXPIREAT', name, at)
  else
    expire(name, at)
  end
end
call_chunked('HDEL', PERIODS, ARGV, args_read + 1, #ARGV)
return 'done'
