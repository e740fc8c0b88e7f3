-- Replaces a form's release, if the stored release is still the expected one.
-- KEYS: the release
-- ARGV: the expected release ('' for none), the new release, its time to live in seconds
-- Returns the release that is stored afterwards.

local name = key()
local expected = arg()
local release = arg()
local seconds = arg()

local stored = redis.call('GET', name) or ''
if stored ~= expected then
  return stored
end
redis.call('SET', name, release, 'EX', seconds)
return release
