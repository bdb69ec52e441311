-- ARGV: 'begin', 'page' or 'end'; the snapshot's id and ttl; the name to start after, and the limit.
-- Returns the time, and a page of the live records followed by one of their copies. Or nothing, if the key is another's.
local step, id, ttl, after, limit = unpack(ARGV)
local owner, found = '\0' .. id, {}
if step == 'begin' and redis.call('EXISTS', snapshot) == 0 then
  -- A server that is full refuses only a script's first write, and never a deletion. It can still be backed up.
  redis.call('DEL', snapshot)
  redis.call('ZADD', snapshot, '0', owner)
end
if #redis.call('ZRANGEBYLEX', snapshot, '[' .. owner, '[' .. owner) == 0 then return false end
redis.call('PEXPIRE', snapshot, ttl)
if step == 'end' then redis.call('DEL', snapshot) end
if step == 'page' then
  for _, name in ipairs(page(after, limit)) do found[#found + 1] = record(name) end
  for _, copy in ipairs(redis.call('ZRANGEBYLEX', snapshot, '[' .. after .. '\1', '+', 'LIMIT', 0, limit)) do
    found[#found + 1] = copy
  end
end
return {clock(), found}
