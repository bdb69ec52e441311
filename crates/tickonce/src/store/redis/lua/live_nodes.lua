-- KEYS: the sessions, and the nodes' specs. Returns the manifest of each live one.
local now, entries, live = clock(), redis.call('HGETALL', KEYS[1]), {}
for n = 1, #entries, 2 do
  if (tonumber(string.match(entries[n + 1], '^%d+')) or 0) > now then
    live[#live + 1] = redis.call('HGET', KEYS[2], string.match(entries[n], '[^/]*$')) or nil
  end
end
return live
