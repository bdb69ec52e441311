-- ARGV: for each write nine fields and then four for each of its runs. A field
-- that is absent is empty, and one that may be either starts with a '='.
-- Returns a 1 or a 0 for each write, as one string.

-- A script that fails half-way keeps its writes. So this comes first, to fail
-- for all of them if memory is full or the server is a replica.
redis.call('SET', barrier, '', 'PX', '1000')

local written, at = {}, 1
while at <= #ARGV do
  written[#written + 1] = ARGV[at]
  at = at + 9 + 4 * ARGV[at + 8]
end
if #written == 0 then return '' end
local old_heads = redis.call('HMGET', heads, unpack(written))

-- A namespace that has one of these records has been claimed.
if not old_heads[1] and redis.call('EXISTS', schema) == 0 then
  if has_old_layout() then
    return redis.error_reply('the first release has begun to use this namespace; stop it, and restart this process')
  end
  claim()
end

-- What every write sets is gathered, since one command for all costs far less than one for each.
local new_heads, new_states, new_wakes, new_shares = {}, {}, {}, {}
local new_runs, new_job_runs, new_ends, new_marks = {}, {}, {}, {}
local function gather(list, first, second)
  local size = #list
  list[size + 1], list[size + 2] = first, second
end
local function send(command, key, list)
  for first = 1, #list, 2000 do redis.call(command, key, unpack(list, first, math.min(first + 1999, #list))) end
end

local function move_task(name, position)
  local old = redis.call('HGET', positions, name)
  if old then redis.call('ZREM', line, old .. '\n' .. name) end
  if position == '' then return redis.call('HDEL', positions, name) end
  redis.call('HSET', positions, name, position)
  redis.call('ZADD', line, '0', position .. '\n' .. name)
end

local function copy_for_snapshot(name)
  if #redis.call('ZRANGEBYLEX', snapshot, '[' .. name .. '\0', '(' .. name .. '\1', 'LIMIT', 0, 1) == 0 then
    redis.call('ZADD', snapshot, '0', record(name))
  end
end

local has_shares, applied, at = #KEYS > 19, {}, 1
local has_snapshot = has_shares and redis.call('EXISTS', snapshot) == 1
while at <= #ARGV do
  local name, expected, head, wake, share, spec, state, position, count = unpack(ARGV, at, at + 8)
  local stop = at + 9 + 4 * count
  local applies = version_in(old_heads[#applied + 1]) == expected
  if applies then
    if has_snapshot then copy_for_snapshot(name) end
    if head == '' then
      redis.call('HDEL', heads, name)
      redis.call('HDEL', specs, name)
      redis.call('HDEL', states, name)
      redis.call('ZREM', names, name)
    else
      gather(new_heads, name, head)
      gather(new_states, name, state)
      if spec ~= '' then redis.call('HSET', specs, name, string.sub(spec, 2)) end
      if expected == '' then redis.call('ZADD', names, '0', name) end
    end
    if wake ~= '' then
      gather(new_wakes, wake, name)
      if has_shares then gather(new_shares, share, name) end
    elseif redis.call('ZREM', wakes, name) == 1 and has_shares then
      redis.call('ZREM', shares, name)
    end

    if has_shares and string.byte(name) == 1 then move_task(name, position) end
    for row = at + 9, stop - 1, 4 do
      local id, ended, body, output = unpack(ARGV, row, row + 3)
      local old = redis.call('HGET', bodies, id)
      local was, is = marks_in(old), marks_in(body)
      if table.concat(was) ~= table.concat(is) then
        for _, mark in ipairs(was) do redis.call('ZREM', marks, mark .. id) end
        for _, mark in ipairs(is) do gather(new_marks, '0', mark .. id) end
      end
      if redis.call('HSET', bodies, id, body) == 1 then
        gather(new_runs, '0', id)
        gather(new_job_runs, '0', turned(id))
      elseif ended == '' then
        redis.call('ZREM', ends, id)
      end
      if ended ~= '' then gather(new_ends, ended, id) end
      if output ~= '' then redis.call('HSET', outputs, id, string.sub(output, 2)) end
    end
  end
  applied[#applied + 1] = applies and '1' or '0'
  at = stop
end
send('HSET', heads, new_heads)
send('HSET', states, new_states)
send('ZADD', wakes, new_wakes)
send('ZADD', shares, new_shares)
send('ZADD', runs, new_runs)
send('ZADD', job_runs, new_job_runs)
send('ZADD', ends, new_ends)
send('ZADD', marks, new_marks)
return table.concat(applied)
