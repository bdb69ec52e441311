-- KEYS: the locks, [the sessions]. ARGV: each lock's owner and ttl.
-- Returns a 1 or a 0 for each lock, as one string.
local count, renewed = #ARGV / 2, {}
local values = redis.call('MGET', unpack(KEYS, 1, count))
for n = 1, count do
  local value, ttl = values[n], ARGV[2 * n]
  renewed[n] = '0'
  if value and string.sub(value, HEAD + 1, -18) == ARGV[2 * n - 1] then
    redis.call('PEXPIRE', KEYS[n], ttl)
    index(KEYS[count + 1], KEYS[n], value, ttl)
    renewed[n] = '1'
  end
end
return table.concat(renewed)
