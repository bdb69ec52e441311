-- ARGV: a run's id, a position, the limit, and whether data is wanted.
-- Returns the name, facts and data of each chunk that ends after the position.
local found = {}
for _, name in ipairs(redis.call('ZRANGEBYLEX', run_chunks, '[' .. ARGV[1], '(' .. ARGV[1] .. 'g')) do
    if #found == tonumber(ARGV[3]) then break end
    local facts = redis.call('HGET', chunk_facts, name) or ''
    if string.sub(facts, 1, 16) > ARGV[2] then
        found[#found + 1] = {name, facts, ARGV[4] == '1' and redis.call('HGET', chunks, name) or ''}
    end
end
return found
