-- Writes that were worked out in Rust; see board_writes.rs.
--
-- KEYS: each write's key
-- ARGV: the number of writes, then each write's command, its number of arguments, and those arguments

local function read_writes()
  local writes = {}
  for i = 1, tonumber(arg()) do
    local write = { key = key(), command = arg() }
    write.first, write.last = span(1)
    expect(write.key, write.command:sub(1, 1) == 'H' and 'hash' or 'zset')
    writes[i] = write
  end
  return writes
end

local function run_writes(writes, expiry)
  for _, write in ipairs(writes) do
    call_chunked(write.command, write.key, ARGV, write.first, write.last)
    expire(write.key, expiry)
  end
end

