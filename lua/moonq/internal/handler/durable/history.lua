--- What earlier attempts of a task have stored, and how far this attempt has come in it.
---
--- An attempt's first durable call reads the names of all the steps. The steps themselves are read
--- a page at a time and let go of when they are met, so a replay never holds all of their values.
local connection = require "moonq.internal.db.connection"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local output = require "moonq.internal.handler.output"
local position = require "moonq.internal.util.position"

local history = {}

local ENDLESS_WAIT = "MQ003"

local OUTLINE = "select * from moonq._outline_history($1)"
local READ = "select * from moonq._read_steps($1, $2)"
local REVISE = "select moonq._revise_history($1, $2) as may_run"

local SMALLEST_PAGE, LARGEST_PAGE = 10, 1000

local MET = true

---@class moonq.StoredStep
---@field name string
---@field kind string
---@field value? string JSON
---@field error? string
---@field undo? string
---@field which? string the signal or the task that answered a `wait_any`
---@field unfinished? true
---@field timed_out? true
---@field failures? integer
---@field backoff? number the seconds until its next attempt

--- What an awaited task ended with.
---@class moonq.Awaited
---@field value? string JSON
---@field error? string

---@class moonq.History
---@field attempt moonq.Attempt
---@field names string[] of the stored steps, in the order of their last writes
---@field places table<string, integer|true> each one's place among `names`; MET once it is met
---@field page table<string, moonq.StoredStep> those that have been read and not met
---@field used integer how many of that page have been met
---@field reached integer the latest place that this attempt is known to have passed
---@field last_unmet integer no step beyond this place is still to be met
---@field is_live? boolean it has done something new since it last met a stored step
---@field generation integer how often steps have been forgotten, by a retry or a restart
---@field counts table<string, integer> for calls that are numbered rather than named
---@field results table<string, moonq.Awaited?> of the awaited tasks that were done
---@field patches table<string, boolean> what `patched` has answered
---@field loaded_at number
---@field has_spawned? boolean since its last await that was not a replay
---@field takes_signals? boolean the handler has come to a wait for one
---@field inside? string the step whose function is running
local History = {}
History.__index = History

--- Runs a fenced statement, whose first parameters are the task and the attempt's token.
---@param sql string
---@param ... any the others
---@return table[] rows
function History:write(sql, ...)
  local attempt = self.attempt
  output.flush(attempt)
  local db <close> = attempt:database():borrow()
  return db:select(sql, attempt.id, attempt.token, ...)
end

--- The same for a wait, which the database refuses if it can never end.
---@param where string the call's file, line and name
---@param sql string
---@param ... any
---@return table[] rows
function History:write_wait(where, sql, ...)
  local ok, reply = pcall(self.write, self, sql, ...)
  if ok then
    return reply
  end
  local problem = reply --[[@as moonq.Error]]
  if errors.is(problem) and problem.sqlstate == ENDLESS_WAIT then
    errors.raise("invalid", "%s: %s", where, problem.message)
  end
  error(problem, 0)
end

---@param self moonq.History
---@param steps moonq.StoredStep[]
local function turn_page(self, steps)
  self.page, self.used = {}, 0
  for _, step in ipairs(steps) do
    self.page[step.name] = step
  end
end

--- Reads the outline and the first page, in one round trip.
---@param self moonq.History
---@return boolean may_change whether it holds an undone step, or an awaited task's failure
local function read_outline(self)
  local db <close>, id = self.attempt:database():borrow(), self.attempt.id
  db:run(connection.statement(OUTLINE, id), connection.statement(READ, id, nil))
  local outline = db:rows(1)[1]
  self.names, self.generation, self.last_unmet = outline.names, outline.generation, #outline.names
  self.places = {}
  for place, name in ipairs(self.names) do
    self.places[name] = place
  end
  turn_page(self, (db:rows(2)))
  return outline.may_change
end

--- Reads the page that begins with `names[first]`. Its size follows how much of the last page was
--- used, so a handler that meets its steps in another order doesn't read a full page for each.
---@param self moonq.History
---@param names string[] in the order in which they are likely to be met
---@param first integer
local function read_page(self, names, first)
  local size = math.max(SMALLEST_PAGE, math.min(2 * self.used, LARGEST_PAGE))
  local wanted = table.move(names, first, math.min(first + size - 1, #names), 1, {})
  local db <close> = self.attempt:database():borrow()
  self.page = {} -- so that two pages are never held at once
  turn_page(self, db:select(READ, self.attempt.id, wanted))
  if not self.page[names[first]] then
    errors.raise("fenced", "this attempt no longer holds task %s", self.attempt.id)
  end
end

---@param attempt moonq.Attempt
---@return moonq.History
local function load(attempt)
  local self = { attempt = attempt, counts = {}, results = {}, patches = {}, reached = 0 }
  self.loaded_at = core.now()
  if read_outline(setmetatable(self, History)) then
    if not self:write(REVISE)[1].may_run then
      attempt:leave { verdict = "await" }
    end
    read_outline(self)
  end
  return self
end

--- Begins a durable call. None is allowed in a transaction, which could roll its record back.
---@param attempt moonq.Attempt
---@param where string
---@return moonq.History
function history.of(attempt, where)
  if attempt.handler.transactional then
    errors.raise("invalid", "%s: not in a transactional handler, which is one transaction", where)
  elseif attempt:database():is_open() then
    errors.raise("invalid", "%s: not inside a transaction", where)
  end
  attempt.history = attempt.history or load(attempt)
  return attempt.history
end

--- The same, ahead of the first durable call. Nil where such a call would be refused.
---@param attempt moonq.Attempt
---@return moonq.History?
function history.if_allowed(attempt)
  if not attempt.handler.transactional and not attempt:database():is_open() then
    return history.of(attempt, "replay")
  end
end

--- Notes that the attempt has come to this step, and returns it if it was stored before.
---@param name string
---@param upcoming? string[] the names that the caller meets in a row, if it knows them
---@param index? integer of this name among those
---@return moonq.StoredStep?
function History:meet(name, upcoming, index)
  local place = self.places[name]
  if not place or place == MET then
    self.places[name] = MET
    return nil
  elseif not self.page[name] then
    read_page(self, upcoming or self.names, index or place --[[@as integer]])
  end
  local step = self.page[name]
  self.places[name], self.page[name], self.used, self.is_live = MET, nil, self.used + 1, false
  -- Awaits and patches can be stored late, by code that is newer than the steps that follow them.
  if step.kind ~= "await" and step.kind ~= "patch" then
    self.reached = math.max(self.reached, place --[[@as integer]])
  end
  return step
end

--- As `meet`, for a call that has this name to itself.
---@param kind string
---@param name string
---@return moonq.StoredStep?
function History:recall(kind, name)
  if self.places[name] == MET then
    local where = position.of_call(kind, self.attempt.handler.run)
    errors.raise("invalid", '%s: the name "%s" is used twice in one attempt', where, name)
  end
  local step = self:meet(name)
  if step and step.kind ~= kind then
    local where = position.of_call(kind, self.attempt.handler.run)
    errors.raise("invalid", '%s: "%s" was a %s in an earlier attempt', where, name, step.kind)
  end
  self.is_live = not step or step.unfinished
  return step
end

--- Whether a step of this name is stored, and has yet to be met.
---@param name string
---@return boolean
function History:has(name)
  return math.type(self.places[name]) == "integer"
end

--- Numbers the calls of one sort, from 1.
---@param sort string
---@return integer
function History:count(sort)
  local count = (self.counts[sort] or 0) + 1
  self.counts[sort] = count
  return count
end

--- Whether an earlier attempt got further than this one has so far. A step that this one has passed
--- without meeting, as when the code no longer has it, is older than `reached` and doesn't count.
---@return boolean
function History:is_behind()
  while self.last_unmet > self.reached and self.places[self.names[self.last_unmet]] == MET do
    self.last_unmet = self.last_unmet - 1
  end
  return self.last_unmet > self.reached
end

--- A step's idempotency key. The generation goes before the colon, where no name can imitate it.
---@param name string
---@return string
function History:key(name)
  return self.attempt.id .. (self.generation > 0 and "." .. self.generation or "") .. ":" .. name
end

return history
