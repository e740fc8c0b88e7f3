-- Replaces a list's first chunks by their sum, which changes no figure.
--
-- KEYS: the list
-- ARGV: the number of chunks that were summed, the id of the last summed chunk, the sum
--
-- Ids are never reused, and any other compaction shifts the chunks. So if the last summed chunk is still at its
-- index, the chunks before it are still those that were summed. The list never becomes empty on the way, so it keeps
-- its expiry.

local list = key()
local last_index = tonumber(arg()) - 1
local last_id = arg()
local sum = arg()

local last_chunk = redis.call('LINDEX', list, last_index)
if last_chunk and last_chunk:sub(1, #last_id) == last_id then
  redis.call('LSET', list, last_index, sum)
  redis.call('LTRIM', list, last_index, -1)
end
