--- What both kinds of runner do at the start and the end of a task.
local attempt = require "moonq.internal.handler.attempt"
local channel = require "moonq.internal.channel"
local core = require "moonq.core"
local describe = require "moonq.internal.util.describe"
local admission = require "moonq.internal.runner.admission"
local pool = require "moonq.internal.db.pool"
local requests = require "moonq.internal.runner.requests"
local shutdown = require "moonq.internal.runner.shutdown"

local tasks = {}

local RELEASE = { verdict = "release" }

---@class moonq.HostedAttempt: moonq.Attempt
---@field ticket integer
---@field handler moonq.CheckedHandler
---@field started_at? number
---@field awaited_frame? string this and the next two are for requests.lua
---@field answer string
---@field has_offered? boolean

---@param database string
---@param connections integer
---@return moonq.Keeper
function tasks.keeper(database, connections)
  return {
    pool = pool.new(database, math.min(connections, admission.most), nil, admission),
    on_error = channel.lift_limit,
    memory_taken = channel.memory_taken,
    heartbeat = function() end,
    host = {
      has_shut_down = shutdown.has_ended,
      set_stuck = channel.set_stuck,
      excuse = admission.stop_clock,
    },
    ---@param run moonq.HostedAttempt
    log = function(run, line, place)
      channel.send("log", run.ticket, place, nil, nil, line)
    end,
    ---@param run moonq.HostedAttempt
    progress = function(run, fraction, user_message, place)
      channel.send("progress", run.ticket, place, fraction, nil, user_message)
    end,
    ---@param run moonq.HostedAttempt
    emit = function(run, json, place)
      channel.send("emit", run.ticket, place, nil, nil, json)
    end,
    flush = requests.flush,
    save_step = requests.save_step,
    ---@param run moonq.HostedAttempt
    settle = function(run, place, o)
      local text = o.result or o.message or o.hold
      channel.settle(run.ticket, o.verdict, o.delay, place, text, o.traceback, o.user_message)
    end,
    ---@param run moonq.HostedAttempt
    begin_span = function(run, id, start)
      channel.send("span", run.ticket, id, core.now(), nil, start)
    end,
    ---@param run moonq.HostedAttempt
    end_span = function(run, id, ...)
      channel.send("span_end", run.ticket, id, core.now(), nil, ...)
    end,
  }
end

--- A handler that loaded when it was inspected may yet fail to here. That fails the task.
---@param files moonq.Bundle
---@param keeper moonq.Keeper
---@param ticket integer
---@param task any or the list of a batch's tasks
---@param token? integer nil for a batch
---@return moonq.HostedAttempt?
function tasks.begin(files, keeper, ticket, task, token)
  local name = (token and task or task[1]).type
  local handler = files.loaded[name]
  if not handler then
    local ok, loaded = channel.load(files.handler, files, name)
    if not ok then
      channel.finish(ticket, "error", nil, nil, describe.value(loaded))
      return nil
    end
    handler = loaded
  end
  local run = token and attempt.new(task, token, handler, keeper)
    or require("moonq.internal.handler.batch").new(task, handler, keeper)
  ---@cast run moonq.HostedAttempt
  run.ticket = ticket
  if handler.backoff then
    channel.send("backoff", ticket, nil, run:backoff())
  end
  return run
end

---@param run moonq.HostedAttempt
---@param outcome moonq.Outcome
---@param took? number
function tasks.report(run, outcome, took)
  if outcome.verdict == "error" and shutdown.explains_error() then
    outcome = RELEASE
  end
  local text, traceback = outcome.result or outcome.message or outcome.hold, outcome.traceback
  if outcome.freed then
    channel.send("freed")
  end
  channel.finish(
    run.ticket,
    outcome.verdict,
    outcome.delay,
    took,
    text,
    traceback,
    outcome.user_message
  )
end

--- Whether a task failed for want of memory.
---@param outcome? moonq.Outcome
---@param hit_limit boolean
---@return boolean
function tasks.starved(outcome, hit_limit)
  return hit_limit and outcome ~= nil and outcome.message ~= nil and not outcome.user_message
end

return tasks
