--- The methods that add tasks and signals.
local codec = require "moonq.internal.util.codec"
local enqueue = require "moonq.internal.producer.enqueue"
local errors = require "moonq.internal.util.errors"
local source = require "moonq.internal.queue.source"

---@class moonq.Queue
local Queue = {}
local group = { methods = Queue }

--- A handler's `task.db` passes its task's `meta` on to what it enqueues.
---@param queue moonq.Queue
---@return string? json
local function inherited_meta(queue)
  return queue._source and queue._source.meta
end

---@param type? string by default, the payload's `action`
---@param payload? any
---@param settings? moonq.EnqueueOptions
---@return string id
function Queue:enqueue(type, payload, settings)
  local task = enqueue.check("enqueue", type, payload, settings, inherited_meta(self))
  local db <close> = source.borrow(self)
  return enqueue.send(db, { task })[1]
end

--- Enqueues all of the tasks or none.
---@param items moonq.NewTask[]
---@return string[] ids in the same order
function Queue:enqueue_many(items)
  local tasks = enqueue.checker:many(items, inherited_meta(self))
  local db <close> = source.borrow(self)
  return enqueue.send(db, tasks)
end

--- Enqueues one task for each type that subscribes to the topic.
---@param topic string
---@param payload? any
---@param settings? moonq.PublishOptions
---@return string[] ids
function Queue:publish(topic, payload, settings)
  local name, json, meta, limit_key =
    enqueue.checker:publish(topic, payload, settings, inherited_meta(self))
  local db <close>, ids = source.borrow(self), codec.array()
  local sql = "select id from moonq.publish($1, $2, $3, $4) id"
  for i, row in ipairs(db:select(sql, name, json, meta, limit_key)) do
    ids[i] = row.id
  end
  return ids
end

---@param id string
---@param name string
---@param data? any true by default
---@return boolean kept false if the task has finished
function Queue:signal(id, name, data)
  id, name, data = enqueue.checker:signal(id, name, data)
  local sql = "select moonq.signal($1, $2, $3) as kept"
  local ok, row = pcall(source.select_row, self, sql, id, name, data)
  if not ok then
    error(row.sqlstate == "P0002" and errors.new("not_found", "there is no task " .. id) or row, 0)
  end
  return row.kept
end

return group
