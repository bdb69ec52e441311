-- KEYS: the locks, [the sessions]. ARGV: each lock's owner, and how long it stays taken.
local count = #ARGV / 2
local values = redis.call('MGET', unpack(KEYS, 1, count))
for n = 1, count do
  local value, hold = values[n], ARGV[2 * n]
  if value and string.sub(value, HEAD + 1, -18) == ARGV[2 * n - 1] then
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
