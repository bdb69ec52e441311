-- ARGV: 'all', 'job' or 'marked', the upper and lower bounds in that index, the limit, and whether output is wanted.
-- Returns each run's id, value and output.
local index, found = ({all = runs, job = job_runs, marked = marks})[ARGV[1]], {}
for _, entry in ipairs(redis.call('ZREVRANGEBYLEX', index, ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])) do
    local id = ARGV[1] == 'job' and turned(entry) or string.sub(entry, -32)
    local run = redis.call('HGET', bodies, id)
    if run then found[#found + 1] = {id, run, ARGV[5] == '1' and redis.call('HGET', outputs, id) or ''} end
end
return found
