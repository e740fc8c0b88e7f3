-- Reads the top of a ranking, unless the caller's answer is still good.
-- KEYS: a daily or weekly set
-- ARGV: its Monday, the version of the caller's answer, the last rank wanted (from 0)
-- Returns the version, which changes with the week's reservations and with any accommodation, and
-- ids and scores, or nil for those if the version is the caller's.

local board, monday, known, last = key(), arg(), arg(), arg()
check_format()
local version = incarnation() .. (redis.call('HGET', PERIODS, monday) or '') .. ':'
  .. (redis.call('HGET', META, 'stamp') or '')
return { version, version ~= known and redis.call('ZRANGE', board, 0, last, 'REV', 'WITHSCORES') }
