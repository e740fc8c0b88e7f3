-- Replaces a day's list of format 1 by the converted chunks. The new keys expire no sooner than the old list.
--
-- KEYS: the list of format 1, the day's services, its mark for lacking detail, the service's routes and slots
-- ARGV: the service, its number of timings, then the chunks of the routes and of the slots, each after their number

local old_list = key()
local services = key()
local lacks_detail = key()
local routes = key()
local slots = key()

-- Another process may have converted the day meanwhile.
if layout_changed() or not expect(old_list, 'list') then
  return
end
expect(services, 'hash')
expect(routes, 'list')
expect(slots, 'list')

local expiry = tostring(math.max(redis.call('EXPIRETIME', old_list), 0))
local service = arg()
local timings = arg()
redis.call('HINCRBY', services, service, timings)
redis.call('SET', lacks_detail, 1)
call_chunked('RPUSH', routes, ARGV, span(1))
call_chunked('RPUSH', slots, ARGV, span(1))

for _, name in ipairs({ services, lacks_detail, routes, slots }) do
  expire(name, expiry)
end
redis.call('UNLINK', old_list)
