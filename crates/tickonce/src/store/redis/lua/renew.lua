-- KEYS: the locks, [the sessions]. ARGV: how many locks; each one's owner; each one's ttl, or one for all.
-- Returns a 1 or a 0 for each lock, as one string.
local call, sub, keys, args = redis.call, string.sub, KEYS, ARGV
local count, renewed = tonumber(args[1]), {}
local sessions, values = keys[count + 1], call('MGET', unpack(keys, 1, count))
for n = 1, count do
  local value, ttl = values[n], args[1 + count + n] or args[2 + count]
  if value and sub(value, HEAD + 1, -18) == args[1 + n] then
    call('PEXPIRE', keys[n], ttl)
    if sessions then index(sessions, keys[n], value, ttl) end
    renewed[n] = '1'
  else
    renewed[n] = '0'
  end
end
return table.concat(renewed)
