--- Checks tasks and enqueues them. Nothing is sent until every task has passed.
local checks = require "moonq.internal.producer.checks"
local chunks = require "moonq.internal.producer.chunks"
local codec = require "moonq.internal.util.codec"
local spans = require "moonq.internal.tracing.spans"
local transaction = require "moonq.internal.db.transaction"

local KEYS_AT_ONCE, DEADLOCK_TRIES = 2000, 5

local checker = checks.new(codec, spans.carry)
local enqueue = { checker = checker, OPTIONS = checker.options }

---@param where string begins any error message
---@param task_type? string
---@param payload? any
---@param given? moonq.EnqueueOptions
---@param inherited? string the `meta` of the task that enqueues this one, as JSON
---@return moonq.CheckedTask
function enqueue.check(where, task_type, payload, given, inherited)
  return checker:task(where, task_type, payload, given, inherited)
end

---@param where string
---@param item moonq.NewTask
---@param inherited? string
---@return moonq.CheckedTask
function enqueue.check_item(where, item, inherited)
  return checker:item(where, item, inherited)
end

--- Sends the chunk that begins with the first task that has no id yet.
---@param db moonq.Connection
---@param tasks moonq.CheckedTask[]
---@param ids string[]
local function send_chunk(db, tasks, ids)
  local chunk = chunks.starting_at(#ids + 1, tasks, codec)
  db:run {
    sql = "select moonq._enqueue_many($1, $2, $3, $4) as ids",
    n = 4,
    chunk.types,
    chunk.payloads,
    chunk.options,
    tostring(chunk.one_by_one),
  }
  chunks.add_ids(ids, db:rows(1)[1].ids)
end

---@param db moonq.Connection
---@param tasks moonq.CheckedTask[]
---@return string[] ids
local function send_all(db, tasks)
  local keys, ids = chunks.keys(tasks), codec.array()
  table.sort(keys, function(a, b)
    return a.kind .. "\0" .. a.type .. "\0" .. a.key < b.kind .. "\0" .. b.type .. "\0" .. b.key
  end)
  for first = 1, #keys, KEYS_AT_ONCE do
    local some = table.move(keys, first, first + KEYS_AT_ONCE - 1, 1, {})
    db:select("select moonq._lock_keys($1)", codec.encode(some))
  end
  while #ids < #tasks do
    send_chunk(db, tasks, ids)
  end
  return ids
end

--- For a caller that has opened a transaction, and wants no savepoint in it.
enqueue.send_all = send_all

--- All or nothing. A deadlock undoes everything, so outside the caller's transaction it is retried.
---@param db moonq.Connection
---@param tasks moonq.CheckedTask[]
---@return string[] ids
function enqueue.send(db, tasks)
  if #tasks <= 1 then
    local ids = codec.array()
    if tasks[1] then
      send_chunk(db, tasks, ids)
    end
    return ids
  end
  local tries = 0
  while true do
    local ok, ids = pcall(transaction, db, send_all, db, tasks)
    tries = tries + 1
    if ok then
      return ids
    elseif ids.sqlstate ~= "40P01" or db.in_transaction or tries == DEADLOCK_TRIES then
      error(ids, 0)
    end
  end
end

return enqueue
