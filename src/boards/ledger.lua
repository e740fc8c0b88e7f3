-- Writes buckets that were merged in Rust, and appends the changes of their lines to the journal or the sightings.
--
-- KEYS: the ledger, the journal, the sightings; with the last buckets of a merge, also the key that the entries came
--       from
-- ARGV: the ledger's header as it was read
--       a packet for the journal and a packet for the sightings ('' for none)
--       the number of fields to set, then each field's name and value
--       the number of fields to remove, then their names
--       what to take out of the fourth key: 'LTRIM', the number of packets and the last packet's token; or another
--       command and its members
-- Returns 'done', or 'outdated' or 'overtaken' having written nothing.

local LEDGER = key()
local JOURNAL = key()
local SIGHTINGS = key()
local source = key()
local header = arg()
local journal_packet = arg()
local sightings_packet = arg()
local first_set, last_set = span(2)
local first_removed, last_removed = span(1)
local command = arg()

if layout_changed() then
  return 'outdated'
end
expect(LEDGER, 'hash')
expect(JOURNAL, 'list')
expect(SIGHTINGS, 'list')
if (redis.call('HGET', LEDGER, 'header') or '') ~= header then
  return 'overtaken'
end

if command == 'LTRIM' then
  local packets = tonumber(arg())
  if not ends_with_token(source, packets, arg()) then
    return 'overtaken'
  end
  redis.call('LTRIM', source, packets, -1)
elseif command then
  call_chunked(command, source, ARGV, args_read + 1, #ARGV)
end

call_chunked('HSET', LEDGER, ARGV, first_set, last_set)
call_chunked('HDEL', LEDGER, ARGV, first_removed, last_removed)
expire(LEDGER, SHARED_EXPIRY)
append(JOURNAL, journal_packet)
append(SIGHTINGS, sightings_packet)
return 'done'
