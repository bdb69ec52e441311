-- The keys of every script for jobs: one kind of record, the history, and the barrier.
-- `marks` has each mark of each run, followed by the run's id. `chunks` has the data of each chunk, and `chunk_facts` its
-- end, size and owner. `run_chunks` and `owner_chunks` have their names in order: alone, and after the owner.
-- Only jobs have `shares`, which has the members of `wakes` by bucket and then by second.
-- They also have `line`, which has each task's position and name, and `positions`, which has that by name.
-- `snapshot` exists while a backup reads the jobs, and has each `record` that has changed since, as it was.
local heads, specs, states, names, wakes, bodies, outputs, runs, job_runs, ends, barrier, marks,
    chunks, chunk_facts, run_chunks, owner_chunks, shares, line, positions, snapshot = unpack(KEYS)

-- A run's value is its marks, its job, a line end and its body. Each mark is a byte of 2 and nine digits.
local function marks_in(run)
    local found, at = {}, 1
    while run and string.byte(run, at) == 2 do
        found[#found + 1], at = string.sub(run, at + 1, at + 9), at + 10
    end
    return found
end

-- A run's id is two numbers of 16 digits: its sequence, then its job's key.
local function turned(id)
  return string.sub(id, 17) .. string.sub(id, 1, 16)
end

-- Versions are kept as text: a Lua number would drop their last digits. A damaged
-- head has version 0, so that it can be written again.
local function version_in(head)
  return head and (string.match(head, '^(%-?%d+) ') or '0') or ''
end

-- A name and a zero byte. If there is such a record, its version, spec and state follow, with zero bytes between them.
local function record(name)
  local head = redis.call('HGET', heads, name)
  if not head then return name .. '\0' end
  local spec, state = redis.call('HGET', specs, name), redis.call('HGET', states, name)
  return table.concat({name, version_in(head), spec or '', state or ''}, '\0')
end
