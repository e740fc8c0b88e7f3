-- Commits a batch: merges its ids into the ledger, and appends its sums to the journal, together with
-- the entries that lost, be they the batch's or the ledger's.
--
-- KEYS: the ledger, the journal; in a migration also the key that the entries come from
-- ARGV: the journal's record ('' for none), the entries one after another (see entry.rs); in a migration
--       also the command that removes them from their key, and its arguments
-- Returns 'done', or 'conflict' or 'held' having written nothing.
--
-- A field costs Redis some 60 bytes, so the ledger's fields are buckets of entries, named by their number.
-- The fields `buckets` and `bytes` say how many there are and how much they hold. Splitting costs as much as
-- adding, so a ledger starts with many buckets, which take no room while they are empty.

local refused = refusal()
if refused then
  return refused
end

local LEDGER, JOURNAL, record, batch = key(), key(), arg(), arg()
local HEAD, BUCKET_BYTES = 18, 384
local byte, sub, find, pack, concat = string.byte, string.sub, string.find, struct.pack, table.concat
expect(LEDGER, 'hash')
expect(JOURNAL, 'list')

local sizes = redis.call('HMGET', LEDGER, 'buckets', 'bytes')
local buckets, bytes, level = tonumber(sizes[1]) or 65536, tonumber(sizes[2]) or 0, 1
while level * 2 <= buckets do
  level = level * 2
end

-- Where each entry starts, and its bucket's place in `writes`, which holds a name and a value for each.
local starts, places, place_of, names, count, distinct = {}, {}, {}, {}, 0, 0
local at, batch_end = 1, #batch
while at <= batch_end do
  local s1, s0, a, b, c, d = byte(batch, at, at + 5)
  local address = (((a * 256 + b) * 256 + c) * 256 + d) % (2 * level)
  if address >= buckets then
    address = address - level
  end
  local place = place_of[address]
  if not place then
    distinct = distinct + 1
    place, place_of[address], names[distinct] = distinct * 2, distinct * 2, pack('>I4', address)
  end
  count = count + 1
  starts[count], places[count], at = at, place, at + HEAD + s1 * 256 + s0
end
starts[count + 1] = at

local writes = {}
if distinct > 0 then
  local stored = redis.call('HMGET', LEDGER, unpack(names))
  for i = 1, distinct do
    writes[2 * i - 1], writes[2 * i] = names[i], stored[i] or ''
  end
end

-- The new entry of an id that the bucket has at `start`. Returns the bucket and the entry that lost.
local function resolve(bucket, start, new)
  local s1, s0 = byte(bucket, start, start + 1)
  local after = start + HEAD + s1 * 256 + s0
  local old = sub(bucket, start, after - 1)
  if old == new then
    return bucket, new
  end
  -- At a tie the new one wins, and so enters the periods that began after the old one's generation.
  local winner, loser = new, old
  if bytewise_less(old, new, HEAD + 1) then
    winner, loser = old, new
  end
  local w1, w0 = byte(winner, HEAD - 1, HEAD)
  local l1, l0 = byte(loser, HEAD - 1, HEAD)
  if l1 * 256 + l0 > w1 * 256 + w0 then
    winner = sub(winner, 1, HEAD - 2) .. sub(loser, HEAD - 1, HEAD) .. sub(winner, HEAD + 1)
  end
  bytes = bytes + #winner - #old
  return sub(bucket, 1, start - 1) .. winner .. sub(bucket, after), loser
end

local journal, lost = { record }, 1
for i = 1, count do
  local start, place = starts[i], places[i]
  local entry, bucket = sub(batch, start, starts[i + 1] - 1), writes[place]
  local found = find(bucket, sub(batch, start + 2, start + 13), 1, true)
  if found then
    lost = lost + 1
    writes[place], journal[lost] = resolve(bucket, found - 2, entry)
  else
    writes[place], bytes = bucket .. entry, bytes + #entry
  end
end

local source = key()
if source then
  call_chunked(arg(), source, ARGV, args_read + 1, #ARGV)
end
if record ~= '' then
  redis.call('RPUSH', JOURNAL, concat(journal))
  expire(JOURNAL, SHARED_EXPIRY)
end
call_chunked('HSET', LEDGER, writes, 1, #writes)
make_moves()
if count == 0 then
  return 'done'
end

-- Linear hashing: the next buckets in turn give half of their entries to new ones.
local splits = math.min(math.floor(bytes / BUCKET_BYTES) - buckets, 2 * level - buckets, 300)
local halves = { 'bytes', bytes, 'buckets', buckets + math.max(splits, 0) }
if splits > 0 then
  names = {}
  for i = 1, splits do
    names[i] = pack('>I4', buckets - level + i - 1)
  end
  for i, bucket in ipairs(redis.call('HMGET', LEDGER, unpack(names))) do
    local stay, move, staying, moving, start, bucket_end = {}, {}, 0, 0, 1, #(bucket or '')
    while start <= bucket_end do
      local s1, s0, a, b, c, d = byte(bucket, start, start + 5)
      local after = start + HEAD + s1 * 256 + s0
      if (((a * 256 + b) * 256 + c) * 256 + d) % (2 * level) < level then
        staying = staying + 1
        stay[staying] = sub(bucket, start, after - 1)
      else
        moving = moving + 1
        move[moving] = sub(bucket, start, after - 1)
      end
      start = after
    end
    local n = #halves
    halves[n + 1], halves[n + 2] = names[i], concat(stay)
    halves[n + 3], halves[n + 4] = pack('>I4', buckets + i - 1), concat(move)
  end
end
redis.call('HSET', LEDGER, unpack(halves))
expire(LEDGER, SHARED_EXPIRY)
return 'done'
