-- Applies a batch of reservations, each named once.
--
-- KEYS: the waiting cancellations, then for each week its hash, its weekly set and 7 daily sets
-- ARGV: a stamp, now, how long a cancellation waits (seconds),
--       the number of weeks, then each one's Monday and expiry, oldest first,
--       the number of reservations, then all ids, all week numbers, all places
--
-- A place is a weekday from 1 to 7 followed by an accommodation's id, or 'x' for cancelled. A week's
-- hash maps each of its reservations to one. Week number 0 is a cancellation alone.
--
-- Returns 'done', or, having written nothing, 'moved', 'held' or 'weeks' (one is not declared).

local refused = refusal()
if refused then
  return refused
end

local WAITING, stamp, now, patience = key(), arg(), tonumber(arg()), tonumber(arg())
local weeks, by_number, declared = {}, {}, {}
for w = 1, tonumber(arg()) do
  local week = { number = w, monday = arg(), expiry = arg(), hash = key(), weekly = key(), daily = {} }
  for day = 1, 7 do
    week.daily[day] = key()
  end
  week.writes, week.written, week.removals, week.deltas = {}, 0, {}, {}
  weeks[w], by_number[tostring(w)], declared[week.monday] = week, week, true
end
for _, monday in ipairs(redis.call('HKEYS', PERIODS)) do
  if not declared[monday] and string.match(monday, '^%d+%-%d+%-%d+$') then
    return 'weeks'
  end
end

local ARGV = ARGV
local count = tonumber(arg())
local IDS, NUMBERS, PLACES = args_read, args_read + count, args_read + 2 * count

-- A cancellation does not say when its reservation was made, and a duplicate may say otherwise.
local old_week, old_place = {}, {}
for _, week in ipairs(weeks) do
  week.exists = expect(week.hash, 'hash')
  if week.exists and count > 0 then
    local found = redis.call('HMGET', week.hash, unpack(ARGV, IDS + 1, IDS + count))
    for i = 1, count do
      if found[i] then
        old_week[i], old_place[i] = week, found[i]
      end
    end
  end
end
local waiting = {}
if expect(WAITING, 'zset') and count > 0 then
  waiting = redis.call('ZMSCORE', WAITING, unpack(ARGV, IDS + 1, IDS + count))
end

-- Lua's own < follows the server's locale.
local function bytewise_less(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then
      return a:byte(i) < b:byte(i)
    end
  end
  return #a < #b
end

local function record(week, id, place)
  local n = week.written
  week.writes[n + 1], week.writes[n + 2], week.written = id, place, n + 2
  if place ~= 'x' then
    week.deltas[place] = (week.deltas[place] or 0) + 1
  end
end

local to_wait, done_waiting = {}, {}
for i = 1, count do
  local id, week, place = ARGV[IDS + i], by_number[ARGV[NUMBERS + i]], ARGV[PLACES + i]
  local from, old = old_week[i], old_place[i]
  if not from then
    if not week then
      to_wait[#to_wait + 1], to_wait[#to_wait + 2] = now, id
    elseif waiting[i] then
      done_waiting[#done_waiting + 1] = id
      record(week, id, 'x')
    else
      record(week, id, place)
    end
  elseif old ~= 'x' then
    if place == 'x' then
      from.deltas[old] = (from.deltas[old] or 0) - 1
      record(from, id, 'x')
    elseif week.number < from.number or (week == from and place ~= old and bytewise_less(place, old)) then
      from.deltas[old] = (from.deltas[old] or 0) - 1
      from.removals[#from.removals + 1] = id
      record(week, id, place)
    end
  end
end

for _, week in ipairs(weeks) do
  week.changed = week.written > 0 or #week.removals > 0
  if week.changed then
    expect(week.weekly, 'zset')
    for day = 1, 7 do
      expect(week.daily[day], 'zset')
    end
  end
end

local function add(board, accommodation, delta)
  if delta ~= 0 then
    local score = redis.call('ZINCRBY', board, delta, accommodation)
    if delta < 0 and tonumber(score) <= 0 then
      redis.call('ZREM', board, accommodation)
    end
  end
end

for _, week in ipairs(weeks) do
  if week.changed then
    call_chunked('HDEL', week.hash, week.removals, 1, #week.removals)
    call_chunked('HSET', week.hash, week.writes, 1, week.written)
    local weekly = {}
    for place, delta in pairs(week.deltas) do
      local accommodation = place:sub(2)
      add(week.daily[place:byte(1) - 48] or week.daily[1], accommodation, delta)
      weekly[accommodation] = (weekly[accommodation] or 0) + delta
    end
    for accommodation, delta in pairs(weekly) do
      add(week.weekly, accommodation, delta)
    end
    for _, name in ipairs({ week.hash, week.weekly, unpack(week.daily) }) do
      expire(name, week.expiry)
    end
    touch(week.monday, stamp, week.expiry)
  elseif not week.exists and tonumber(week.expiry) < now then
    redis.call('HDEL', PERIODS, week.monday)
  end
end

call_chunked('ZREM', WAITING, done_waiting, 1, #done_waiting)
if #to_wait > 0 then
  call_chunked('ZADD', WAITING, to_wait, 1, #to_wait)
  local too_old = math.min(redis.call('ZCOUNT', WAITING, '-inf', now - patience), 2000)
  if too_old > 0 then
    redis.call('ZREMRANGEBYRANK', WAITING, 0, too_old - 1)
  end
  expire(WAITING, now + patience)
end
make_moves()
return 'done'
