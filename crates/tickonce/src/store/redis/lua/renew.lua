-- KEYS: the locks, [the sessions]. ARGV: how many locks; each one's owner; each one's ttl, or one for all.
-- Returns a 1 or a 0 for each lock, as one string.
local call, sub, keys, args = redis.call, string.sub, KEYS, ARGV
local count, renewed = tonumber(args[1]), {}
local sessions, values = keys[count + 1], call('MGET', unpack(keys, 1, count))

-- Redis 7 rewrites each PEXPIRE as a PEXPIREAT for its log and replicas, which takes a seventh of the time.
-- An older one has no REDIS_VERSION, and lets a replica count from its own clock.
local expire, now, ends = 'PEXPIRE', 0, {}
if redis.REDIS_VERSION then expire, now = 'PEXPIREAT', math.floor(clock() / 1000) end

for n = 1, count do
  local value, ttl = values[n], args[1 + count + n] or args[2 + count]
  if value and sub(value, HEAD + 1, -18) == args[1 + n] then
    ends[ttl] = ends[ttl] or string.format('%.0f', now + ttl)
    call(expire, keys[n], ends[ttl])
    if sessions then index(sessions, keys[n], value, ttl) end
    renewed[n] = '1'
  else
    renewed[n] = '0'
  end
end
return table.concat(renewed)
