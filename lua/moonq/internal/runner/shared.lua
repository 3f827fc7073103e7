--- A runner that the tasks of one cooperative type share, as fibers.
local channel = require "moonq.internal.channel"
local core = require "moonq.core"
local describe = require "moonq.internal.util.describe"
local loop = require "moonq.internal.async.loop"
local requests = require "moonq.internal.runner.requests"
local tasks = require "moonq.internal.runner.tasks"

local CONNECTIONS, SPARE_TIME = 8, 0.002

--- A cycle of the garbage collector holds up every task that is due, for 10 ms if there are a
--- thousand. So it is done in spare time, before Lua would start one by itself.
---@return fun(): boolean step does a little of a cycle, if one is called for
local function collector()
  local due_at = 0
  return function()
    if collectgarbage("count") < due_at then
      return false
    end
    collectgarbage("incremental") -- or a handler's own choice of mode could make the cycle endless
    due_at = collectgarbage("step") and 1.5 * collectgarbage("count") or 0
    return true
  end
end

--- Rolling back and resetting wait for the database, so they get a fiber. The outcome follows them,
--- so that the next attempt meets none of this one's locks.
---@param run moonq.HostedAttempt
---@param outcome moonq.Outcome
local function end_session_and_report(run, outcome)
  local function report()
    tasks.report(run, outcome, core.now() - run.started_at)
  end
  if not run.session then
    return report()
  end
  loop.spawn(function()
    run.session:finish()
    report()
  end)
end

---@param files moonq.Bundle
---@param database string
return function(files, database)
  local keeper = tasks.keeper(database, CONNECTIONS)
  keeper.ends_sessions = true
  keeper.is_shared = true
  local running = {} ---@type table<integer, moonq.HostedAttempt>
  local quits, grown = false, false
  local tidy = collector()

  --- Gives a task the processor, for a step or to be stopped.
  ---@param run moonq.HostedAttempt
  ---@param action fun(run: moonq.Attempt, outcome?: moonq.Outcome): moonq.Outcome?
  ---@param argument? moonq.Outcome
  local function advance(run, action, argument)
    channel.enter(run.ticket, run.thread, run.handler.memory)
    local outcome = action(run, argument)
    if tasks.starved(outcome, channel.leave()) then
      -- Any of the tasks may be to blame, so they all run again, each alone.
      io.stderr:write("its tasks together went over the handler's memory limit\n")
      channel.exit(1)
    elseif outcome then
      loop.drop(run)
      running[run.ticket] = nil
      end_session_and_report(run, outcome)
      if not grown and channel.has_grown(run.handler.memory // 2) then
        grown = true
        channel.send("grown")
      end
    end
  end

  ---@param run moonq.HostedAttempt
  local function resume(run)
    advance(run, run.step)
  end

  ---@param start fun(fiber: moonq.Fiber)
  ---@param ticket integer
  ---@param task moonq.Task
  ---@param token integer
  local function begin(start, ticket, task, token)
    local started_at = core.now()
    local run = tasks.begin(files, keeper, ticket, task, token)
    channel.leave()
    if run then
      running[ticket], run.resume, run.started_at = run, resume, started_at
      start(run)
    end
  end

  ---@param run moonq.HostedAttempt
  local function stop(run)
    loop.drop(run)
    advance(run, run.finish, { verdict = "error", traceback = describe.stack(run.thread) })
  end

  --- A slot that a task has left is not kept empty while the other fibers run.
  local function start_queued()
    for _, ticket, task, token in channel.dequeue do
      begin(loop.run, ticket, task, token)
    end
  end

  -- This fiber only wakes the loop. Frames are read between passes, where no fiber is half run.
  loop.spawn(function()
    while true do
      loop.ready(channel.descriptor, "r")
    end
  end)
  channel.send("ready")
  while true do
    for kind, ticket, task, token in channel.receive do
      if kind == "task" then
        begin(loop.wake, ticket, task, token)
      elseif kind == "stop" and running[ticket] then
        stop(running[ticket])
      elseif kind == "flushed" or kind == "stepped" then
        requests.answer(kind, ticket, task)
      end
      quits = quits or kind == "quit"
    end
    if quits then
      return
    end
    loop.pass(start_queued, loop.spare_time() > SPARE_TIME and tidy())
  end
end
