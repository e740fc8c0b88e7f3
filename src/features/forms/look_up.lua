-- Returns a form's cached entry, or else lets one caller compute it.
-- KEYS: the entry, its lease
-- ARGV: a fingerprint of the settings, '1' if the entry is known not to parse, a token, the lease's
--       milliseconds
-- Returns 'hit' and the entry; 'leased' and the basis to write into the new entry; or 'wait' and ''.
--
-- An entry from before a restart or failover is ignored, since its eviction may have been lost.

local entry = key()
local lease = key()
local settings = arg()
local damaged = arg()
local token = arg()
local millis = arg()

check_format()
local basis = settings .. incarnation()
local start = '{"basis":"' .. basis .. '"'
local stored = redis.pcall('GET', entry)
if damaged ~= '1' and type(stored) == 'string' and stored:sub(1, #start) == start then
  return { 'hit', stored }
end

if redis.call('SET', lease, token, 'NX', 'PX', millis) then
  return { 'leased', basis }
end
return { 'wait', '' }
