-- Follows prelude.lua in the scripts of the ranking engine.

-- Scores are integers that a double holds exactly. A score that reaches this size stays there.
local MAX_SCORE = 2 ^ 53

local function is_capped(score)
  return score >= MAX_SCORE or score <= -MAX_SCORE
end

local function capped(score)
  return score > 0 and MAX_SCORE or -MAX_SCORE
end

-- A capped score stays capped, whatever is added.
local function capped_sum(score, amount)
  if is_capped(score) then
    return score
  elseif is_capped(amount) then
    return capped(amount)
  elseif is_capped(score + amount) then
    return capped(score + amount)
  end
  return score + amount
end

local function has_capped_score(board)
  local limit = string.format('%d', MAX_SCORE)
  return redis.call('ZCOUNT', board, limit, '+inf') + redis.call('ZCOUNT', board, '-inf', '-' .. limit) > 0
end

-- An item's member in its board's order (see keys.rs), from the item's cell (see scores/cell.rs).
local function order_member(item, cell)
  return cell:sub(2, 1 + cell:byte(1)) .. item .. cell:sub(1, 1)
end

-- Appends a packet, unless it is '', to the inbox or the journal.
local function append(list, packet)
  if packet ~= '' then
    redis.call('RPUSH', list, packet)
    expire(list, SHARED_EXPIRY)
  end
end

-- Whether the last of a list's first `count` packets starts with this token (see queue.rs).
local function ends_with_token(list, count, token)
  local packet = redis.call('LINDEX', list, count - 1) or ''
  return packet:sub(1, #token) == token
end

