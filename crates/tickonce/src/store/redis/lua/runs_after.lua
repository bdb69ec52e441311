-- ARGV: the lower and upper bounds in the index by job, the limit. Returns each run's id and body.
local found = {}
for _, id in ipairs(redis.call('ZRANGEBYLEX', job_runs, ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])) do
  found[#found + 1] = {turned(id), redis.call('HGET', bodies, turned(id)) or ''}
end
return found
