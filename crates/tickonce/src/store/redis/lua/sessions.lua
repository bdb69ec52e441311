-- KEYS: the sessions. Returns the time, and each live one's key, expiry and value.
local now, entries, live = clock(), redis.call('HGETALL', KEYS[1]), {}
for n = 1, #entries, 2 do
  local expires, value = string.match(entries[n + 1], '^(%d+) (.*)')
  if (tonumber(expires) or 0) > now then
    live[#live + 1] = {entries[n], expires, value}
  else
    redis.call('HDEL', KEYS[1], entries[n])
  end
end
return {now, live}
