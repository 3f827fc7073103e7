--- One run of a handler, in a coroutine, from its claim to its outcome. The host's runners,
--- `q:work` and moonq.testing all run handlers through here.
local codec = require "moonq.internal.util.codec"
local connection = require "moonq.internal.db.connection"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local history = require "moonq.internal.handler.durable.history"
local loop = require "moonq.internal.async.loop"
local new_session = require("moonq.internal.db.session").new
local output = require "moonq.internal.handler.output"
local processor = require "moonq.internal.handler.processor"
local Task = require "moonq.internal.handler.task"
local units = require "moonq.internal.util.units"
local waits = require "moonq.internal.handler.durable.waits"

local attempt = {}

--- The verdicts are those of moonq._settle, and "done", and "committed" for one that is written.
---@class moonq.Outcome
---@field verdict string
---@field result? string JSON
---@field delay? number
---@field hold? string what a snooze holds
---@field message? string
---@field traceback? string
---@field user_message? string
---@field freed? boolean
---@field batch_limit? integer for a task of a batch that goes back to the queue

--- What whoever runs an attempt does for it. A `place` picks one task of a batch.
---@class moonq.Keeper
---@field pool moonq.Pool
---@field log fun(attempt: moonq.Attempt, line: string, place?: integer)
---@field progress fun(attempt: moonq.Attempt, fraction?: number, message?: string, place?: integer)
---@field emit fun(attempt: moonq.Attempt, json: string, place?: integer)
---@field flush fun(attempt: moonq.Attempt) waits until what it has emitted is stored
---@field settle? fun(attempt: moonq.Attempt, place: integer, outcome: moonq.Outcome)
---@field save_step? fun(attempt: moonq.Attempt, name: string, json?: string): boolean if it did
---@field heartbeat fun(attempt: moonq.Attempt)
---@field begin_span? fun(attempt: moonq.Attempt, id: integer, start: string) see moonq.Span
---@field end_span? fun(attempt: moonq.Attempt, id: integer, ...: string?)
---@field ends_sessions? boolean it calls `session:finish` itself, once the attempt has an outcome
---@field on_error? fun() called before anything is allocated to describe an error
---@field memory_taken? fun(): integer by Lua; given only by a host, which also enforces `timeout`
---@field host? moonq.ProgramHost what a host does for programs
---@field is_shared? boolean other attempts run in this process at the same time

---@class moonq.Attempt: moonq.Fiber
---@field id string
---@field token integer
---@field task moonq.Task
---@field handler moonq.CheckedHandler
---@field keeper moonq.Keeper
---@field session? moonq.Session
---@field step_span? moonq.Span that of the step which is running, if it is traced
---@field outcome? moonq.Outcome once set, it stands
---@field user_message? string the latest
---@field unflushed? integer the size of the output that it does not know to be stored
---@field json? string the payload as it was stored, for a `command`
---@field printed? { exact: string, rounded: string } a `command`'s result, and Lua's JSON of it
---@field history? moonq.History
local Attempt = {}
Attempt.__index = Attempt
attempt.Attempt = Attempt

local DONE = { verdict = "done" }
local COMMIT = "select moonq._commit($1, $2, $3, $4) as freed"

--- The attempt whose handler has the processor.
---@return moonq.Attempt?
function attempt.current()
  return processor.attempt
end

---@return moonq.Session
function Attempt:database()
  if not self.session then
    self.session = new_session(self.keeper.pool, self.handler.transactional)
    self.session.attempt, self.session.meta = self, rawget(self.task, "_meta")
  end
  self.session.ended = self.session.ended or self.outcome ~= nil
  return self.session
end

--- Raises if the attempt has ended, which a handler may have tried to undo with `pcall`.
function Attempt:check_running()
  if self.outcome then
    errors.raise("invalid", "this attempt has ended (%s)", self.outcome.verdict)
  end
end

--- Whether the handler is going over code that an earlier attempt has been through. Whatever shows
--- outside the handler, such as a log line or progress, asks this and stays silent meanwhile.
---
--- A step's function that runs is never a replay, even if new code has put it among stored steps.
---@return boolean
function Attempt:is_replaying()
  local past = self.history or rawget(self.task, "_has_steps") and history.if_allowed(self)
  return past ~= nil and not past.is_live and past:is_behind()
end

--- Ends the attempt from inside its handler, and never returns. Where it can't yield, it raises.
---@param outcome moonq.Outcome
function Attempt:leave(outcome)
  self.outcome = self.outcome or outcome
  self:database()
  if coroutine.running() == self.thread and coroutine.isyieldable() then
    coroutine.yield()
  end
  self:check_running()
end

--- The same, for a failure that is not the handler's own doing: it records where the handler was.
---@param outcome moonq.Outcome
function Attempt:abort(outcome)
  outcome.traceback = describe.stack(coroutine.running())
  self:leave(outcome)
end

--- Calls the handler, inside the `around` of _moonq.lua if there is one.
---@return any value
---@return moonq.Outcome? failure if it returned nil and a message
function Attempt:call()
  local task, run, around = self.task, self.handler.run, self.handler.around
  local value, message
  if around then
    value, message = around(task, function()
      return run(task)
    end)
  else
    value, message = run(task)
  end
  if value or message == nil then
    return value
  end
  local source = debug.getinfo(run, "S")
  local where = "stack traceback:\n\t%s:%d: in the handler, which returned nil and a message"
  local place = where:format(source.short_src, source.linedefined)
  local traceback = not self.handler.command and describe.value(place) or nil
  return nil, { verdict = "error", message = describe.value(message), traceback = traceback }
end

--- Whether the handler has left something to commit. Only a transactional one may.
---@return boolean
function Attempt:has_transaction()
  local is_open = self.session ~= nil and self.session:is_open()
  if is_open and not self.handler.transactional then
    errors.raise("invalid", "the handler left a transaction open, so it was rolled back")
  end
  return is_open
end

--- What runs in the coroutine.
---@return moonq.Outcome
function Attempt:perform()
  local task = self.task
  local decode = self.handler.command and codec.decode_rounded or codec.decode
  local is_readable, payload = pcall(decode, task.payload, "payload")
  if not is_readable then
    return { verdict = "fail", message = describe.value(payload) }
  elseif self.handler.command then
    self.json = task.payload
  end
  task.payload = payload
  local value, failure = self:call()
  if self.outcome or failure then
    return self.outcome or failure --[[@as moonq.Outcome]]
  end
  local result = value ~= nil and codec.encode(value, "result") or nil
  result = self.printed and self.printed.rounded == result and self.printed.exact or result
  if self.session and self:has_transaction() then
    output.flush(self)
    local statement = connection.statement(COMMIT, self.id, self.token, result, self.user_message)
    return { verdict = "committed", freed = self.session:commit(statement) }
  end
  if self.history then
    waits.log_unread(self)
  end
  return result and { verdict = "done", result = result } or DONE
end

-- Making a coroutine costs more than an empty task does, so those whose handler returned are kept.
local RETURNED, MOST_SPARE = {}, 1000
local spare = {} ---@type thread[]

---@param self moonq.Attempt?
local function serve(self)
  while true do
    local outcome = (self --[[@as moonq.Attempt]]):perform()
    self = nil -- luacheck: ignore 311 (a spare thread must not keep its last payload alive)
    self = coroutine.yield(RETURNED, outcome)
  end
end

---@param task moonq.Task as claimed, with its payload in JSON
---@param token integer
---@param handler moonq.CheckedHandler
---@param keeper moonq.Keeper
---@return moonq.Attempt
function attempt.new(task, token, handler, keeper)
  local self = { id = task.id, token = token, task = task, handler = handler, keeper = keeper }
  self.thread, task._attempt = table.remove(spare) or coroutine.create(serve), self
  setmetatable(task, Task)
  return setmetatable(self, Attempt)
end

--- The handler's own delay before a retry.
---@param number integer of the attempt that fails
---@return number?
function Attempt:delay_after(number)
  local backoff = self.handler.backoff
  if type(backoff) ~= "function" then
    return backoff --[[@as number?]]
  end
  local ok, delay = pcall(backoff, number)
  local seconds = ok and units.seconds(delay) or nil
  if not seconds and delay ~= nil then
    self.keeper.log(
      self,
      "backoff gave no duration, so the default holds: " .. describe.value(delay)
    )
  end
  return seconds
end

--- The delay if this attempt fails. It is worked out first, so that it holds after a crash.
---@return number?
function Attempt:backoff()
  return self:delay_after(self.task.attempt)
end

--- Ends the attempt from outside: closes its to-be-closed variables, and gives up its connection.
---@param outcome moonq.Outcome unless it has one
---@param has_returned? boolean the handler has, so its thread can serve again
---@return moonq.Outcome
function Attempt:finish(outcome, has_returned)
  self.outcome = self.outcome or outcome
  if self.session then
    self.session.ended = true
  end
  if not has_returned then
    coroutine.close(self.thread)
  end
  if self.session and not self.keeper.ends_sessions then
    self.session:finish()
  end
  if has_returned and #spare < MOST_SPARE then
    spare[#spare + 1] = self.thread
  end
  return self.outcome
end

--- Runs the handler until it ends, or waits as a fiber.
---@return moonq.Outcome? outcome nil while it waits
function Attempt:step()
  local thread, outer = self.thread, processor.attempt
  processor.attempt = self
  local ok, value, outcome = coroutine.resume(thread, self)
  processor.attempt = outer
  if ok and value == RETURNED then
    return self:finish(outcome, true)
  elseif ok and value == loop.WAITING then
    return nil
  elseif self.keeper.on_error then
    self.keeper.on_error()
  end
  local message =
    describe.value(ok and "the handler yielded outside a coroutine of its own" or value)
  return self:finish { verdict = "error", message = message, traceback = describe.stack(thread) }
end

return attempt
