-- ARGV: the name to start after, the limit. Returns each name and head.
local found = redis.call('ZRANGEBYLEX', names, '(' .. ARGV[1], '+', 'LIMIT', 0, ARGV[2])
for n, name in ipairs(found) do
  found[n] = name .. '\n' .. (redis.call('HGET', heads, name) or '')
end
return found
