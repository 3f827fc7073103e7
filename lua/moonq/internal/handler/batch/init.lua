--- One run of a batch handler: an attempt that stands for several tasks.
---
--- A task that is given an outcome of its own leaves the batch through `keeper.settle`. The
--- attempt's outcome is that of all the tasks that are left, and whoever runs it acts on that:
---   done, committed                 they are done
---   snooze                          they run again together, at no cost
---   error, timeout, memory, crash   they run again in two halves, at no cost; one alone fails
local attempt = require "moonq.internal.handler.attempt"
local codec = require "moonq.internal.util.codec"
local connection = require "moonq.internal.db.connection"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local given = require "moonq.internal.handler.batch.given"
local output = require "moonq.internal.handler.output"

local batch = {}

local DONE, AGAIN, RELEASE = { verdict = "done" }, { verdict = "snooze" }, { verdict = "release" }

---@class moonq.BatchAttempt: moonq.Attempt
---@field tasks { [integer]: moonq.BatchTask, is_rerun?: boolean } by place; the handler gets a copy
---@field is_spoilt? boolean a task has failed or snoozed, so the transaction must not commit
local Batch = setmetatable({}, { __index = attempt.Attempt })
Batch.__index = Batch

---@param tasks { [integer]: moonq.BatchTask, is_rerun?: boolean } each with its `_token`
---@param handler moonq.CheckedHandler
---@param keeper moonq.Keeper
---@return moonq.BatchAttempt
function batch.new(tasks, handler, keeper)
  local list = { type = tasks[1].type }
  local self = attempt.new(list --[[@as any]], 0, handler, keeper) --[[@as moonq.BatchAttempt]]
  self.tasks = tasks
  self.unflushed = self.tasks.is_rerun and 0 or nil -- the last run may have left some
  setmetatable(list, given.Batch)
  return setmetatable(self, Batch)
end

--- It is needed ahead only after a crash, for which only a task that runs alone pays.
---@return number?
function Batch:backoff()
  return not self.tasks[2] and self:delay_after(self.tasks[1].attempt) or nil
end

--- Gives a task its own outcome. In a transactional batch, `done` has to wait for the commit.
---@param task moonq.BatchTask
---@param outcome moonq.Outcome
function Batch:settle(task, outcome)
  if outcome.verdict == "done" and self.handler.transactional then
    task._result, task._has_outcome = outcome.result, true
    return
  elseif outcome.verdict == "error" and not outcome.delay then
    outcome.delay = self:delay_after(task.attempt)
  end
  task._has_outcome, task._has_left, self.is_spoilt = true, true, true
  self.keeper.settle(self, task._place, outcome)
end

--- Fills the handler's list. A task whose payload Lua can't hold fails, and stays out of it.
---@param self moonq.BatchAttempt
local function prepare(self)
  local list = self.task
  for place, task in ipairs(self.tasks) do
    task._attempt, task._place, task._has_outcome, task._has_left = self, place, false, false
    local is_readable, payload = pcall(codec.decode, task.payload, "payload")
    if is_readable then
      task.payload, list[#list + 1] = payload, setmetatable(task, given.Task)
    else
      self:settle(task, { verdict = "fail", message = describe.value(payload) })
    end
  end
  self.is_spoilt = false
end

---@param self moonq.BatchAttempt
---@return moonq.BatchTask[]
local function remaining(self)
  local tasks = {}
  for _, task in ipairs(self.tasks) do
    tasks[#tasks + 1] = not task._has_left and task or nil
  end
  return tasks
end

--- `run` has returned nil and a message. Tasks that it had completed in a transaction run again,
--- unless that is all of them: then nothing would have changed, and they would run for ever.
---@param self moonq.BatchAttempt
---@param failure moonq.Outcome
---@return moonq.Outcome
local function fail_the_others(self, failure)
  local tasks, are_all_complete = remaining(self), not self.is_spoilt
  for _, task in ipairs(tasks) do
    are_all_complete = are_all_complete and task._has_outcome
  end
  for _, task in ipairs(tasks) do
    if are_all_complete or not task._has_outcome then
      self:settle(
        task,
        { verdict = "error", message = failure.message, traceback = failure.traceback }
      )
    end
  end
  return AGAIN
end

--- The tasks as the first two arguments of the functions in batches.sql.
---@param tasks moonq.BatchTask[]
---@return string ids
---@return string tokens
local function as_arrays(tasks)
  local ids, tokens = {}, {}
  for i, task in ipairs(tasks) do
    ids[i], tokens[i] = task.id, task._token
  end
  return "{" .. table.concat(ids, ",") .. "}", "{" .. table.concat(tokens, ",") .. "}"
end

--- The places of the tasks that have been cancelled, or have gone to another worker.
---@param db moonq.Connection
---@param tasks moonq.BatchTask[]
---@return integer[]
function batch.not_held(db, tasks)
  local sql = "select array(select moonq._not_held($1, $2)) as places"
  return db:select(sql, as_arrays(tasks))[1].places
end

---@param tasks moonq.BatchTask[]
---@param field "_result"|"_user_message"
---@return any[]? # nil if no task has one
local function column(tasks, field)
  local values, has_any = {}, false
  for i, task in ipairs(tasks) do
    local value = rawget(task, field)
    values[i], has_any = value or codec.null, has_any or value ~= nil
  end
  return has_any and values or nil
end

--- Rolls back whatever is open. The next statement begins another transaction.
---@param self moonq.BatchAttempt
local function end_session(self)
  if self.session then
    self.session:finish()
  end
  self.session = nil
end

---@param self moonq.BatchAttempt
---@return boolean dropped any
local function drop_those_not_held(self)
  end_session(self)
  local tasks = remaining(self)
  local places = batch.not_held(self:database():borrow(), tasks)
  end_session(self)
  for _, place in ipairs(places) do
    self:settle(tasks[place], RELEASE)
  end
  return places[1] ~= nil
end

---@param self moonq.BatchAttempt
---@return moonq.Outcome
local function commit(self)
  output.flush(self)
  local tasks = remaining(self)
  local ids, tokens = as_arrays(tasks)
  local statement = connection.statement(
    "select moonq._commit_batch($1, $2, $3, $4) as freed",
    ids,
    tokens,
    column(tasks, "_result"),
    column(tasks, "_user_message")
  )
  ---@type boolean, any
  local ok, freed = pcall(self.session.commit, self.session, statement)
  if ok then
    return { verdict = "committed", freed = freed }
  end
  return errors.is(freed) and freed.code == "fenced" and drop_those_not_held(self) and AGAIN
    or error(freed, 0)
end

--- With nothing to commit, the results that were kept for the commit go the ordinary way.
---@param self moonq.BatchAttempt
---@return moonq.Outcome
local function complete(self)
  for place, task in ipairs(self.handler.transactional and self.tasks or {}) do
    if rawget(task, "_result") then
      self.keeper.settle(self, place, { verdict = "done", result = task._result })
    end
  end
  return DONE
end

---@return moonq.Outcome
function Batch:perform()
  prepare(self)
  if not self.task[1] then
    return DONE
  elseif self.tasks.is_rerun and self.handler.transactional and drop_those_not_held(self) then
    return AGAIN -- the last run may have committed, and crashed or lost the reply afterwards
  end
  local _, failure = self:call()
  if self.outcome then
    return self.outcome
  elseif failure then
    return fail_the_others(self, failure)
  elseif not self:has_transaction() then
    return complete(self)
  end
  return self.is_spoilt and AGAIN or commit(self)
end

return batch
