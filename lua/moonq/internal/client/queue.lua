--- The client's queue. Each method is one statement, so it is all or nothing with or without the
--- application's transaction, and each statement answers with one ASCII text.
local checks = require "moonq.internal.producer.checks"
local chunks = require "moonq.internal.producer.chunks"
local codec = require "moonq.internal.client.codec"
local columns = require "moonq.internal.producer.columns"
local errors = require "moonq.internal.util.errors"
local kinds = require "moonq.internal.util.kinds"
local methods = require "moonq.internal.util.methods"
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.producer.output"
local sql = require "moonq.internal.client.sql"

local queue = {}

-- Escaping can make text four times as long, and PostgreSQL takes a statement of up to 1 GB.
local MOST_MEGABYTES = 128

local checker = checks.new(codec)

---@class moonq.Client
---@field _query moonq.Query
---@field _columns? string those that its role may read
local Client = {}

local ENQUEUE = [[
select string_agg(moonq._enqueue_many(
  types::jsonb, payloads::jsonb, options::jsonb, one_by_one
), '') as answer
from (values %s) chunk (types, payloads, options, one_by_one)]]

-- A condition that names no column is evaluated once, before the first row.
local LOCKING_KEYS = " where (select count(*) from moonq._lock_keys(%s)) = 1"

---@param tasks moonq.CheckedTask[]
---@return moonq.Chunk[]
local function pack(tasks)
  local all, packed, bytes = {}, 0, 0
  while packed < #tasks do
    local chunk = chunks.starting_at(packed + 1, tasks, codec)
    packed = packed + chunk.count
    bytes = bytes + #chunk.types + #chunk.payloads + #(chunk.options or "")
    if bytes > MOST_MEGABYTES * 2 ^ 20 then
      local problem =
        "enqueue_many: the tasks are over %d MB as JSON: split them over several calls"
      errors.raise("invalid", problem, MOST_MEGABYTES)
    end
    all[#all + 1] = chunk
  end
  return all
end

---@param tasks moonq.CheckedTask[]
---@return string rows for VALUES, one for each chunk
local function chunk_rows(tasks)
  local rows = {}
  for i, chunk in ipairs(pack(tasks)) do
    local row = "(%s, %s, %s, " .. tostring(chunk.one_by_one) .. ")"
    rows[i] = sql.format(row, chunk.types, chunk.payloads, chunk.options)
  end
  return table.concat(rows, ", ")
end

---@param tasks moonq.CheckedTask[]
---@return string clause
local function key_locks(tasks)
  local keys = chunks.keys(tasks)
  if #keys < 2 then
    return ""
  end
  local encoded = {}
  for i, key in ipairs(keys) do
    encoded[i] = codec.encode(key)
  end
  return sql.format(LOCKING_KEYS, "[" .. table.concat(encoded, ",") .. "]")
end

---@param q moonq.Client
---@param tasks moonq.CheckedTask[]
---@return string[] ids
local function send(q, tasks)
  local statement = tasks[1] and ENQUEUE:format(chunk_rows(tasks)) .. key_locks(tasks)
  return chunks.add_ids(codec.array(), statement and sql.ask(q._query, statement) or "")
end

---@param type? string by default, the payload's `action`
---@param payload? any
---@param settings? moonq.EnqueueOptions
---@return string id
function Client:enqueue(type, payload, settings)
  return send(self, { checker:task("enqueue", type, payload, settings) })[1]
end

--- Enqueues all of the tasks or none.
---@param items moonq.NewTask[]
---@return string[] ids in the same order
function Client:enqueue_many(items)
  return send(self, checker:many(items))
end

local PUBLISH = [[
select coalesce(string_agg(id::text, ''), '') as answer from moonq.publish(%s, %s, %s, %s) id]]

--- Enqueues one task for each type that subscribes to the topic.
---@param topic string
---@param payload? any
---@param settings? moonq.PublishOptions
---@return string[] ids
function Client:publish(topic, payload, settings)
  local joined =
    sql.ask(self._query, sql.format(PUBLISH, checker:publish(topic, payload, settings)))
  return chunks.add_ids(codec.array(), joined)
end

-- It looks for the task first, since the function's own error would end the transaction.
local SIGNAL = [[
select coalesce(max(moonq.signal(id, %s, %s)::text), 'unknown') as answer
from moonq.tasks where id = %s]]

---@param id string
---@param name string
---@param data? any true by default
---@return boolean kept false if the task has finished
function Client:signal(id, name, data)
  id, name, data = checker:signal(id, name, data)
  local kept = sql.ask(self._query, sql.format(SIGNAL, name, data, id))
  if kept == "unknown" then
    errors.raise("not_found", "there is no task %s", id)
  end
  return kept == "true"
end

-- As hexadecimal, the record passes through any driver and client encoding unchanged.
local GET = [[
select encode(convert_to(jsonb_strip_nulls(coalesce(jsonb_agg(task), '[]'))::text, 'UTF8'), 'hex')
  as answer
from (select %s from moonq.tasks where id = '%s') task]]

---@param id string
---@return moonq.Record? task nil if there is none
function Client:get(id)
  id = options.value("get", "the id", kinds.id, id)
  self._columns = self._columns or columns.BY_ACCESS[sql.ask(self._query, columns.ACCESS)]
  local task = codec.decode(sql.from_hex(sql.ask(self._query, GET:format(self._columns, id))))[1]
  if not task then
    return nil
  end
  task.progress = task.progress + 0.0
  return columns.decode(task, codec)
end

local OUTPUT = [[
select encode(convert_to(coalesce(json_agg(o order by seq), '[]')::text, 'UTF8'), 'hex') as answer
from (select %s from moonq.output('%s', %.0f, %s)) o]]

--- What a task has emitted, in order.
---@param id string
---@param after? integer the last `seq` that the caller has
---@param max_rows? integer all by default
---@return moonq.OutputRow[]
function Client:output(id, after, max_rows)
  id, after, max_rows = output.check(id, after, max_rows)
  local statement = OUTPUT:format(output.COLUMNS, id, after, max_rows or "null")
  return output.decode(codec.decode(sql.from_hex(sql.ask(self._query, statement))), codec)
end

local Class = { __name = "moonq.Client", __index = {} }
methods.add(Class, Client)

---@param query moonq.Query
---@return moonq.Client
function queue.new(query)
  return setmetatable({ _query = query }, Class)
end

return queue
