-- Reads the journal's first records: one slice, or as many batches as are worth netting at once.
-- KEYS: the journal
-- Returns the registry of windows, the time, the journal's length and the records; none if the layout has changed.

local journal, records, bytes = key(), {}, 0
if layout_changed() or not expect(journal, 'list') then
  return { '', 0, 0, records }
end
local length = redis.call('LLEN', journal)
while #records < math.min(length, 256) and bytes < 2000000 do
  local record = redis.call('LINDEX', journal, #records)
  records[#records + 1], bytes = record, bytes + #record
  if record:byte(17) == 1 then
    break
  end
end
return { redis.call('HGET', META, 'windows') or '', now_seconds(), length, records }
