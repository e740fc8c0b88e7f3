-- Replaces a list's first chunks by their sum, which changes no figure.
-- KEYS: the list
-- ARGV: how many were summed, the id of the last of them, the sum
--
-- Ids are never reused and any other compaction shifts them, so finding that id in its place proves
-- that the chunks before it are the ones that were read. The list never becomes empty on the way,
-- so it keeps its expiry.

local chunks, count, id, sum = key(), tonumber(arg()), arg(), arg()
local last = redis.call('LINDEX', chunks, count - 1)
if last and last:sub(1, #id) == id then
  redis.call('LSET', chunks, count - 1, sum)
  redis.call('LTRIM', chunks, count - 1, -1)
end
