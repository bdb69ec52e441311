-- KEYS: the last token; each lock, and its waiter or else itself again; [the sessions].
-- ARGV: the values' head; each lock's owner, its ttl, and how long to wait or nothing.
-- No lock comes twice. Returns each one's token, or 0.
local count = (#ARGV - 1) / 3
local sessions = KEYS[2 * count + 2]
-- A key of another type reads as absent here, and is left to NX.
local found = redis.call('MGET', unpack(KEYS, 1, 2 * count + 1))
local last, token, tokens = found[1], nil, {}

-- Lua's own order of strings follows the server's locale.
local function is_before(one, other)
  local at = 1
  while string.byte(one, at) == string.byte(other, at) do at = at + 1 end
  return (string.byte(one, at) or -1) < (string.byte(other, at) or -1)
end

-- One serves for all these locks, since it need only be above each one's earlier ones.
local function new_token()
  -- As text, since parsing and printing numbers is slow for so short a script.
  local time = redis.call('TIME')
  local now = time[1] .. time[2]
  if #now < 16 then now = string.format('%010d%06d', time[1], time[2]) end
  return last and now <= last and string.format('%016.0f', last + 1) or now
end

local is_used = false
for n = 1, count do
  local lock, line, value = KEYS[2 * n], KEYS[2 * n + 1], found[2 * n]
  local owner, ttl, wait = ARGV[3 * n - 1], ARGV[3 * n], ARGV[3 * n + 1]
  local waiter = line ~= lock and found[2 * n + 1]
  tokens[n] = 0
  if value and string.sub(value, HEAD + 1, -18) == owner then
    redis.call('PEXPIRE', lock, ttl)
    index(sessions, lock, value, ttl)
    tokens[n] = string.sub(value, -16)
  elseif not (waiter and waiter ~= owner and is_before(waiter, owner)) then
    token = token or new_token()
    value = ARGV[1] .. owner .. '#' .. token
    if redis.call('SET', lock, value, 'NX', 'PX', ttl) then
      -- A day's memory keeps tokens growing through a step of the clock that large.
      is_used = is_used or redis.call('SET', KEYS[1], token, 'EX', '86400')
      if waiter == owner then redis.call('DEL', line) end
      index(sessions, lock, value, ttl)
      tokens[n] = token
    elseif wait ~= '' then
      redis.call('SET', line, owner, 'PX', wait)
    end
  end
end
return tokens
