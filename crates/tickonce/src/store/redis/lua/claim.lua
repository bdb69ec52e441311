-- The last keys: the note of the schema, and where format 1 has the heads of jobs and of nodes.
local schema, old_job_heads, old_node_heads = unpack(KEYS, #KEYS - 2)

local function has_old_layout()
  return redis.call('TYPE', old_job_heads).ok == 'hash' or redis.call('TYPE', old_node_heads).ok == 'hash'
end

-- The note keeps the first release from connecting. Keys of the wrong type
-- fail every call for jobs of a process that is connected already.
local function claim()
  redis.call('MSET', schema, '2', old_job_heads, 'moved', old_node_heads, 'moved')
end
