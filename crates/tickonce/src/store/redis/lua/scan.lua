-- ARGV: for each stretch of the line, its two bounds and its limit.
-- Returns a list for each, of positions, names and heads.
local all = {}
for at = 1, #ARGV, 3 do
  local found = {}
  for _, member in ipairs(redis.call('ZRANGEBYLEX', line, ARGV[at], ARGV[at + 1], 'LIMIT', 0, ARGV[at + 2])) do
    local head = redis.call('HGET', heads, string.match(member, '\n(.*)') or '')
    if head then found[#found + 1] = member .. '\n' .. head end
  end
  all[#all + 1] = found
end
return all
