--- A runner that each task has to itself.
local channel = require "moonq.internal.channel"
local tasks = require "moonq.internal.runner.tasks"

local LEAST_GROWTH = 8 << 20

--- The supervisor words the failure of a task that ran out of memory.
---@param run moonq.HostedAttempt
---@return boolean grown
local function perform(run)
  local memory = run.handler.memory
  channel.enter(run.ticket, run.thread, memory)
  local outcome = run:step() --[[@as moonq.Outcome]]
  if tasks.starved(outcome, channel.leave()) then
    outcome = { verdict = "memory", traceback = outcome.traceback }
  end
  tasks.report(run, outcome)
  return channel.has_grown(math.max(memory // 4, LEAST_GROWTH))
end

---@param files moonq.Bundle
---@param database string
return function(files, database)
  local keeper = tasks.keeper(database, 1)
  channel.send("ready")
  while true do
    local kind, ticket, task, token = channel.receive(true)
    local run = kind == "task" and tasks.begin(files, keeper, ticket, task, token)
    if kind == "quit" then
      return
    elseif run and perform(run) then
      return channel.send("grown")
    end
  end
end
