--- What `q:claim` returns: a task that its caller ends by hand.
local codec = require "moonq.internal.util.codec"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local kinds = require "moonq.internal.util.kinds"
local methods = require "moonq.internal.util.methods"
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.handler.output"
local queue = require "moonq.internal.queue"
local session = require "moonq.internal.db.session"
local snoozing = require "moonq.internal.util.snoozing"

local FENCED =
  "this claim no longer holds task %s: it has ended, was cancelled, or its lease lapsed"

---@class moonq.ClaimedTask
---@field id string
---@field type string
---@field queue string
---@field payload any
---@field attempt integer
---@field max_attempts integer
---@field scheduled_at string
---@field created_at string
---@field priority integer
---@field limit_key? string
---@field serial_key? string
---@field parent_id? string
---@field meta table<string, any> empty if it has none
---@field db moonq.Queue on a connection apart from the one that claims
---@field package _claim moonq.Claim
---@field package _driver moonq.Driver
---@field package _session moonq.Session
local ClaimedTask = { __name = "moonq.ClaimedTask" }

--- `meta` is decoded when it is read, so that one that Lua can't hold does not fail the claim.
---@param task moonq.ClaimedTask
---@param name any
---@return any
function ClaimedTask.__index(task, name)
  if name == "meta" then
    task.meta = codec.decode(rawget(task, "_meta") or "{}", "meta")
    return task.meta
  end
  return ClaimedTask[name]
end

---@param task moonq.ClaimedTask
---@return moonq.Driver
---@return moonq.Claim
local function parts_of(task)
  if getmetatable(task) ~= ClaimedTask then
    errors.raise("invalid", "call the task's methods with a colon, as in task:complete(...)")
  end
  return task._driver, task._claim
end

--- Ending a task rolls back what is open on task.db, which must not pass for a success.
---@param task moonq.ClaimedTask
---@param outcome moonq.Outcome
local function finish(task, outcome)
  local driver, claim = parts_of(task)
  if claim.has_left then
    errors.raise("fenced", FENCED, task.id)
  elseif task._session.borrowed > 0 or outcome.verdict == "done" and task._session:is_open() then
    local remedy = "end that first, or use q:transaction to commit the two together"
    errors.raise("invalid", "a task can't end inside a transaction on task.db: %s", remedy)
  end
  task._session:finish()
  driver:finish(claim, outcome)
  if not driver:write(claim) then
    errors.raise("fenced", FENCED, task.id)
  end
end

--- Inside `q:transaction`, this commits together with the rest.
---@param result? any
function ClaimedTask:complete(result)
  local json = result ~= nil and codec.encode(result, "result") or nil
  finish(self, { verdict = "done", result = json })
end

--- Records a failure. The task runs again while it has attempts left.
---@param message string
---@param delay? moonq.Duration by default it grows with each attempt
function ClaimedTask:retry(message, delay)
  local outcome = { verdict = "error", message = describe.value(message or "failed") }
  outcome.delay = delay and options.value("retry", "the delay", options.duration, delay)
  outcome.traceback = describe.stack(coroutine.running())
  finish(self, outcome)
end

--- Ends the task in `error`, with no retry.
---@param message string also shown to users, as `user_message`
function ClaimedTask:fail(message)
  local text, stack = describe.value(message or "failed"), describe.stack(coroutine.running())
  finish(self, { verdict = "fail", message = text, user_message = text, traceback = stack })
end

--- Runs the task again later, at no cost in attempts.
---@param duration moonq.Duration
---@param given? moonq.SnoozeOptions
function ClaimedTask:snooze(duration, given)
  finish(self, snoozing(duration, given))
end

--- Renews the lease, for every task of the same claim.
function ClaimedTask:heartbeat()
  local driver, claim = parts_of(self)
  driver:renew(claim)
end

---@param fraction? number from 0 to 1
---@param user_message? string
function ClaimedTask:progress(fraction, user_message)
  fraction = fraction and options.value("progress", "the fraction", kinds.fraction, fraction)
  local driver, claim = parts_of(self)
  driver:progress(claim, fraction, user_message and describe.value(user_message))
end

--- Appends a value to the task's output.
---@param data any up to 64 kB as JSON
function ClaimedTask:emit(data)
  local driver, claim = parts_of(self)
  if claim.has_left then
    errors.raise("fenced", FENCED, self.id)
  end
  driver:emit(claim, output.encode(data))
end

--- Adds a line to what is kept with a failure.
---@param ... any
function ClaimedTask:log(...)
  local driver, claim = parts_of(self)
  driver:log(claim, describe.line(...))
end

methods.refuse_surplus(ClaimedTask)

--- A task whose payload Lua can't hold is failed instead.
---@param driver moonq.Driver
---@param claim moonq.Claim
---@return moonq.ClaimedTask?
return function(driver, claim)
  local task = claim.task
  local is_readable, payload = pcall(codec.decode, task.payload, "payload")
  if not is_readable then
    driver:finish(claim, { verdict = "fail", message = describe.value(payload) })
    driver:write(claim)
    return nil
  end
  task._driver, task._claim, task._session = driver, claim, session.new(driver.pool)
  task._session.meta = task._meta
  task.payload, task.db = payload, queue.new(task._session)
  return setmetatable(task, ClaimedTask)
end
