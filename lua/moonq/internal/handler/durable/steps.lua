--- The calls that run once and store what came of it: step, transaction and patched.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local history = require "moonq.internal.handler.durable.history"
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.handler.output"
local position = require "moonq.internal.util.position"
local spans = require "moonq.internal.tracing.spans"
local units = require "moonq.internal.util.units"

local steps = {}

local BEGIN = "select moonq._begin_step($1, $2, $3, $4, $5)"
local SAVE = "select moonq._save_step($1, $2, $3, $4, $5, $6, $7)"
local FAIL = "select moonq._fail_step($1, $2, $3, $4, $5, $6, $7, $8) as delay"

local OUT_OF_MEMORY = "not enough memory"

---@class moonq.StepOptions
---@field undo? string a type that undoes the step, if the task fails for good or is cancelled
---@field max_attempts? integer the step's own; once they are spent, it returns nil and a message
---@field backoff? moonq.Duration|fun(attempt: integer): moonq.Duration? between those attempts

local OPTIONS = options.set {
  { name = "undo", kind = options.name },
  { name = "max_attempts", kind = options.integer(1) },
  {
    name = "backoff",
    kind = {
      expects = "a duration, or a function from the attempt to one",
      read = function(value)
        return type(value) == "function" and value or units.seconds(value)
      end,
    },
  },
}

--- One call of `step` or `transaction`.
---@class moonq.StepCall: moonq.StepOptions
---@field kind "step"|"transaction"
---@field name string
---@field body function
---@field history moonq.History
---@field stored? moonq.StoredStep
---@field traceback? string of the error that it raised

---@param where string
---@param given? moonq.StepOptions
---@return table
local function check_options(where, given)
  local checked = OPTIONS:check(where, given)
  if checked.backoff and not checked.max_attempts then
    errors.raise("invalid", "%s: backoff needs max_attempts", where)
  end
  return checked
end

--- Calls `action`. If the step has attempts of its own, an error comes back as nil and a message.
---@param call moonq.StepCall
---@param action function
---@param ... any
---@return any value
---@return any message
local function try(call, action, ...)
  if not call.max_attempts then
    return action(...)
  end
  local ok, value, message = xpcall(action, function(problem)
    call.traceback = describe.stack(coroutine.running())
    return problem
  end, ...)
  call.history.attempt:check_running()
  if ok then
    return value, message
  elseif value == OUT_OF_MEMORY then
    error(value, 0) -- the memory limit is the task's, like its timeout
  end
  return nil, describe.value(value)
end

--- A host can commit a step together with those of other tasks, if all that it takes is a new row.
---@param call moonq.StepCall
---@param json? string
---@return boolean is_saved
local function save_through_host(call, json)
  local attempt = call.history.attempt
  local is_plain = call.kind == "step" and not call.undo and not call.stored
  if not (attempt.keeper.save_step and is_plain) or attempt.outcome then
    return false
  end
  output.flush(attempt)
  return not attempt:database():is_open() and attempt.keeper.save_step(attempt, call.name, json)
end

--- Stores a value, unless it stands for a failure.
---@param call moonq.StepCall
---@param value any
---@param message any
---@return string? json
---@return any message
local function save(call, value, message)
  if not value and message ~= nil then
    return nil, message
  end
  local kind, name, undo = call.kind, call.name, call.undo
  local json = value ~= nil and codec.encode(value, ('%s "%s": value'):format(kind, name)) or nil
  if not save_through_host(call, json) then
    call.history:write(SAVE, name, kind, json, undo, undo and call.history:key(name))
  end
  return json
end

--- Whether a value could never be stored, as opposed to the database being away.
---@param problem any
---@return boolean
local function is_unstorable(problem)
  if not errors.is(problem) then
    return false
  end
  return problem.code == "invalid"
    or problem.code == "sql" and core.error_kind(problem.sqlstate) == "refusal"
end

--- As `save`. A value that can't be stored counts against the step's own attempts, if it has any.
---@param call moonq.StepCall
---@param ... any what its function returned
---@return string? json
---@return any message
local function try_to_save(call, ...)
  if not call.max_attempts then
    return save(call, ...)
  end
  local ok, json, message = pcall(save, call, ...)
  if ok then
    return json, message
  end
  return nil, is_unstorable(json) and json or error(json, 0)
end

--- The undo is recorded first, since a crash can come between a step's effect and its record.
---@param call moonq.StepCall
---@return string? json
---@return any message
local function run_step(call)
  local past, key = call.history, call.history:key(call.name)
  if call.undo and call.undo ~= (call.stored and call.stored.undo) then
    past:write(BEGIN, call.name, call.undo, key)
  end
  local outer = past.inside
  past.inside = call.name
  local _ <close> = setmetatable({}, {
    __close = function()
      past.inside = outer
    end,
  })
  return try_to_save(call, try(call, call.body, key))
end

---@param call moonq.StepCall
---@return string? json
---@return any message
local function run_transaction(call)
  local db = call.history.attempt.task.db
  return try(call, db.transaction, db, function(tx)
    return save(call, call.body(tx))
  end)
end

---@param call moonq.StepCall
---@return number? seconds nil for the default
local function backoff(call)
  local delay = call.backoff
  if type(delay) ~= "function" then
    return delay --[[@as number?]]
  end
  local ok, given = pcall(delay, (call.stored and call.stored.failures or 0) + 1)
  local seconds, attempt = ok and units.seconds(given) or nil, call.history.attempt
  if not seconds and given ~= nil then
    local line = "backoff gave no duration, so the default holds: " .. describe.value(given)
    attempt.keeper.log(attempt, line)
  end
  return seconds
end

--- Returns only if this was the last of the step's own attempts.
---@param call moonq.StepCall
---@param message string
local function fail(call, message)
  local past, kind, name, most = call.history, call.kind, call.name, call.max_attempts
  if not most then
    error(('%s "%s": %s'):format(kind, name, message), 0)
  end
  local delay = past:write(FAIL, name, kind, most, backoff(call), message, call.traceback)[1].delay
  if delay then
    past.attempt:leave { verdict = "snooze", delay = delay }
  end
end

--- The first run gets its value from JSON too, so that it sees just what a replay will.
---@param json? string
---@param message? string
---@return any value
---@return string? message
local function answer(json, message)
  if message then
    return nil, message
  end
  return json and codec.decode(json)
end

---@param kind "step"|"transaction"
---@param run fun(call: moonq.StepCall): string?, any
---@return fun(attempt: moonq.Attempt, name: string, body: function, given?: table): any, string?
local function durable(kind, run)
  return function(attempt, name, body, given)
    options.value(kind, "the name", options.name, name)
    options.value(kind, "the second argument", options.callback, body)
    local call = given ~= nil and check_options(position.of_call(kind, body), given) or {}
    local past = history.of(attempt, kind)
    local stored = past:recall(kind, name)
    if stored and not stored.unfinished then
      return answer(stored.value, stored.error)
    elseif stored and (stored.backoff or 0) > 0 then
      attempt:leave { verdict = "snooze", delay = stored.backoff }
    end
    call.kind, call.name, call.body, call.history, call.stored = kind, name, body, past, stored
    local span <close> = spans.step(attempt, kind, name)
    local json, message = run(call)
    if span then
      span:finish(message ~= nil and "error" or nil, message)
    end
    if message ~= nil then
      message = describe.value(message)
      fail(call, message)
    end
    return answer(json, message)
  end
end

steps.step = durable("step", run_step)
steps.transaction = durable("transaction", run_transaction)

---@param attempt moonq.Attempt
---@param name string
---@return boolean
function steps.patched(attempt, name)
  local where = position.of_call("patched", attempt.handler.run)
  name = options.value(where, "the name", options.name, name) .. " (patch)"
  local past = history.of(attempt, "patched")
  if past.patches[name] == nil then
    local stored = past:meet(name)
    local json = stored and stored.value or tostring(not past:is_behind())
    if not stored then
      past:write(SAVE, name, "patch", json, nil, nil)
    end
    past.patches[name] = json == "true"
  end
  return past.patches[name]
end

return steps
