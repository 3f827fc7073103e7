--- The options of a handler that are stored in the database, where they hold for every worker.
local codec = require "moonq.internal.util.codec"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local retention = require "moonq.internal.util.retention"
local schedule = require "moonq.internal.producer.schedule"

local declarations = {}

---@class moonq.Cron: moonq.ScheduleOptions
---@field [1]? string a cron expression

---@class moonq.Declared
---@field on_error? string a type to enqueue when a task ends in `error`
---@field on_cancel? string a type to enqueue when a task is cancelled
---@field failure_message? string the `user_message` of an `error` that didn't come from `fail`
---@field fair? boolean its tenants share the workers
---@field cron? string|moonq.Cron
---@field limits? { concurrency?: integer, rate?: string, per_key?: boolean }[]
---@field topics? string[]
---@field retention? moonq.Retention how long its finished tasks are kept

local CRON = options.set {
  { name = "expression", kind = schedule.EXPRESSION },
  { name = "payload", kind = options.any },
  table.unpack(schedule.OPTIONS),
}

local LIMIT = options.set {
  { name = "concurrency", kind = options.integer(0) },
  { name = "rate", kind = options.name },
  { name = "per_key", kind = options.boolean },
}

---@type moonq.Kind
local cron = {
  expects = 'an expression like "0 9 * * mon-fri", or a table with one or with `every`',
  read = function(value, where)
    if type(value) ~= "string" and type(value) ~= "table" then
      return nil
    end
    local named = {}
    for name, setting in pairs(type(value) == "table" and value or { value }) do
      named[name == 1 and "expression" or name] = setting
    end
    local checked = CRON:check(where .. ": cron", named)
    schedule.check_timing(where .. ": cron", checked.expression, checked)
    return checked
  end,
}

---@type moonq.Kind
local limit = {
  expects = 'like { concurrency = 20 } or { rate = "100/m", per_key = true }',
  read = function(value, where)
    local checked = type(value) == "table" and LIMIT:check(where .. ": limits", value)
    return checked and (checked.concurrency or checked.rate) and checked or nil
  end,
}

declarations.OPTIONS = {
  { name = "on_error", kind = options.name },
  { name = "on_cancel", kind = options.name },
  { name = "failure_message", kind = options.text(1024) },
  { name = "fair", kind = options.boolean },
  { name = "cron", kind = cron },
  { name = "limits", kind = options.list_of(limit) },
  { name = "topics", kind = options.list_of(options.name) },
  { name = "retention", kind = retention.option },
}

local FOLLOW_UPS = { "on_error", "on_cancel" }

--- Whether `from` is `goal`, or leads to it through follow-ups.
---@param by_type table<string, moonq.CheckedHandler>
---@param from? string
---@param goal string
---@param seen table<string, true>
---@return boolean
local function leads_to(by_type, from, goal, seen)
  if not from or from == goal or seen[from] or not by_type[from] then
    return from == goal
  end
  seen[from] = true
  for _, option in ipairs(FOLLOW_UPS) do
    if leads_to(by_type, by_type[from][option], goal, seen) then
      return true
    end
  end
  return false
end

--- Follow-ups that led back to their own type could enqueue tasks for ever.
---@param by_type table<string, moonq.CheckedHandler>
---@param name string
local function refuse_cycle(by_type, name)
  local handler = by_type[name]
  for _, option in ipairs(FOLLOW_UPS) do
    if leads_to(by_type, handler[option], name, {}) then
      errors.raise("invalid", '%s: %s leads back to "%s"', handler.source, option, name)
    end
  end
end

--- The argument of moonq._declare.
---@param by_type table<string, moonq.CheckedHandler>
---@return string json
function declarations.encode(by_type)
  local list = codec.array()
  for name, handler in pairs(by_type) do
    refuse_cycle(by_type, name)
    list[#list + 1] = {
      type = name,
      source = handler.source,
      on_error = handler.on_error,
      on_cancel = handler.on_cancel,
      on_failure = handler.on_failure,
      failure_message = handler.failure_message,
      fair = handler.fair,
      retention = handler.retention,
      batch_size = handler.batch and handler.batch.size,
      topics = codec.array(handler.topics),
      limits = codec.array(handler.limits),
      cron = codec.encode(handler.cron or {}, handler.source .. ": cron") and handler.cron,
    }
  end
  return codec.encode(list)
end

return declarations
