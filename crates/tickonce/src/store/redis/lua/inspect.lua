-- KEYS: locks, perhaps foreign. Returns each one's time left, and the start of its value.
local found = {}
for n, key in ipairs(KEYS) do
  local is_text = redis.call('TYPE', key).ok == 'string'
  found[n] = {redis.call('PTTL', key), is_text and redis.call('GETRANGE', key, 0, 255) or ''}
end
return found
