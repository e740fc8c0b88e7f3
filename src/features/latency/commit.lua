-- Adds a batch of timings.
--
-- KEYS: for each day its segments, samples and counted lines; then a replayed file's fingerprints
-- ARGV: the number of samples kept, the oldest day kept, the number of days, then for each its date,
--       expiry, segment, number of samples and the samples; then the fingerprints' expiry
-- Returns 'done' and each day's number of segments, or 'moved' or 'held' having written nothing.

local refused = refusal()
if refused then
  return { refused, {} }
end

local kept, oldest, days = arg(), arg(), {}
for d = 1, tonumber(arg()) do
  local day = { segments = key(), samples = key(), counted = key(), date = arg(), expiry = arg(), segment = arg() }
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
  expire(day.counted, day.expiry)
  if touch(day.date, '', day.expiry) then
    for _, date in ipairs(redis.call('HKEYS', PERIODS)) do
      if date < oldest then
        redis.call('HDEL', PERIODS, date)
      end
    end
  end
end

-- Fingerprints are shared with rebuilds, so they never take a rebuild's deadline.
local fingerprints, expiry = key(), arg()
if fingerprints and redis.call('EXPIRETIME', fingerprints) < tonumber(expiry) then
  redis.call('EXPIREAT', fingerprints, expiry)
end
return { 'done', lengths }
