-- ARGV: the latest wake time, the limit. Returns the time, and each name and head.
local found = {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', wakes, '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])) do
  local head = redis.call('HGET', heads, name)
  if head then found[#found + 1] = name .. '\n' .. head end
end
return {clock(), found}
