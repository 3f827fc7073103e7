--- The programs that a handler runs, which are held to its limits.
local attempt = require "moonq.internal.handler.attempt"
local check = require "moonq.internal.exec.check"
local core = require "moonq.core"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local exec = require "moonq.internal.exec"
local memory = require "moonq.internal.exec.memory"
local options = require "moonq.internal.util.options"
local scarcity = require "moonq.internal.handler.scarcity"

local programs = {}

local FIRST_HEARTBEAT, HEARTBEAT_EVERY = 0.05, 0.5

--- What a host does for the programs of its attempts.
---@class moonq.ProgramHost
---@field has_shut_down fun(ending: moonq.ExecResult, started_at: number): boolean that program
---@field set_stuck fun(is_stuck: boolean) all of this runner's programs wait for a process
---@field excuse fun(attempt: moonq.Attempt): table stops its clock, until the value is closed

---@class moonq.RunningProgram
---@field attempt moonq.Attempt
---@field reaper? integer
---@field taken integer bytes, at the last look
---@field started_at number
---@field heartbeat_at number

-- Only cooperative tasks have several at once, and `memory` is the limit for them together.
local running = {} ---@type table<moonq.RunningProgram, true>

---@return integer total
---@return moonq.RunningProgram largest
local function tally()
  local total, largest = 0, next(running) --[[@as moonq.RunningProgram]]
  for program in pairs(running) do
    total, largest = total + program.taken, program.taken > largest.taken and program or largest
  end
  return total, largest
end

--- The quick figures count garbage, and count shared pages more than once.
---@param self moonq.RunningProgram
---@param own fun(): integer what the handler's Lua has taken
---@return boolean
local function is_over_memory(self, own)
  local limit = self.attempt.handler.memory
  self.taken = memory.taken(self.reaper)
  local total, largest = tally()
  if largest ~= self or total + own() <= limit then
    return false
  end
  collectgarbage()
  for program in pairs(running) do
    program.taken = program.reaper and memory.taken(program.reaper, true) or 0
  end
  return tally() + own() > limit
end

--- A task that would have fitted by itself pays nothing, and next runs in a runner of its own.
---@param self moonq.RunningProgram
local function check_memory(self)
  local run = self.attempt
  if not is_over_memory(self, run.keeper.memory_taken or function()
    return 0
  end) then
    return
  elseif run.keeper.is_shared and self.taken <= run.handler.memory then
    local message = "the tasks of its runner together went over the handler's memory limit"
    run:abort { verdict = "collateral", message = message }
  end
  local limit = run.handler.memory / (1 << 20)
  run:abort { verdict = "memory", message = ("went over its memory limit of %g MB"):format(limit) }
end

--- What the host's supervisor would do. A handler that waits for a program can't renew its lease,
--- so that is done for it, and shows whether the task has been cancelled.
---@param self moonq.RunningProgram
local function supervise(self)
  local run, now = self.attempt, core.now()
  if now - self.started_at > run.handler.timeout then
    local message = ("timed out after %g s"):format(run.handler.timeout)
    run:abort { verdict = "timeout", message = message }
  elseif now >= self.heartbeat_at then
    self.heartbeat_at = now + HEARTBEAT_EVERY
    local ok, problem = pcall(run.keeper.heartbeat, run)
    if not ok and errors.is(problem) and problem.code == "fenced" then
      run:abort { verdict = "error", message = describe.value(problem) }
    end
  end
end

local Running = {}

---@param self moonq.RunningProgram
function Running.__close(self)
  running[self] = nil
end

--- Runs a program for the attempt that has the processor, if there is one.
---@param request moonq.CheckedExec
---@param on_stderr? fun(piece: string)
---@return moonq.ExecResult? run
---@return string? message
function programs.run(request, on_stderr)
  local run, now = attempt.current(), core.now()
  if not run then
    local ending, message = exec.run(request, {})
    return ending, message
  end
  run:check_running()
  local self <close> = setmetatable(
    { attempt = run, taken = 0, started_at = now, heartbeat_at = now + FIRST_HEARTBEAT },
    Running
  )
  running[self] = true
  local wait <close> = scarcity.new(run)
  local function keep_watch()
    if not run.keeper.host then
      supervise(self)
    end
  end
  local function tick(reaper)
    self.reaper = reaper
    wait:note_start()
    check_memory(self)
    keep_watch()
  end
  local ending, message, errno
  repeat
    keep_watch()
    ending, message, errno = exec.run(request, { tick = tick, stderr = on_stderr })
  until not wait:pause_for(errno)
  local host = run.keeper.host
  if host and ending and host.has_shut_down(ending, self.started_at) then
    run:leave { verdict = "release" }
  end
  return ending, message
end

--- moonq.exec
---@param given moonq.ExecOptions
---@return moonq.ExecResult? run
---@return string? message
function programs.exec(given)
  given = options.value("exec", "its argument", check.list, given)
  return programs.run(check.options("exec", check.EXEC, given))
end

return programs
