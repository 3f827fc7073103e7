--- The methods that read tasks.
local codec = require "moonq.internal.util.codec"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.producer.output"
local records = require "moonq.internal.producer.records"
local source = require "moonq.internal.queue.source"
local step_records = require "moonq.internal.producer.step_records"

local value = options.value

---@class moonq.Queue
local Queue = {}
local group = { methods = Queue }

---@param id string
---@return moonq.Record? task nil if there is none
function Queue:get(id)
  id = value("get", "the id", kinds.id, id)
  local db <close> = source.borrow(self)
  return records.get(db, id)
end

---@param filter? moonq.ListOptions
---@return moonq.Record[] tasks newest first
function Queue:list(filter)
  filter = records.LIST:check("list", filter)
  local db <close> = source.borrow(self)
  return records.list(db, filter)
end

--- Why a task is not running.
---@param id string
---@return moonq.Explanation? explanation nil if there is no such task
function Queue:explain(id)
  id = value("explain", "the id", kinds.id, id)
  local db <close> = source.borrow(self)
  return records.explain(db, id)
end

group.BACKLOG = options.set {
  { name = "queue", kind = options.name, help = "the backlog of this queue" },
  { name = "limit_key", kind = kinds.key, help = "the backlog of this tenant" },
  { name = "serial_key", kind = kinds.key, help = "or else that of this serial key" },
}

--- Why a backlog is not running: each reason once, those that need an operator first.
---@param backlog { queue?: string, limit_key?: string, serial_key?: string }
---@return moonq.Explanation[]
function Queue:explain_backlog(backlog)
  local b = group.BACKLOG:check("explain_backlog", backlog)
  local sql = "select * from moonq.explain_backlog($1, $2, $3)"
  return source.select_rows(self, sql, b.queue, b.limit_key, b.serial_key)
end

--- What a workflow has stored, and what has become of its undos.
---@param id string
---@return moonq.StepRecord[] steps oldest first
function Queue:steps(id)
  id = value("steps", "the id", kinds.id, id)
  local db <close> = source.borrow(self)
  return step_records.decode(step_records.read(db, id))
end

--- What a task has emitted, in order.
---@param id string
---@param after? integer the last `seq` that the caller has
---@param max_rows? integer all by default
---@return moonq.OutputRow[]
function Queue:output(id, after, max_rows)
  id, after, max_rows = output.check(id, after, max_rows)
  local db <close> = source.borrow(self)
  return output.decode(output.read(db, id, after, max_rows), codec)
end

--- Waits until a task is done, has failed for good, or is cancelled.
---@param id string
---@param timeout? moonq.Duration
---@return moonq.Record? task
---@return "timeout"?
function Queue:wait(id, timeout)
  id = value("wait", "the id", kinds.id, id)
  timeout = timeout and value("wait", "the timeout", options.duration, timeout)
  local db <close> = source.borrow(self)
  local task = records.follow(db, id, timeout --[[@as number?]])
  return task, not task and "timeout" or nil
end

--- The rows of moonq.stats, with the ages in seconds.
---@return table[]
function Queue:stats()
  local sql = [[
    select queue, type, pending, waiting, running, done, error, cancelled, due, paused, served,
      extract(epoch from oldest_due_age)::float8 as oldest_due_age,
      limited, extract(epoch from oldest_limited_age)::float8 as oldest_limited_age
    from moonq.stats order by queue, type]]
  return source.select_rows(self, sql)
end

return group
