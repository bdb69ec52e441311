-- ARGV: an owner, the name of a chunk, the limit. Returns the name and facts of each of the owner's chunks before that.
local found = {}
for _, entry in ipairs(redis.call('ZREVRANGEBYLEX', owner_chunks, '(' .. ARGV[1] .. ARGV[2], '[' .. ARGV[1], 'LIMIT', 0, ARGV[3])) do
    local name = string.sub(entry, 17)
    local facts = redis.call('HGET', chunk_facts, name)
    if facts then found[#found + 1] = {name, facts} end
end
return found
