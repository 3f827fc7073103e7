--- What a batch handler is given: the metatables of the batch, and of the tasks in it.
local codec = require "moonq.internal.util.codec"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local kinds = require "moonq.internal.util.kinds"
local methods = require "moonq.internal.util.methods"
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.handler.output"
local queue = require "moonq.internal.queue"
local single = require "moonq.internal.handler.task"
local snoozing = require "moonq.internal.util.snoozing"

local value = options.value

---@class moonq.Batch
---@field [integer] moonq.BatchTask
---@field type string
---@field db moonq.Queue
---@field meta table empty, so that one `around` serves tasks and batches
---@field _attempt moonq.BatchAttempt private
local Batch = {}

---@class moonq.BatchTask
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
---@field meta table
---@field db moonq.Queue the batch's, but what it enqueues inherits this task's `meta`
---@field _attempt moonq.BatchAttempt private, as are the rest
---@field _token integer
---@field _place integer
---@field _has_outcome boolean
---@field _has_left boolean its outcome has been reported
---@field _result? string JSON that waits for the commit
---@field _user_message? string
local Task = {}

---@param subject moonq.Batch|moonq.BatchTask
---@return moonq.BatchAttempt
local function running(subject)
  local attempt = type(subject) == "table" and rawget(subject, "_attempt")
  if not attempt then
    errors.raise("invalid", "call the methods of a batch and its tasks with a colon")
  end
  attempt:check_running()
  return attempt
end

--- Writes a line to the host's log. It is kept with the failure of a task that runs alone.
---@param ... any
function Batch:log(...)
  local attempt = running(self)
  attempt.keeper.log(attempt, describe.line(...))
end

--- Writes a line to the host's log. It is kept with the failure, if this task fails.
---@param ... any
function Task:log(...)
  local attempt = running(self)
  attempt.keeper.log(attempt, describe.line(...), not self._has_left and self._place or nil)
end

---@param fraction? number from 0 to 1
---@param user_message? string
function Task:progress(fraction, user_message)
  local attempt = running(self)
  fraction = fraction ~= nil and value("progress", "the fraction", kinds.fraction, fraction) or nil
  user_message = user_message ~= nil and describe.value(user_message) or nil
  if not self._has_outcome then
    self._user_message = user_message or rawget(self, "_user_message")
    attempt.keeper.progress(attempt, fraction, user_message, self._place)
  end
end

--- Appends a value to this task's output.
---@param data any up to 64 kB as JSON
function Task:emit(data)
  local attempt, json = running(self), output.encode(data)
  if self._has_outcome then
    errors.raise("invalid", "emit: task %s has been given its outcome already", self.id)
  end
  output.emit(attempt, json, self._place)
end

--- Renews the lease of the whole batch under `q:work`. The host does that by itself.
function Task:heartbeat()
  local attempt = running(self)
  attempt.keeper.heartbeat(attempt)
end

---@param task moonq.BatchTask
---@param outcome moonq.Outcome
local function settle(task, outcome)
  local attempt = running(task)
  if task._has_outcome then
    errors.raise("invalid", "task %s has been given its outcome already", task.id)
  end
  attempt:settle(task, outcome)
end

--- Ends this task as `done`. In a transactional batch, that happens with the commit.
---@param result? any
function Task:complete(result)
  settle(
    self,
    { verdict = "done", result = result ~= nil and codec.encode(result, "result") or nil }
  )
end

--- Records a failed attempt. The task runs again while it has attempts left.
---@param message string
---@param delay? moonq.Duration by default, the handler's `backoff`
function Task:retry(message, delay)
  settle(self, {
    verdict = "error",
    message = describe.value(message == nil and "failed" or message),
    traceback = describe.stack(coroutine.running()),
    delay = delay ~= nil and value("retry", "the delay", options.duration, delay) or nil,
  })
end

--- Ends this task in `error`, with no retry.
---@param message string also shown to users, as `user_message`
function Task:fail(message)
  local text = describe.value(message == nil and "failed" or message)
  local traceback = describe.stack(coroutine.running())
  settle(self, { verdict = "fail", message = text, user_message = text, traceback = traceback })
end

--- Runs this task again later, at no cost in attempts.
---@param duration moonq.Duration
---@param given? moonq.SnoozeOptions
function Task:snooze(duration, given)
  running(self)
  settle(self, snoozing(duration, given))
end

methods.refuse_surplus(Task)

---@param task moonq.BatchTask
---@return moonq.Queue
local function database_of(task)
  local session = task._attempt:database()
  return queue.new {
    meta = rawget(task, "_meta"),
    borrow = function()
      return session:borrow()
    end,
  }
end

--- Looks a name up as a task by itself would. The methods that only such a task has are durable.
---@param subject moonq.Batch|moonq.BatchTask
---@param name any
---@return any
local function inherited(subject, name)
  local found = single.__index(subject, name)
  if type(found) ~= "function" then
    return found
  end
  local remedy = Task[name] and "it is a method of each task in it"
    or "enqueue a task of another type for durable work"
  return function()
    errors.raise("invalid", "a batch can't call %s: %s", name, remedy)
  end
end

return {
  Batch = {
    __name = "moonq.Batch",
    __index = function(batch, name)
      return Batch[name] or inherited(batch, name)
    end,
  },
  Task = {
    __name = "moonq.BatchTask",
    __index = function(task, name)
      if name == "db" then
        task.db = database_of(task)
        return task.db
      end
      return Task[name] or inherited(task, name)
    end,
  },
}
