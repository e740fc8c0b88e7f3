-- Reads on in the log that change_log.lua describes.
--
-- KEYS: the log
-- ARGV: the origin and the number that the caller's last call gave
-- Returns the keyspace's format and layout, the log's origin, the number of the next note to read, 1 if further notes
-- follow, and the notes. In place of the notes it returns nil if the log lacks any that the caller has not read. Without
-- a log, the origin is empty.

local MAX_REPLY_BYTES = 200000
local MAX_REPLY_NOTES = 500

local call = redis.call
local LOG = key()
local known_origin = arg()
local number = tonumber(arg())

check_format()
expect(LOG, 'hash')

local format, layout = unpack(call('HMGET', META, 'format', 'layout'))
local epoch, first, next_number = unpack(call('HMGET', LOG, 'epoch', 'first', 'next'))
if not epoch then
  return { format, layout, '', 0, 0, known_origin == '' and {} }
end

next_number = tonumber(next_number)
-- After a restart or a failover the log may have gone back in time.
local origin = incarnation() .. epoch
if origin ~= known_origin or number < tonumber(first) or number > next_number then
  return { format, layout, origin, next_number, 0, false }
end

local notes = {}
local bytes = 0
while number < next_number and bytes < MAX_REPLY_BYTES and #notes < MAX_REPLY_NOTES do
  notes[#notes + 1] = call('HGET', LOG, number)
  bytes = bytes + #notes[#notes]
  number = number + 1
end
return { format, layout, origin, number, number < next_number and 1 or 0, notes }
