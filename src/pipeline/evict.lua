-- Deletes cache entries and their leases, and notes how far evictions have come.
-- KEYS: those to delete
-- ARGV: a new stamp for answers that are cached outside Redis ('' if nothing changed)
-- Returns 'done', or 'moved' having written nothing.

local stamp = arg()
check_format()
if moved() then
  return 'moved'
end
while keys_read < #KEYS do
  redis.call('UNLINK', key())
end
if stamp ~= '' then
  redis.call('HSET', META, 'stamp', stamp)
end
make_moves()
return 'done'
