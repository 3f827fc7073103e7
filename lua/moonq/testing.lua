--- Tests handlers against a real PostgreSQL, in this process and without waiting. Everything here
--- acts on the scratch database that `database` made last, and on no other.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local records = require "moonq.internal.producer.records"
local sandbox = require "moonq.internal.testing.sandbox"
local stub_http = require "moonq.internal.testing.stub"
local traced = require "moonq.internal.tracing.embedded"

local testing = {}

local DEFAULT_HANDLERS, MOST_ATTEMPTS, MOST_SHOWN = "handlers", 10000, 10

local DATABASE = options.set {
  { name = "handlers", kind = options.any },
  { name = "server", kind = options.text(4096) },
}

local latest ---@type moonq.Sandbox?

---@param where string
---@return moonq.Sandbox
local function current(where)
  return latest or errors.raise("invalid", "%s: call testing.database() first", where)
end

--- For whatever commits on its own.
---@param where string
---@return moonq.Sandbox
local function idle(where)
  local box = current(where)
  if box.db.in_transaction then
    errors.raise("invalid", "%s: not inside a transaction, whose tasks no worker could see", where)
  end
  return box
end

--- Makes an empty database with moonq's schema, in place of the last one.
---@param settings? { handlers?: moonq.Handlers, server?: string } ./handlers; a private server
---@return moonq.Queue q
---@return string conninfo for the code under test to connect with
function testing.database(settings)
  settings = DATABASE:check("database", settings)
  if latest then
    latest:close()
    latest = nil
  end
  latest = sandbox.new(settings.server)
  if settings.handlers or core.stat(DEFAULT_HANDLERS) then
    latest:load(settings.handlers or DEFAULT_HANDLERS)
  end
  return latest.q, latest.db.conninfo
end

--- Enqueues a task and makes its first attempt, after any of its type that are ahead of it.
---@param type string
---@param payload? any
---@param settings? moonq.EnqueueOptions
---@return moonq.Record task as that attempt left it
function testing.run(type, payload, settings)
  local box = idle("run")
  local _ <close> = traced.FLUSH
  local handler = box.by_type[options.value("run", "the type", options.name, type)]
  if not handler then
    errors.raise("invalid", 'run: no handler for "%s" was given to testing.database', type)
  end
  local id = box.q:enqueue(type, payload, settings)
  for _ = 1, MOST_ATTEMPTS do
    local claims = box:attempt { [type] = handler }
    for _, claim in ipairs(claims) do
      if claim.task.id == id then
        return assert(records.get(box.db, id))
      end
    end
    if not claims[1] then
      break
    end
  end
  local remedy = "to test a delay, key, limit or dependency, use q:enqueue and testing.drain"
  return errors.raise("invalid", "run: the task can't start now; %s", remedy)
end

--- Makes attempts, one at a time, until no task is due.
---@param handlers? moonq.Handlers to use from now on
---@return integer attempts
function testing.drain(handlers)
  local box = idle("drain")
  local _ <close> = traced.FLUSH
  if handlers ~= nil or not next(box.by_type) then
    box:load(handlers or DEFAULT_HANDLERS)
  end
  local attempts = 0
  for _ = 0, MOST_ATTEMPTS do
    local count = #box:attempt(box.by_type)
    if count == 0 then
      return attempts
    end
    attempts = attempts + count
  end
  local problem =
    "drain: tasks are still due after %d attempts; does one snooze or enqueue for ever?"
  return errors.raise("invalid", problem, MOST_ATTEMPTS)
end

--- Lets time pass for the queue. No handler runs until `drain`.
---@param duration moonq.Duration
function testing.advance(duration)
  idle("advance"):advance(options.value("advance", "the duration", options.duration, duration))
end

--- The tasks that have been enqueued, whatever their status by now.
---@param type? string any by default
---@param payload? any what the payload must contain; it may have more
---@return moonq.Record[] tasks oldest first
function testing.enqueued(type, payload)
  type = type ~= nil and options.value("enqueued", "the type", options.name, type) or nil
  local part = payload ~= nil and codec.encode(payload, "enqueued: payload") or nil
  return records.matching(current("enqueued").db, type, part)
end

--- Fails at the line that called the assertion.
---@param expected string
---@param type? string
---@param payload? any
---@param found moonq.Record[]
local function complain(expected, type, payload, found)
  local wanted = (type and (' of type "%s"'):format(type) or "")
    .. (payload ~= nil and " with " .. codec.compact(payload) or "")
  local lines = { ("expected %s%s, but the queue has:"):format(expected, wanted) }
  for i = 1, math.min(#found, MOST_SHOWN) do
    lines[i + 1] = found[i].type .. " " .. core.clean_text(codec.compact(found[i].payload), 200)
  end
  lines[#lines + 1] = #found == 0 and "nothing" or #found > MOST_SHOWN and "..." or nil
  error(table.concat(lines, "\n  "), 3)
end

--- Raises unless exactly one such task has been enqueued.
---@param type string
---@param payload? any what the payload must contain
---@return moonq.Record task
function testing.assert_enqueued(type, payload)
  local found = testing.enqueued(type, payload)
  if #found ~= 1 then
    complain("one task", type, payload, found[1] and found or testing.enqueued())
  end
  return found[1]
end

--- Raises if any such task has been enqueued.
---@param type? string
---@param payload? any what the payload must contain
function testing.assert_not_enqueued(type, payload)
  local found = testing.enqueued(type, payload)
  if found[1] then
    complain("no task", type, payload, found)
  end
end

--- Answers every request of moonq.http, until the stub is restored or another replaces it.
---@param answer? moonq.StubAnswer an empty 200 by default
---@return moonq.HttpStub
function testing.stub_http(answer)
  return stub_http(answer)
end

return testing
