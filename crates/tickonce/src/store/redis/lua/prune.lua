-- ARGV: the time to delete before, the limit. Returns how many runs went.
local old = redis.call('ZRANGEBYSCORE', ends, '-inf', '(' .. ARGV[1], 'LIMIT', 0, ARGV[2])
for _, id in ipairs(old) do
  redis.call('ZREM', runs, id)
  redis.call('ZREM', job_runs, turned(id))
  redis.call('HDEL', bodies, id)
  redis.call('HDEL', outputs, id)
  redis.call('ZREM', ends, id)
end
return #old
