--- What a handler is, and what it declares to the database.
local codec = require "moonq.internal.codec"
local errors = require "moonq.internal.errors"
local kinds = require "moonq.internal.kinds"
local options = require "moonq.internal.options"

local handlers = {}

---@alias moonq.Run fun(task: moonq.Task): any, string?

---@class moonq.Handler
---@field run moonq.Run its return value is the task's result
---@field timeout? moonq.Duration "5m" by default
---@field memory? integer|string "256MB" by default
---@field max_attempts? integer 20 by default
---@field backoff? moonq.Duration|fun(attempt: integer): moonq.Duration?
---@field transactional? boolean task.db is one transaction, which commits with `done`
---@field cooperative? boolean shares a process with other tasks of its type
---@field on_error? string a type to enqueue when a task ends in `error`
---@field cron? string|{ [1]: string, timezone?: string, payload?: any, queue?: string }
---@field limits? { concurrency?: integer, rate?: string, per_key?: boolean }[]
---@field topics? string[]

local CRON = options.set {
  { name = "expression", kind = options.text(1024), required = true },
  { name = "timezone", kind = options.name },
  { name = "payload", kind = options.any },
  { name = "queue", kind = options.name },
}

local LIMIT = options.set {
  { name = "concurrency", kind = options.integer(0) },
  { name = "rate", kind = options.name },
  { name = "per_key", kind = options.boolean },
}

---@type moonq.Kind
local cron = {
  expects = 'an expression like "0 9 * * mon-fri", or a table that begins with one',
  read = function(value, where)
    if type(value) ~= "string" and type(value) ~= "table" then
      return nil
    end
    local named = {}
    for name, setting in pairs(type(value) == "table" and value or { value }) do
      named[name == 1 and "expression" or name] = setting
    end
    return CRON:check(where .. ": cron", named)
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

---@type moonq.Kind
local backoff = {
  expects = "a duration, or a function from the attempt to one",
  read = function(value, where)
    return type(value) == "function" and value or options.duration.read(value, where)
  end,
}

local HANDLER = options.set {
  { name = "run", kind = options.callback, required = true },
  { name = "timeout", kind = kinds.period, default = "5m" },
  { name = "memory", kind = options.size, default = "256MB" },
  { name = "max_attempts", kind = options.integer(1), default = 20 },
  { name = "backoff", kind = backoff },
  { name = "transactional", kind = options.boolean },
  { name = "cooperative", kind = options.boolean },
  { name = "on_error", kind = options.name },
  { name = "cron", kind = cron },
  { name = "limits", kind = options.list_of(limit) },
  { name = "topics", kind = options.list_of(options.name) },
}

---@class moonq.CheckedHandler: moonq.Handler
---@field source string where it comes from, for errors
---@field timeout number
---@field memory integer
---@field max_attempts integer

---@param source string
---@param value any a function, or a table with `run`
---@return moonq.CheckedHandler
function handlers.check(source, value)
  if type(value) ~= "function" and type(value) ~= "table" then
    local problem = "%s: a handler must return a function, or a table with `run`, not %s"
    errors.raise("invalid", problem, source, value == nil and "nothing" or "a " .. type(value))
  end
  local handler = HANDLER:check(source, type(value) == "table" and value or { run = value })
  handler.source = source
  return handler
end

--- A failure that led back to its own type would enqueue tasks for ever.
---@param by_type table<string, moonq.CheckedHandler>
---@param first string
local function refuse_cycle(by_type, first)
  local seen, next_type = {}, by_type[first].on_error
  while next_type and by_type[next_type] and not seen[next_type] do
    if next_type == first then
      errors.raise("invalid", '%s: on_error leads back to "%s"', by_type[first].source, first)
    end
    seen[next_type], next_type = true, by_type[next_type].on_error
  end
end

--- The argument of moonq._declare.
---@param by_type table<string, moonq.CheckedHandler>
---@return string json
function handlers.declarations(by_type)
  local list = codec.array()
  for name, handler in pairs(by_type) do
    refuse_cycle(by_type, name)
    list[#list + 1] = {
      type = name,
      source = handler.source,
      on_error = handler.on_error,
      topics = codec.array(handler.topics),
      limits = codec.array(handler.limits),
      cron = codec.encode(handler.cron or {}, handler.source .. ": cron") and handler.cron,
    }
  end
  return codec.encode(list)
end

return handlers
