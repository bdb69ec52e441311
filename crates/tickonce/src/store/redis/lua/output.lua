-- ARGV: a run's id. Returns its output, or nothing if there is no such run.
if redis.call('HEXISTS', bodies, ARGV[1]) == 0 then return false end
return redis.call('HGET', outputs, ARGV[1]) or ''
