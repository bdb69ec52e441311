-- A chunk's name is its run's id and its place.
local function discard_chunks(id)
    for _, name in ipairs(redis.call('ZRANGEBYLEX', run_chunks, '[' .. id, '(' .. id .. 'g')) do
        local facts = redis.call('HGET', chunk_facts, name) or ''
        redis.call('ZREM', owner_chunks, string.sub(facts, -16) .. name)
        redis.call('ZREM', run_chunks, name)
        redis.call('HDEL', chunks, name)
        redis.call('HDEL', chunk_facts, name)
    end
end

local function delete_run(id)
    for _, mark in ipairs(marks_in(redis.call('HGET', bodies, id))) do redis.call('ZREM', marks, mark .. id) end
    discard_chunks(id)
  redis.call('ZREM', runs, id)
  redis.call('ZREM', job_runs, turned(id))
  redis.call('HDEL', bodies, id)
  redis.call('HDEL', outputs, id)
  redis.call('ZREM', ends, id)
end
