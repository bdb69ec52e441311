-- ARGV: for each chunk its name, its facts and its data. Facts are three numbers of 16 digits: its end, size and owner.
-- A script that fails half-way keeps its writes, so this comes first, to fail if memory is full.
redis.call('SET', barrier, '', 'PX', '1000')
for at = 1, #ARGV, 3 do
    local name, facts, data = unpack(ARGV, at, at + 2)
    local old = redis.call('HGET', chunk_facts, name) or ''
    if string.sub(old, 1, 16) <= string.sub(facts, 1, 16) and redis.call('HEXISTS', bodies, string.sub(name, 1, 32)) == 1 then
        redis.call('HSET', chunks, name, data)
        redis.call('HSET', chunk_facts, name, facts)
        redis.call('ZADD', run_chunks, '0', name)
        redis.call('ZADD', owner_chunks, '0', string.sub(facts, -16) .. name)
    end
end
return 0
