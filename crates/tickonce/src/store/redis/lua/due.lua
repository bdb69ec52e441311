-- ARGV: the buckets' mask, the latest wake, the limit, the same two for the overdue list, and
-- the number of buckets. Returns the time, and the names and heads of the share, perhaps among others.
local mask, latest, limit, overdue, overdue_limit, buckets = unpack(ARGV)
local found, STEP, SPAN = {}, 256, 2 ^ 40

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

local due = redis.call('ZCOUNT', wakes, '-inf', latest)
if due <= tonumber(buckets) then
  -- Reading them all is less work than looking each bucket up.
  walk(latest, due, take)
  return {clock(), found}
elseif due * buckets / #mask > 2 * limit then
  -- So is stopping at the limit.
  walk(latest, tonumber(limit), function(name) return is_own(name) and take(name) end)
else
  for number in string.gmatch(mask, '()1') do
    local zero = number % #mask * SPAN
    local from, to = string.format('%d', zero - SPAN / 2), string.format('%d', zero + math.floor(latest / 1e6) + 1)
    for _, name in ipairs(redis.call('ZRANGEBYSCORE', shares, from, '(' .. to)) do take(name) end
  end
end

walk(overdue, tonumber(overdue_limit), function(name)
  local head = not is_own(name) and redis.call('HGET', heads, name)
  local flags, wake = string.match(head or '', ' (%d+) (%S+)$')
  -- Neither busy nor always awake.
  return flags and flags % 2 == 0 and wake ~= '0' and add(name, head)
end)
return {clock(), found}
