-- Which ids have changed since a stamp, from the log that `evict.lua` keeps.
-- KEYS: the log
-- ARGV: the stamp that the caller knows
-- Returns Redis's incarnation, the current stamp, and the log's entries since the known stamp. In place of the entries
-- it returns nil if the log lacks some of them, or if they are too large.

local MAX_BYTES = 300000

local log = key()
local known = arg()
check_format()

local stamp = redis.call('HGET', META, 'stamp') or ''
local entries = {}
local bytes = 0
-- The newest entry comes first. An entry's first line is the stamp from before that change.
local reached = stamp
while reached ~= known do
  local entry = bytes < MAX_BYTES and redis.call('LINDEX', log, #entries)
  if not entry then
    return { incarnation(), stamp, false }
  end
  entries[#entries + 1] = entry
  bytes = bytes + #entry
  reached = string.match(entry, '^[^\n]*')
end
return { incarnation(), stamp, entries }
