-- KEYS: the locks, [the sessions]. ARGV: how many locks; each one's owner; how long each stays taken, or all do.
local count = tonumber(ARGV[1])
local values = redis.call('MGET', unpack(KEYS, 1, count))
for n = 1, count do
  local value, hold = values[n], ARGV[1 + count + n] or ARGV[2 + count]
  if value and string.sub(value, HEAD + 1, -18) == ARGV[1 + n] then
    if hold == '0' then
      value = nil
      redis.call('DEL', KEYS[n])
    else
      value = string.sub(value, 1, HEAD) .. string.sub(value, -17)
      redis.call('SET', KEYS[n], value, 'PX', hold)
    end
    index(KEYS[count + 1], KEYS[n], value, hold)
  end
end
