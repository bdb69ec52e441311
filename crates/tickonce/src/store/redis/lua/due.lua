-- ARGV: the buckets' mask, the latest wake, the limit, the same two for the overdue list, and
-- if the buckets are few, the least and the greatest score of each in `shares`.
-- Returns the time, and the names and heads of the share, perhaps among others.
local mask, latest, limit, overdue, overdue_limit = unpack(ARGV, 1, 5)
local found, FEW, STEP, SPAN = {}, 32, 256, 2 ^ 40

local function add(name, head)
  if head then found[#found + 1] = name .. '\n' .. head end
  return head
end

local function is_own(name)
  local place = math.floor((tonumber(redis.call('ZSCORE', shares, name)) or 0) / SPAN + 0.5)
  -- The last bucket has the first place.
  return string.byte(mask, place == 0 and #mask or place) == 49
end

-- Goes through the jobs that wake by `last`, until `take` has taken `wanted` of them.
local function walk(last, wanted, take)
  local count = wanted > 0 and redis.call('ZCOUNT', wakes, '-inf', last) or 0
  for first = 0, count - 1, STEP do
    for _, name in ipairs(redis.call('ZRANGE', wakes, first, math.min(first + STEP, count) - 1)) do
      if take(name) then wanted = wanted - 1 end
      if wanted == 0 then return end
    end
  end
end

local function take(name)
  return add(name, redis.call('HGET', heads, name))
end

if redis.call('ZCOUNT', wakes, '-inf', latest) <= FEW then
  walk(latest, FEW, take)
  return {clock(), found}
end

if #ARGV > 5 then
  for at = 6, #ARGV, 2 do
    for _, name in ipairs(redis.call('ZRANGEBYSCORE', shares, ARGV[at], ARGV[at + 1])) do take(name) end
  end
else
  walk(latest, tonumber(limit), function(name) return is_own(name) and take(name) end)
end

walk(overdue, tonumber(overdue_limit), function(name)
  local head = not is_own(name) and redis.call('HGET', heads, name)
  local flags, wake = string.match(head or '', ' (%d+) (%S+)$')
  -- Neither busy nor always awake.
  return flags and flags % 2 == 0 and wake ~= '0' and add(name, head)
end)
return {clock(), found}
