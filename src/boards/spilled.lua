-- Reads ranges of a board's spilled pages.
--
-- KEYS: the pages
-- ARGV: the number of ranges, then each range's command, its two bounds, and its greatest number of pages
-- Returns each range's members.

local PAGES = key()

local ranges = {}
for i = 1, tonumber(arg()) do
  local command = arg()
  local from = arg()
  local to = arg()
  ranges[i] = redis.call(command, PAGES, from, to, 'LIMIT', '0', arg())
end
return ranges
