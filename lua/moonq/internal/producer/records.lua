--- Reads tasks, and follows them as they change.
local codec = require "moonq.internal.util.codec"
local columns = require "moonq.internal.producer.columns"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local filters = require "moonq.internal.operating.filters"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local search = require "moonq.internal.operating.search"

local records = {}

local FIRST_POLL, LONGEST_POLL, WATCH_EVERY = 0.02, 1, 30

-- A crash ends the wait anyway, so its commit need not wait for the disk.
local WATCH = "select moonq._watch($1), set_config('synchronous_commit', 'off', true)"

records.FINISHED = { done = true, error = true, cancelled = true }

--- A row of moonq.tasks. Times are ISO 8601, in UTC.
---@class moonq.Record
---@field id string
---@field status "pending"|"waiting"|"running"|"done"|"error"|"cancelled"
---@field progress number
---@field user_message? string
---@field result? any
---@field type string
---@field queue string
---@field payload any nil if Lua can't hold it
---@field priority integer
---@field attempt integer
---@field max_attempts? integer
---@field serial_key? string
---@field limit_key? string
---@field parent_id? string
---@field meta? table
---@field error? string
---@field created_at string
---@field run_at string
---@field expires_at? string
---@field started_at? string
---@field finished_at? string

records.time = columns.time

--- One unreadable payload must not hide the other tasks.
---@param text? string
---@return any
local function decode(text)
  local ok, value = pcall(codec.decode, text)
  if ok then
    return value
  end
end

records.decode = decode

---@type table<moonq.Connection, string>
local readable = setmetatable({}, { __mode = "k" })

---@param db moonq.Connection
---@param clauses string
---@param ... any
---@return moonq.Record[]
local function read(db, clauses, ...)
  readable[db] = readable[db] or columns.BY_ACCESS[db:select(columns.ACCESS)[1].answer]
  local rows = db:select(("select %s from moonq.tasks %s"):format(readable[db], clauses), ...)
  for _, row in ipairs(rows) do
    columns.decode(row, codec)
  end
  return codec.array(rows)
end

---@param db moonq.Connection
---@param id string
---@return moonq.Record?
function records.get(db, id)
  return read(db, "where id = $1", id)[1]
end

---@class moonq.ListOptions: moonq.Filter
---@field before? string the last id of the previous page
---@field limit? integer 100 by default

records.LIST = filters.with {
  { name = "before", kind = kinds.id, help = "only tasks older than this one, for paging" },
  { name = "limit", kind = options.integer(1), default = 100, help = "at most this many" },
}

--- Newest first. The page is full, even if tasks are deleted or hidden by row security.
---@param db moonq.Connection
---@param filter moonq.ListOptions checked
---@return moonq.Record[]
function records.list(db, filter)
  local tasks, before = codec.array(), filter.before and search.place_of(db, filter.before)
  repeat
    local page = search.page(db, filter, { before = before, limit = filter.limit - #tasks })
    local by_id = {}
    for _, task in ipairs(read(db, "where id = any ($1)", codec.array(page.ids))) do
      by_id[task.id] = task
    end
    for _, id in ipairs(page.ids) do
      tasks[#tasks + 1] = by_id[id]
    end
    before = page.next
  until not before or #tasks == filter.limit
  return tasks
end

---@class moonq.Explanation
---@field reason string
---@field message string a sentence
---@field blocker? string the id of the task that it waits for
---@field task_id? string of a backlog, a task of which this is true

---@param db moonq.Connection
---@param id string
---@return moonq.Explanation? explanation nil if there is no such task
function records.explain(db, id)
  return db:select("select * from moonq.explain($1)", id)[1]
end

--- Oldest first.
---@param db moonq.Connection
---@param task_type? string
---@param part? string JSON that the payload must contain
---@return moonq.Record[]
function records.matching(db, task_type, part)
  local clauses = [[
    where ($1::text is null or type = $1) and ($2::jsonb is null or payload @> $2) order by _seq]]
  return read(db, clauses, task_type, part)
end

--- Returns the task once it has finished, or nil after the timeout. Notifications wake it, and
--- polling covers for those that never come.
---@param db moonq.Connection
---@param id string
---@param timeout? number
---@param on_look? fun(task: moonq.Record) called each time it has looked, the last included
---@return moonq.Record?
function records.follow(db, id, timeout, on_look)
  db:open()
  if db.in_transaction then
    errors.raise("invalid", "wait: not inside a transaction, which would stay open meanwhile")
  end
  local deadline, pause, watch_at = core.now() + (timeout or math.huge), FIRST_POLL, 0
  local listener <close> = db:listen("moonq_task")
  while true do
    if listener.hears and core.now() >= watch_at then
      db:select(WATCH, id)
      watch_at = core.now() + WATCH_EVERY
    end
    local task = records.get(db, id) or errors.raise("not_found", "there is no task %s", id)
    if on_look then
      on_look(task)
    end
    if records.FINISHED[task.status] or core.now() >= deadline then
      return records.FINISHED[task.status] and task or nil
    end
    local look_at = math.min(core.now() + pause, deadline)
    repeat
      local changed = db:notification(look_at - core.now())
    until changed == nil or changed == id
    pause = math.min(pause * 2, LONGEST_POLL)
  end
end

return records
