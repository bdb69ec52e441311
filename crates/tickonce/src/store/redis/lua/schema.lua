-- KEYS: as below. ARGV: what to do.
local migration, job_heads, node_heads, wakes, shares = unpack(KEYS)

if ARGV[1] == 'upgrade' and has_old_layout() then
  redis.call('SET', migration, '')
  -- Until a job is rewritten, it is in the bucket that every node reads, whose scores are plain seconds.
  redis.call('ZUNIONSTORE', shares, 1, wakes, 'WEIGHTS', '0.000001')
  for old, new in pairs({[old_job_heads] = job_heads, [old_node_heads] = node_heads}) do
    if redis.call('TYPE', old).ok == 'hash' then redis.call('RENAME', old, new) end
  end
  claim()
elseif ARGV[1] == 'finish' then
  redis.call('DEL', migration)
end
return {has_old_layout() and 1 or 0, redis.call('EXISTS', migration)}
