-- Applies a batch of reservations, each named once.
--
-- KEYS: the waiting cancellations, then for each week its hash, its weekly set and 7 daily sets
-- ARGV: a stamp, now, how long a cancellation waits (seconds),
--       the number of weeks, then each one's Monday and expiry, oldest first,
--       the number of reservations, then all ids, all week numbers, all places
--
-- A place is a weekday from 1 to 7 followed by an accommodation's id, or 'x' for cancelled. Week number
-- 0 is a cancellation alone.
--
-- A week's hash holds the place of each of its reservations. A field costs Redis some 60 bytes, so ids
-- that differ only in their last byte share one: its name is their stem, and its value has, for each,
-- a line feed (which no id holds), that byte and the place.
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
  week.fields, week.edited, week.deltas = {}, {}, {}
  weeks[w], by_number[tostring(w)], declared[week.monday] = week, week, true
end
for _, monday in ipairs(redis.call('HKEYS', PERIODS)) do
  if not declared[monday] and string.match(monday, '^%d+%-%d+%-%d+$') then
    return 'weeks'
  end
end

local ARGV, sub, find = ARGV, string.sub, string.find
local count = tonumber(arg())
local IDS, NUMBERS, PLACES = args_read, args_read + count, args_read + 2 * count

-- Stems are numbered, and a week's `fields` go by those numbers.
local stems, numbers, stem_of = {}, {}, {}
for i = 1, count do
  local stem = sub(ARGV[IDS + i], 1, -2)
  if not numbers[stem] then
    stems[#stems + 1] = stem
    numbers[stem] = #stems
  end
  stem_of[i] = numbers[stem]
end

-- A cancellation does not say when its reservation was made, and a duplicate may say otherwise.
for _, week in ipairs(weeks) do
  week.exists = expect(week.hash, 'hash')
  if week.exists and count > 0 then
    week.fields = redis.call('HMGET', week.hash, unpack(stems))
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

-- A known reservation's week and place, and where its line starts and the next one does.
local function look_up(stem, mark)
  for w = 1, #weeks do
    local field = weeks[w].fields[stem]
    local start = field and find(field, mark, 1, true)
    if start then
      local after = find(field, '\n', start + 2, true) or #field + 1
      return weeks[w], sub(field, start + 2, after - 1), start, after
    end
  end
end

local function record(week, stem, mark, place)
  week.fields[stem], week.edited[stem] = (week.fields[stem] or '') .. mark .. place, true
  if place ~= 'x' then
    week.deltas[place] = (week.deltas[place] or 0) + 1
  end
end

local function forget(week, stem, place, start, after)
  local field = week.fields[stem]
  week.fields[stem], week.edited[stem] = sub(field, 1, start - 1) .. sub(field, after), true
  week.deltas[place] = (week.deltas[place] or 0) - 1
end

local to_wait, done_waiting = {}, {}
for i = 1, count do
  local id, week, place = ARGV[IDS + i], by_number[ARGV[NUMBERS + i]], ARGV[PLACES + i]
  local stem, mark = stem_of[i], '\n' .. sub(id, -1)
  local from, old, start, after = look_up(stem, mark)
  if not from then
    if not week then
      to_wait[#to_wait + 1], to_wait[#to_wait + 2] = now, id
    elseif waiting[i] then
      done_waiting[#done_waiting + 1] = id
      record(week, stem, mark, 'x')
    else
      record(week, stem, mark, place)
    end
  elseif old ~= 'x' then
    if place == 'x' then
      forget(from, stem, old, start, after)
      record(from, stem, mark, 'x')
    elseif week.number < from.number or (week == from and place ~= old and bytewise_less(place, old)) then
      forget(from, stem, old, start, after)
      record(week, stem, mark, place)
    end
  end
end

for _, week in ipairs(weeks) do
  week.changed = next(week.edited) ~= nil
  if week.changed then
    expect(week.weekly, 'zset')
    for day = 1, 7 do
      expect(week.daily[day], 'zset')
    end
  end
end

-- Redis would format a number anew for each call, as a float.
local texts = {}
local function add(board, accommodation, delta)
  if delta ~= 0 then
    texts[delta] = texts[delta] or tostring(delta)
    local score = redis.call('ZINCRBY', board, texts[delta], accommodation)
    if delta < 0 and tonumber(score) <= 0 then
      redis.call('ZREM', board, accommodation)
    end
  end
end

for _, week in ipairs(weeks) do
  if week.changed then
    local writes, weekly = {}, {}
    for stem in pairs(week.edited) do
      writes[#writes + 1], writes[#writes + 2] = stems[stem], week.fields[stem]
    end
    call_chunked('HSET', week.hash, writes, 1, #writes)
    for place, delta in pairs(week.deltas) do
      local accommodation = sub(place, 2)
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
