-- KEYS: the lock, the last token, [the waiter, [the sessions]].
-- ARGV: the owner, the ttl, the value's head, [how long to wait].
-- Returns the token, or 0.
local lock, owner, ttl = KEYS[1], ARGV[1], ARGV[2]
-- A key of another type reads as absent here, and is left to NX.
local found = redis.call('MGET', lock, KEYS[2], KEYS[3] or lock)
local value, last, waiter = found[1], found[2], KEYS[3] and found[3]

if value and string.sub(value, HEAD + 1, -18) == owner then
  redis.call('PEXPIRE', lock, ttl)
  index(KEYS[4], lock, value, ttl)
  return string.sub(value, -16)
end

if waiter and waiter ~= owner then
  -- Lua's own order of strings follows the server's locale.
  local at = 1
  while string.byte(waiter, at) == string.byte(owner, at) do at = at + 1 end
  if (string.byte(waiter, at) or -1) < (string.byte(owner, at) or -1) then return 0 end
end

-- As text, since parsing and printing numbers is slow for so short a script.
local time = redis.call('TIME')
local token = time[1] .. time[2]
if #token < 16 then token = string.format('%010d%06d', time[1], time[2]) end
if last and token <= last then token = string.format('%016.0f', last + 1) end
value = ARGV[3] .. owner .. '#' .. token
if not redis.call('SET', lock, value, 'NX', 'PX', ttl) then
  if ARGV[4] then redis.call('SET', KEYS[3], owner, 'PX', ARGV[4]) end
  return 0
end
-- A day's memory keeps tokens growing through a step of the clock that large.
redis.call('SET', KEYS[2], token, 'EX', '86400')
if waiter == owner then redis.call('DEL', KEYS[3]) end
index(KEYS[4], lock, value, ttl)
return token
