-- Writes a step: some services' timings of some days. A batch's first step is its commit, which also takes its
-- ids and leaves its further steps pending. Each of those is then taken off that list as it is written.
--
-- KEYS: the pending steps, the newer ids, the older ones, when they were turned; for each part its day's
--       services and samples, then its lists
-- ARGV: the pending step's id ('' in a commit), max_samples, max_services, max_ids, dedupe_window and the
--       batch's latest Kafka timestamp in seconds; the ids and the further steps, each after their number; the
--       parts after their number, each as day, expiry, service, count, its samples after their number, and its
--       lists after their number (period, expiry, chunk)
-- Returns 'done', each list's length, and 1 if ids were forgotten early. Or, having written nothing: 'conflict'
-- or 'held'; 'known' and the places of ids that it has; 'full' and those of parts whose day has no room for
-- their service.

local call, ARGV = redis.call, ARGV
local PENDING, NEW, OLD, TURNED, step = key(), key(), key(), key(), arg()
local kept, max_services, max_ids, window, latest = arg(), tonumber(arg()), tonumber(arg()), tonumber(arg()), tonumber(arg())
expect(PENDING, 'list')
local refused = step == '' and refusal()
  or step ~= '' and (layout_changed() or (call('LINDEX', PENDING, 0) or ''):sub(1, #step) ~= step) and 'conflict'
if refused then
  return { refused, {}, 0 }
end

local first_id, last_id = span(1)
local first_step, last_step = span(1)
local known = {}
for from = first_id, last_id, 4000 do
  local to = math.min(from + 3999, last_id)
  local new, old = call('SMISMEMBER', NEW, unpack(ARGV, from, to)), call('SMISMEMBER', OLD, unpack(ARGV, from, to))
  for i = 1, #new do
    if new[i] + old[i] > 0 then
      known[#known + 1] = from - first_id + i - 1
    end
  end
end
if #known > 0 then
  return { 'known', known, 0 }
end

local parts, sizes, left_out = {}, {}, {}
for p = 1, tonumber(arg()) do
  local part = { services = key(), samples = key(), day = arg(), expiry = arg(), service = arg(), count = arg() }
  part.first, part.last = span(1)
  for l = 1, tonumber(arg()) do
    part[l] = { key = key(), period = arg(), expiry = arg(), chunk = arg() }
    expect(part[l].key, 'list')
  end
  if not sizes[part.day] then
    expect(part.samples, 'list')
    sizes[part.day] = expect(part.services, 'hash') and call('HLEN', part.services) or 0
  end
  if part.service ~= '(other)' and call('HEXISTS', part.services, part.service) == 0 then
    sizes[part.day] = sizes[part.day] + 1
    left_out[#left_out + 1] = sizes[part.day] > max_services and p - 1 or nil
  end
  parts[p] = part
end
if #left_out > 0 then
  return { 'full', left_out, 0 }
end

-- When the newer ids become the older ones, those are forgotten. That is due once the log is two windows past
-- them, one for a repeat to be sent in and one for its partition to lag, and a window has passed by the clock too.
-- It comes early when the newer set is full.
local is_early = false
if first_id <= last_id then
  local turned, now = call('HMGET', TURNED, 'latest', 'in_log', 'by_clock'), now_seconds()
  latest = math.max(latest, tonumber(turned[1]) or 0)
  local is_due = latest - (tonumber(turned[2]) or 0) >= 2 * window and now - (tonumber(turned[3]) or 0) >= window
  if is_due or call('SCARD', NEW) + last_id - first_id >= max_ids / 2 then
    is_early = call('UNLINK', OLD) == 1 and not is_due
    redis.pcall('RENAME', NEW, OLD)
    call('HSET', TURNED, 'in_log', latest, 'by_clock', now)
  end
  call('HSET', TURNED, 'latest', latest)
  call_chunked('SADD', NEW, ARGV, first_id, last_id)
  expire(NEW, SHARED_EXPIRY)
  expire(TURNED, SHARED_EXPIRY)
end

if step == '' then
  apply_updates()
  call_chunked('RPUSH', PENDING, ARGV, first_step, last_step)
  expire(PENDING, SHARED_EXPIRY)
else
  call('LPOP', PENDING)
end
local lengths, listed = {}, {}
for _, part in ipairs(parts) do
  call('HINCRBY', part.services, part.service, part.count)
  expire(part.services, part.expiry)
  if part.first <= part.last then
    call_chunked('RPUSH', part.samples, ARGV, part.first, part.last)
    call('LTRIM', part.samples, '-' .. kept, -1)
    expire(part.samples, part.expiry)
  end
  for _, list in ipairs(part) do
    lengths[#lengths + 1] = call('RPUSH', list.key, list.chunk)
    expire(list.key, list.expiry)
    listed[list.period] = listed[list.period] or call('HSETNX', PERIODS, list.period, '')
  end
end
expire(PERIODS, SHARED_EXPIRY)
return { 'done', lengths, is_early and 1 or 0 }
