-- Copies a session's lock into the hash that lists them, or with no value takes
-- it out. Other locks are given no hash.
local function index(hash, key, value, ttl)
  if not hash then return end
  if not value then return redis.call('HDEL', hash, key) end
  redis.call('HSET', hash, key, string.format('%.0f ', clock() + ttl * 1000) .. value)
  if redis.call('PTTL', hash) < tonumber(ttl) then redis.call('PEXPIRE', hash, ttl) end
end
