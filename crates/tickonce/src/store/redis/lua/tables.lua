-- The keys of every script for jobs: one kind of record, the history, and the barrier.
-- Only jobs have `shares`, which has the members of `wakes` by bucket and then by second.
-- They also have `line`, which has each task's position and name, and `positions`, which has that by name.
local heads, specs, states, names, wakes, bodies, outputs, runs, job_runs, ends, barrier, shares, line, positions = unpack(KEYS)

-- A run's id is two numbers of 16 digits: its sequence, then its job's key.
local function turned(id)
  return string.sub(id, 17) .. string.sub(id, 1, 16)
end

-- Versions are kept as text: a Lua number would drop their last digits. A damaged
-- head has version 0, so that it can be written again.
local function version_in(head)
  return head and (string.match(head, '^(%-?%d+) ') or '0') or ''
end
