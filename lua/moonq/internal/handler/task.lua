--- What a handler is given. This returns its metatable.
local children = require "moonq.internal.handler.durable.children"
local codec = require "moonq.internal.util.codec"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local kinds = require "moonq.internal.util.kinds"
local methods = require "moonq.internal.util.methods"
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.handler.output"
local position = require "moonq.internal.util.position"
local queue = require "moonq.internal.queue"
local restart = require "moonq.internal.handler.durable.restart"
local snoozing = require "moonq.internal.util.snoozing"
local steps = require "moonq.internal.handler.durable.steps"
local waits = require "moonq.internal.handler.durable.waits"

local value = options.value

---@class moonq.Task
---@field id string the same in every attempt: use it as an idempotency key
---@field type string
---@field queue string
---@field payload any
---@field attempt integer from 1
---@field max_attempts integer
---@field scheduled_at string when it was first due, or the tick of its schedule: ISO 8601, in UTC
---@field meta table<string, any> empty if it has none
---@field priority integer
---@field limit_key? string
---@field serial_key? string
---@field parent_id? string
---@field created_at string ISO 8601, in UTC
---@field db moonq.Queue on a connection apart from the one that claims
---@field _attempt moonq.Attempt private
---@field _has_steps? true private: an earlier attempt has stored some
---@field _meta? string private: `meta` as JSON
local Task = {}

---@param task moonq.Task
---@return moonq.Attempt
local function running(task)
  local attempt = type(task) == "table" and rawget(task, "_attempt")
  if not attempt then
    errors.raise("invalid", "call the task's methods with a colon, as in task:log(...)")
  end
  attempt:check_running()
  return attempt
end

--- Writes a line to the host's log. It is kept with the failure, if this attempt fails. A replay
--- writes none.
---@param ... any
function Task:log(...)
  local attempt = running(self)
  if not attempt:is_replaying() then
    attempt.keeper.log(attempt, describe.line(...))
  end
end

--- Cheap enough for a tight loop. A replay reports none.
---@param fraction? number from 0 to 1
---@param user_message? string
function Task:progress(fraction, user_message)
  local attempt = running(self)
  fraction = fraction ~= nil and value("progress", "the fraction", kinds.fraction, fraction) or nil
  user_message = user_message ~= nil and describe.value(user_message) or nil
  if not attempt:is_replaying() then
    attempt.user_message = user_message or attempt.user_message
    attempt.keeper.progress(attempt, fraction, user_message)
  end
end

--- Appends a value to the task's output, which `q:output` reads. A replay emits nothing.
---@param data any up to 64 kB as JSON
function Task:emit(data)
  local attempt, json = running(self), output.encode(data)
  if not attempt:is_replaying() then
    output.emit(attempt, json)
  end
end

--- Renews the lease under `q:work`. The host does that by itself.
function Task:heartbeat()
  local attempt = running(self)
  attempt.keeper.heartbeat(attempt)
end

--- Ends the task in `error`, with no retry. Never returns.
---@param message string also shown to users, as `user_message`
function Task:fail(message)
  local attempt, text = running(self), describe.value(message == nil and "failed" or message)
  local traceback = describe.stack(coroutine.running())
  waits.log_unread(attempt)
  attempt:leave { verdict = "fail", message = text, user_message = text, traceback = traceback }
end

--- Runs the task again later, at no cost in attempts. Never returns.
---@param duration moonq.Duration
---@param given? moonq.SnoozeOptions
function Task:snooze(duration, given)
  running(self):leave(snoozing(duration, given))
end

--- Runs `body` and stores its value. A later attempt gets the stored value.
---@generic T
---@param name string
---@param body fun(idempotency_key: string): T
---@param settings? moonq.StepOptions
---@return T value
---@return string? message with nil, once the step's own attempts are spent
function Task:step(name, body, settings)
  return steps.step(running(self), name, body, settings)
end

--- A step whose writes commit together with its record: exactly once.
---@generic T
---@param name string
---@param body fun(tx: moonq.Queue): T
---@param settings? moonq.StepOptions
---@return T value
---@return string? message with nil, once the step's own attempts are spent
function Task:transaction(name, body, settings)
  return steps.transaction(running(self), name, body, settings)
end

--- True, unless the task passed this point under code that lacked the call.
---@param name string
---@return boolean
function Task:patched(name)
  return steps.patched(running(self), name)
end

--- Waits without a process. The handler then starts again, and replays its steps.
---@param name string
---@param duration moonq.Duration
function Task:sleep(name, duration)
  waits.sleep(running(self), name, duration)
end

--- Takes the oldest signal of this name, and waits without a process if there is none.
---@param name string
---@param timeout? moonq.Duration
---@return any value
---@return "timeout"?
function Task:wait_signal(name, timeout)
  return waits.wait_signal(running(self), name, timeout)
end

--- Waits without a process for whichever happens first. The other signals and tasks are left alone.
---@param name string
---@param wanted moonq.WaitOptions
---@return string? which the signal's name or the task's id; nil at the timeout
---@return any value the signal's, or the task's result, or "timeout"; nil if the task is not done
---@return string? message why not
function Task:wait_any(name, wanted)
  return waits.wait_any(running(self), name, wanted)
end

--- Runs the task again with this payload, no history and fresh attempts. Never returns.
---@param payload? any
function Task:restart(payload)
  restart(running(self), payload)
end

--- Enqueues a child task, once.
---@param name string
---@param type string
---@param payload? any
---@param settings? moonq.EnqueueOptions
---@return string id
function Task:spawn(name, type, payload, settings)
  return children.spawn(running(self), name, type, payload, settings)
end

--- Enqueues children in one statement, once.
---@param name string
---@param tasks moonq.NewTask[]
---@return string[] ids in the same order
function Task:spawn_many(name, tasks)
  return children.spawn_many(running(self), name, tasks)
end

--- Waits for a task without a process.
---@param id string
---@param timeout? moonq.Duration
---@return any result moonq.null if it had none; nil if it is not done
---@return string? message why not, or "timeout"
function Task:await(id, timeout)
  local attempt = running(self)
  local where = position.of_call("await", attempt.handler.run)
  local ids = { value(where, "the id", kinds.id, id) }
  local results, message = children.await(attempt, where, ids, timeout)
  if results then
    return results[1]
  end
  return nil, message
end

--- Waits until every one of the tasks has finished.
---@param ids string[]
---@param timeout? moonq.Duration
---@return any[]? results in order; nil if any is not done
---@return string? message about the first such, or "timeout"
function Task:await_all(ids, timeout)
  local attempt = running(self)
  local where = position.of_call("await_all", attempt.handler.run)
  ids = value(where, "the ids", options.list_of(kinds.id), ids)
  return children.await(attempt, where, ids, timeout)
end

methods.refuse_surplus(Task)

return {
  __name = "moonq.Task",
  __index = function(task, name)
    if name == "db" then
      task.db = queue.new(task._attempt:database())
      return task.db
    elseif name == "meta" then
      task.meta = codec.decode(rawget(task, "_meta") or "{}", "meta")
      return task.meta
    end
    return Task[name]
  end,
}
