-- processor(db) is the seconds of processor time that the whole server has used so far: its
-- backends, autovacuum and the writers, but not the benchmark's own connection to `db`. The server
-- must be on this machine.
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local TICKS_PER_SECOND = 100 -- Linux's USER_HZ

-- The fields of /proc/PID/stat that follow the program's name, of which these are used.
local PARENT, ENDED_CHILDREN_USER, ENDED_CHILDREN_SYSTEM = 2, 14, 15

local function stat(pid)
  local fields = {}
  for field in scratch.read(("/proc/%d/stat"):format(pid)):match("^.*%) (.*)"):gmatch("%S+") do
    table.insert(fields, tonumber(field) or field)
  end
  return fields
end

local function seconds_on_processor(pid)
  local nanoseconds = (scratch.read(("/proc/%d/schedstat"):format(pid)) or "0"):match("%d+")
  return tonumber(nanoseconds) / 1e9
end

return function(db)
  local own = db.q:query("select pg_backend_pid() as pid")[1].pid
  local postmaster = stat(own)[PARENT]
  local seconds = seconds_on_processor(postmaster)
  for _, pid in ipairs(process.children(postmaster)) do
    seconds = seconds + (pid ~= own and seconds_on_processor(pid) or 0)
  end
  local fields = stat(postmaster)
  return seconds + (fields[ENDED_CHILDREN_USER] + fields[ENDED_CHILDREN_SYSTEM]) / TICKS_PER_SECOND
end
