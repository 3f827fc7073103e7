--- Traces the attempts that `q:work`, `moonq run` and moonq.testing make in this process, as
--- core/host/supervisor/runners/tracing.c does for a host's.
local tracing = require "moonq.internal.tracing"

local embedded = {}

--- It starts at the first attempt, and is false if tracing is off.
local tracer ---@type any

local function start()
  local started, warnings = tracing.start()
  tracer = started or false
  if warnings then
    io.stderr:write("moonq: ", warnings, "\n")
  end
end

--- Has the attempt's keeper tell the span what happens.
---@param keeper moonq.Keeper that serves no other attempt
---@param span any
local function attach(keeper, span)
  local settle = keeper.settle
  keeper.settle = settle
    and function(run, place, outcome)
      span:settle(outcome.verdict, outcome.message)
      settle(run, place, outcome)
    end
  keeper.begin_span = function(_, ...)
    span:begin_child(...)
  end
  keeper.end_span = function(_, ...)
    span:end_child(...)
  end
end

--- Runs an attempt to its end, in a span if tracing is on.
---@param run moonq.Attempt
---@return moonq.Outcome
function embedded.step(run)
  if tracer == nil then
    start()
  end
  if not tracer then
    return run:step() --[[@as moonq.Outcome]]
  end
  local task, tasks = run.task, rawget(run, "tasks")
  local subject = tasks or task
  local span <close>, traceparent, tracestate =
    tracer[tasks and "begin_batch" or "begin"](tracer, subject)
  subject._traceparent, subject._tracestate = traceparent, tracestate
  attach(run.keeper, span)
  local task_type, id, queue, number = task.type, task.id, task.queue, task.attempt
  local outcome = run:step() --[[@as moonq.Outcome]]
  span:finish(outcome.verdict, outcome.message, task_type, id, queue, number)
  return outcome
end

--- Sends the spans so far, and waits a bounded time for that.
function embedded.flush()
  if tracer then
    tracer:flush()
  end
end

--- Flushes when it is closed.
embedded.FLUSH = setmetatable({}, { __close = embedded.flush })

return embedded
