-- ARGV: 'all' or 'job', the upper and lower bounds in that index, the limit.
local of_job, found = ARGV[1] == 'job', {}
local index = of_job and job_runs or runs
for _, id in ipairs(redis.call('ZREVRANGEBYLEX', index, ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])) do
  found[#found + 1] = redis.call('HGET', bodies, of_job and turned(id) or id) or nil
end
return found
