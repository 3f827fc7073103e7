--- The calls that wait for a time, a signal, or the first of several things.
local codec = require "moonq.internal.util.codec"
local errors = require "moonq.internal.util.errors"
local history = require "moonq.internal.handler.durable.history"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local position = require "moonq.internal.util.position"

local waits = {}

local SLEEP = "select moonq._sleep($1, $2, $3, $4) as seconds"
local WAIT_ANY = "select * from moonq._wait_any($1, $2, $3, $4, $5, $6, $7)"
local MENTION_UNREAD = "select moonq._mention_unread_signals($1) as line"

---@class moonq.WaitOptions
---@field signals? string[] their names
---@field tasks? string[] their ids
---@field timeout? moonq.Duration for ever by default

local WAIT_OPTIONS = options.set {
  { name = "signals", kind = options.list_of(options.name), default = {} },
  { name = "tasks", kind = options.list_of(kinds.id), default = {} },
  { name = "timeout", kind = options.duration },
}

---@param attempt moonq.Attempt
---@param name string
---@param duration moonq.Duration
function waits.sleep(attempt, name, duration)
  options.value("sleep", "the name", options.name, name)
  local seconds = options.value("sleep", "the duration", options.duration, duration)
  local past = history.of(attempt, "sleep")
  local stored = past:recall("sleep", name)
  local left = stored and not stored.unfinished and 0 or past:write(SLEEP, name, seconds)[1].seconds
  if left > 0 then
    attempt:leave { verdict = "snooze", delay = left }
  end
end

--- Returns the finished step, or suspends the task.
---@param past moonq.History
---@param where string
---@param kind "signal"|"wait_any"
---@param name string the step's
---@param wanted moonq.WaitOptions
---@return moonq.StoredStep
local function wait(past, where, kind, name, wanted)
  local step = past:recall(kind, name)
  past.takes_signals = past.takes_signals or wanted.signals[1] ~= nil
  if not step or step.unfinished then
    step =
      past:write_wait(where, WAIT_ANY, name, kind, wanted.signals, wanted.tasks, wanted.timeout)[1]
  end
  if step.unfinished then
    past.attempt:leave { verdict = "signal" }
  end
  return step
end

--- A handler may wait for one name many times, so each wait is a step with its number. A replay
--- would skip a wait that is inside a step, and give its signal to the next.
---@param attempt moonq.Attempt
---@param name string
---@param timeout? moonq.Duration
---@return any
---@return "timeout"?
function waits.wait_signal(attempt, name, timeout)
  local where = position.of_call("wait_signal", attempt.handler.run)
  options.value(where, "the name", options.name, name)
  timeout = timeout and options.value(where, "the timeout", options.duration, timeout) or nil
  local past = history.of(attempt, where)
  if past.inside then
    errors.raise("invalid", "%s: not inside a step; it is remembered by itself", where)
  end
  local step_name = ("%s (signal %d)"):format(name, past:count("signal " .. name))
  local step = wait(past, where, "signal", step_name, { signals = { name }, timeout = timeout })
  if step.timed_out then
    return nil, "timeout"
  end
  return codec.decode(step.value)
end

--- The answer says what came by a name or an id alone, so no signal may be named as a task is.
---@param attempt moonq.Attempt
---@param where string
---@param given? moonq.WaitOptions
---@return moonq.WaitOptions
local function check_wanted(attempt, where, given)
  local wanted, is_signal = WAIT_OPTIONS:check(where, given), {}
  if not wanted.signals[1] and not wanted.tasks[1] then
    errors.raise("invalid", "%s: there is nothing to wait for: give it signals or tasks", where)
  end
  for _, name in ipairs(wanted.signals) do
    is_signal[name] = true
  end
  for _, id in ipairs(wanted.tasks) do
    if id == attempt.id then
      errors.raise("invalid", "%s: a task cannot await itself", where)
    elseif is_signal[id] then
      errors.raise("invalid", '%s: "%s" is among both the signals and the tasks', where, id)
    end
  end
  return wanted
end

---@param attempt moonq.Attempt
---@param name string
---@param given moonq.WaitOptions
---@return string? which
---@return any value
---@return string? message
function waits.wait_any(attempt, name, given)
  local where = position.of_call("wait_any", attempt.handler.run)
  options.value(where, "the name", options.name, name)
  local wanted = check_wanted(attempt, where, given)
  local step = wait(history.of(attempt, where), where, "wait_any", name, wanted)
  if step.timed_out then
    return nil, "timeout"
  elseif step.error then
    return step.which, nil, step.error
  end
  return step.which, codec.decode(step.value or "null")
end

--- Logs the signals that a handler is leaving unread as it ends. That is not worth failing the task
--- for, and a host finds those that this misses.
---@param attempt moonq.Attempt
function waits.log_unread(attempt)
  if not (attempt.history and attempt.history.takes_signals) or attempt:database():is_open() then
    return
  end
  local ok, line = pcall(function()
    local db <close> = attempt:database():borrow()
    return db:select(MENTION_UNREAD, attempt.id)[1].line
  end)
  if ok and line then
    attempt.keeper.log(attempt, line)
  end
end

return waits
