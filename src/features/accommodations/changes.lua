-- Which accommodations have changed since a stamp, from the log that `evict.lua` keeps.
-- KEYS: the log
-- ARGV: the stamp that the caller knows
-- Returns Redis's incarnation, the current stamp, and the log's entries since; nil for those if it has not all.

local log, known, entries, bytes = key(), arg(), {}, 0
check_format()
local stamp = redis.call('HGET', META, 'stamp') or ''
local reached = stamp
while reached ~= known do
  local entry = bytes < 300000 and redis.call('LINDEX', log, #entries)
  if not entry then
    return { incarnation(), stamp, false }
  end
  entries[#entries + 1], bytes, reached = entry, bytes + #entry, string.match(entry, '^[^\n]*')
end
return { incarnation(), stamp, entries }
