--- The methods that change tasks.
local actions = require "moonq.internal.operating.actions"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local source = require "moonq.internal.queue.source"

local value = options.value

---@class moonq.Queue
local Queue = {}
local group = { methods = Queue }

local RETRY = options.set { { name = "children", kind = options.boolean } }
local DELETE = options.set { { name = "force", kind = options.boolean, default = false } }
local RETRY_WITH_CHILDREN = "select moonq.retry($1, children => true) as retried"

--- Cancels an unfinished task, and its unfinished descendants other than undos.
---@param id string
---@return boolean cancelled
function Queue:cancel(id)
  id = value("cancel", "the id", kinds.id, id)
  return #source.select_row(self, "select moonq._cancel($1) as ids", { id }).ids > 0
end

--- Gives a failed or cancelled task a fresh set of attempts.
---@param id string
---@param settings? { children?: boolean } also the descendants that failed or were cancelled
---@return boolean retried
function Queue:retry(id, settings)
  id = value("retry", "the id", kinds.id, id)
  if RETRY:check("retry", settings).children then
    return source.select_rows(self, RETRY_WITH_CHILDREN, id)[1].retried
  end
  return #source.select_row(self, "select moonq._retry($1) as ids", { id }).ids > 0
end

--- Enqueues a copy of a finished task.
---@param id string
---@return string? copy its id; nil if the task has not finished, or there is none
function Queue:rerun(id)
  id = value("rerun", "the id", kinds.id, id)
  return source.select_rows(self, "select moonq.rerun($1) as id", id)[1].id
end

--- Moves a task that is neither running nor finished. What is left out stays as it is.
---@param id string
---@param to moonq.Move
---@return boolean moved
function Queue:reschedule(id, to)
  id, to = value("reschedule", "the id", kinds.id, id), actions.MOVE:check("reschedule", to)
  local sql = "select moonq.reschedule($1, $2, $3, $4) as moved"
  return source.select_rows(self, sql, id, to.queue, to.priority, to.run_at)[1].moved
end

--- Erases a task, with its descendants, follow-ups and keys. It raises if an undo would be lost.
---@param id string
---@param settings? { force?: boolean } erase it all the same
---@return boolean deleted
function Queue:delete(id, settings)
  id = value("delete", "the id", kinds.id, id)
  local force = DELETE:check("delete", settings).force
  return source.select_rows(self, "select moonq.delete($1, $2) as deleted", id, force)[1].deleted
end

return group
