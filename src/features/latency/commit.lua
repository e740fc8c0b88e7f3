-- Adds a batch of timings.
--
-- KEYS: for each day its segments and its samples
-- ARGV: the number of samples kept, the number of days, then for each its name in the index, expiry,
--       segment, number of samples and the samples
-- Returns 'done' and each day's number of segments, or 'conflict' or 'held' having written nothing.

local refused = refusal()
if refused then
  return { refused, {} }
end

local kept, days = arg(), {}
for d = 1, tonumber(arg()) do
  local day = { segments = key(), samples = key(), name = arg(), expiry = arg(), segment = arg() }
  local count = tonumber(arg())
  day.first, day.last, args_read = args_read + 1, args_read + count, args_read + count
  expect(day.segments, 'list')
  expect(day.samples, 'list')
  days[d] = day
end

make_moves()
local lengths = {}
for d, day in ipairs(days) do
  lengths[d] = redis.call('RPUSH', day.segments, day.segment)
  call_chunked('RPUSH', day.samples, ARGV, day.first, day.last)
  redis.call('LTRIM', day.samples, '-' .. kept, -1)
  expire(day.segments, day.expiry)
  expire(day.samples, day.expiry)
  index(day.name, redis.call('HGET', PERIODS, day.name) or '')
end
return { 'done', lengths }
