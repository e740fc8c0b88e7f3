-- Notes that items[first..last] have changed in a window's period of this age; see tallies.rs.
local function mark_dirty(dirty, age, items, first, last)
  local chunk_size = 2000
  for from = first, last, chunk_size do
    local fields = {}
    local count = 0
    for i, ages in ipairs(redis.call('HMGET', dirty, unpack(items, from, math.min(from + chunk_size - 1, last)))) do
      if not ages or not ages:find(age, 1, true) then
        fields[count + 1] = items[from + i - 1]
        fields[count + 2] = (ages or '') .. age
        count = count + 2
      end
    end
    call_chunked('HSET', dirty, fields, 1, count)
  end
end

