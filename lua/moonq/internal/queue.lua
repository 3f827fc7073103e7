--- What `moonq.connect` returns, and what `task.db` is. Each method checks its arguments, borrows a
--- connection, and leaves the work to another module.
local codec = require "moonq.internal.codec"
local enqueue = require "moonq.internal.enqueue"
local errors = require "moonq.internal.errors"
local kinds = require "moonq.internal.kinds"
local options = require "moonq.internal.options"
local records = require "moonq.internal.records"
local schema = require "moonq.internal.schema"
local transaction = require "moonq.internal.transaction"

local value = options.value
local queue = {}

--- Lends a connection, until that is closed as a to-be-closed variable.
---@class moonq.Source
---@field borrow fun(self: moonq.Source): moonq.Connection
---@field give_back? fun(self: moonq.Source)
---@field close? fun(self: moonq.Source)
---@field ended? boolean nothing that it has lent may commit any more

---@class moonq.Queue
---@field package _source? moonq.Source|moonq.Connection
---@field package _claimer? moonq.Claimer
local Queue = { __name = "moonq.Queue" }

---@param source moonq.Source|moonq.Connection
---@return moonq.Queue
function queue.new(source)
  return setmetatable({ _source = source }, Queue)
end

---@param q moonq.Queue
---@return moonq.Connection
local function borrow(q)
  return (q._source or errors.raise("invalid", "this connection has been closed")):borrow()
end

--- For moonq's own modules.
queue.borrow = borrow

---@param q moonq.Queue
---@param request string
---@param ... any
---@return table row
local function call(q, request, ...)
  local db <close> = borrow(q)
  return db:call(request, ...)[1]
end

---@param q moonq.Queue
---@param sql string
---@param ... any
---@return table[] rows
local function select_rows(q, sql, ...)
  local db <close> = borrow(q)
  return codec.array(db:select(sql, ...))
end

---@param data any
---@param name string
---@return string?
local function json_or_null(data, name)
  return data ~= nil and codec.encode(data, name) or nil
end

--- Does nothing to `task.db`, which is closed when its task ends.
function Queue:close()
  if self._source and self._source.close then
    self._source:close()
    self._source = nil
  end
  if self._claimer then
    self._claimer.pool:close()
  end
end

Queue.__close = Queue.close

--- Creates the schema or brings it up to date. Safe to run from several processes at once.
function Queue:migrate()
  local db <close> = borrow(self)
  schema.migrate(db)
end

--- Runs SQL with $1, $2... bound to the other arguments.
---@param sql string
---@param ... any
---@return table[] rows keyed by column
---@return integer? count of the rows that were returned or changed
function Queue:query(sql, ...)
  local db <close> = borrow(self)
  return db:query(sql, ...)
end

--- Nested calls are savepoints. An error, or `return nil, message`, rolls back.
---@param body fun(tx: moonq.Queue): ...: any
---@return any ... what `body` returns
function Queue:transaction(body)
  local db <close> = borrow(self)
  return transaction(db, value("transaction", "its argument", options.callback, body), self)
end

---@param type? string by default, the payload's `action`
---@param payload? any
---@param settings? moonq.EnqueueOptions
---@return string id
function Queue:enqueue(type, payload, settings)
  local task = enqueue.check("enqueue", type, payload, settings)
  local db <close> = borrow(self)
  return enqueue.send(db, { task })[1]
end

--- Enqueues all of the tasks or none.
---@param items moonq.NewTask[]
---@return string[] ids in the same order
function Queue:enqueue_many(items)
  local tasks = {}
  for _ in pairs(value("enqueue_many", "the tasks", options.table, items)) do
    local place = #tasks + 1
    -- Naming a task costs as much as checking it, so that is done only for one that fails.
    local ok, task = pcall(enqueue.check_item, "", items[place])
    tasks[place] = ok and task or enqueue.check_item("enqueue_many: task " .. place, items[place])
  end
  local db <close> = borrow(self)
  return enqueue.send(db, tasks)
end

--- Enqueues one task for each type that subscribes to the topic.
---@param topic string
---@param payload? any
---@return string[] ids
function Queue:publish(topic, payload)
  topic = value("publish", "the topic", options.name, topic)
  payload = json_or_null(payload, "publish: payload")
  local db <close>, ids = borrow(self), codec.array()
  for i, row in ipairs(db:call("publish", topic, payload)) do
    ids[i] = row.id
  end
  return ids
end

---@param id string
---@return moonq.Record? task nil if there is none
function Queue:get(id)
  id = value("get", "the id", kinds.id, id)
  local db <close> = borrow(self)
  return records.get(db, id)
end

---@param filter? moonq.ListOptions
---@return moonq.Record[] tasks newest first
function Queue:list(filter)
  filter = records.LIST:check("list", filter)
  local db <close> = borrow(self)
  return records.list(db, filter)
end

--- Waits until a task is done, has failed for good, or is cancelled.
---@param id string
---@param timeout? moonq.Duration
---@return moonq.Record? task
---@return "timeout"?
function Queue:wait(id, timeout)
  id = value("wait", "the id", kinds.id, id)
  timeout = timeout and value("wait", "the timeout", options.duration, timeout)
  local db <close> = borrow(self)
  local task = records.follow(db, id, timeout --[[@as number?]])
  return task, not task and "timeout" or nil
end

--- The rows of moonq.stats, with `oldest_due_age` in seconds.
---@return table[]
function Queue:stats()
  local sql = [[
    select queue, type, pending, waiting, running, done, error, cancelled, due, paused, served,
      extract(epoch from oldest_due_age)::float8 as oldest_due_age
    from moonq.stats order by queue, type]]
  return select_rows(self, sql)
end

--- Cancels an unfinished task, and its unfinished children.
---@param id string
---@return boolean cancelled
function Queue:cancel(id)
  return #call(self, "cancel", { value("cancel", "the id", kinds.id, id) }).ids > 0
end

--- Gives a failed or cancelled task a fresh set of attempts.
---@param id string
---@return boolean retried
function Queue:retry(id)
  return #call(self, "retry", { value("retry", "the id", kinds.id, id) }).ids > 0
end

---@param id string
---@param name string
---@param data? any true by default
---@return boolean kept false if the task has finished
function Queue:signal(id, name, data)
  id, name =
    value("signal", "the id", kinds.id, id), value("signal", "the name", options.name, name)
  local ok, row = pcall(call, self, "signal", id, name, json_or_null(data, "signal: value"))
  if not ok then
    error(row.sqlstate == "P0002" and errors.new("not_found", "there is no task " .. id) or row, 0)
  end
  return row.kept
end

---@param name string
---@return boolean changed
function Queue:pause(name)
  return call(self, "pause", value("pause", "the queue", options.name, name)).changed
end

---@param name string
---@return boolean changed
function Queue:resume(name)
  return call(self, "resume", value("resume", "the queue", options.name, name)).changed
end

---@class moonq.Schedule
---@field name string
---@field cron string
---@field type string
---@field payload? any
---@field timezone? string
---@field queue? string

queue.SCHEDULE = options.set {
  { name = "name", kind = options.name, required = true },
  { name = "cron", kind = options.text(1024), required = true },
  { name = "type", kind = options.name, required = true },
  { name = "payload", kind = options.any },
  { name = "timezone", kind = options.name, help = "an IANA time zone (default: UTC)" },
  { name = "queue", kind = options.name, help = "the queue of its tasks" },
}

--- Adds or replaces a schedule. Takes its arguments in order, or in one table by name.
---@param name string|moonq.Schedule
---@param cron? string
---@param task_type? string
---@param payload? any
---@param timezone? string
---@return string next_tick
function Queue:schedule(name, cron, task_type, payload, timezone)
  local given = type(name) == "table" and name
    or { name = name, cron = cron, type = task_type, payload = payload, timezone = timezone }
  local s = queue.SCHEDULE:check("schedule", given)
  local sql = "select " .. records.time("moonq.schedule($1, $2, $3, $4, $5, $6)", "tick")
  payload = json_or_null(s.payload, "schedule: payload")
  return select_rows(self, sql, s.name, s.cron, s.type, payload, s.timezone, s.queue)[1].tick
end

---@param name string
---@return boolean removed
function Queue:unschedule(name)
  name = value("unschedule", "the name", options.name, name)
  return select_rows(self, "select moonq.unschedule($1) as removed", name)[1].removed
end

---@class moonq.Limit
---@field type? string
---@field queue? string
---@field concurrency? integer
---@field rate? string
---@field per_key? boolean
---@field limit_key? string

queue.LIMIT = options.set {
  { name = "type", kind = options.name, help = "the type to limit" },
  { name = "queue", kind = options.name, help = "or else the queue" },
  { name = "concurrency", kind = options.integer(0), help = "how many may run at once" },
  { name = "rate", kind = options.name, help = 'how many may start, like "100/m"' },
  { name = "per_key", kind = options.boolean, help = "count each limit_key apart" },
  { name = "limit_key", kind = kinds.key, help = "override the per-key limit for this tenant" },
}

--- Replaces a limit. With neither a concurrency nor a rate, removes it.
---@param limit moonq.Limit
function Queue:set_limit(limit)
  local l, sql =
    queue.LIMIT:check("set_limit", limit), "select moonq.set_limit($1, $2, $3, $4, $5, $6)"
  select_rows(self, sql, l.type, l.queue, l.concurrency, l.rate, l.per_key, l.limit_key)
end

queue.RETENTION = options.set {
  { name = "done", kind = options.duration, help = "how long done tasks are kept" },
  { name = "error", kind = options.duration, help = "how long failed tasks are kept" },
  { name = "cancelled", kind = options.duration, help = "how long cancelled tasks are kept" },
}

--- Sets how long finished tasks are kept. What is left out stays as it is.
---@param keep { done?: moonq.Duration, error?: moonq.Duration, cancelled?: moonq.Duration }
function Queue:set_retention(keep)
  local sql = [[select moonq.set_retention(
    make_interval(secs => $1), make_interval(secs => $2), make_interval(secs => $3))]]
  keep = queue.RETENTION:check("set_retention", keep)
  select_rows(self, sql, keep.done, keep.error, keep.cancelled)
end

---@param q moonq.Queue
---@return moonq.Claimer
local function claimer_of(q)
  local db <close> = borrow(q)
  if db ~= q._source then
    errors.raise("invalid", "task.db cannot claim tasks: use moonq.connect()")
  end
  q._claimer = q._claimer or require("moonq.internal.claimer").new(db)
  return q._claimer
end

--- Claims a task for this process, which must finish it or renew its lease.
---@param settings moonq.ClaimOptions
---@return moonq.ClaimedTask? task nil if none is due
function Queue:claim(settings)
  return claimer_of(self):claim("claim", settings)[1]
end

---@param settings moonq.ClaimManyOptions
---@return moonq.ClaimedTask[]
function Queue:claim_many(settings)
  return claimer_of(self):claim("claim_many", settings)
end

--- Runs handlers in this process, one task at a time, without the host's limits on time and memory.
---@param handlers table<string, moonq.Handler|moonq.Run>|string by type, or a directory
---@param settings? moonq.WorkOptions
---@return integer attempts how many it made
function Queue:work(handlers, settings)
  return require("moonq.internal.work").run(claimer_of(self), handlers, settings)
end

-- Without a colon every argument is off by one, so that is the first thing to say.
local methods = {}
for name, method in pairs(Queue) do
  methods[name] = not name:find("^__")
      and function(q, ...)
        if getmetatable(q) ~= Queue then
          errors.raise("invalid", "call the queue's methods with a colon, as in q:%s(...)", name)
        end
        return method(q, ...)
      end
    or nil
end
Queue.__index = methods

return queue
