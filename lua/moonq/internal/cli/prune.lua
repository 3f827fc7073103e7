--- moonq prune
local database = require "moonq.internal.cli.database"
local format = require "moonq.internal.cli.format"
local options = require "moonq.internal.util.options"
local queue = require "moonq.internal.queue"
local retention = require "moonq.internal.util.retention"
local usage = require "moonq.internal.cli.usage"

-- With a type, the periods that hold for it. Without, the database's and then those of each type.
local RETENTION = [[
  select distinct on (case when $1::text is null then type end, status)
    type, status, extract(epoch from keep)::float8 as keep,
    case when type is null then 'database' when declared then 'handler' else 'type' end as source
  from moonq._retention_periods()
  where ($1 = type) is not false
  order by case when $1 is null then type end nulls first, status, type nulls last]]

local PRUNE = "select * from moonq._prune($1, only_type => $2, waits => true)"

local SOURCES = { database = "the database", handler = "its handler", type = "set for the type" }

local FLAGS = {
  { name = "older_than", kind = options.duration, help = "this once, in place of the retention" },
  { name = "type", kind = options.name, help = "only for the tasks of this type" },
  { name = "retention", kind = options.boolean, help = "show how long tasks are kept" },
}
for _, option in ipairs(retention.PERIODS) do
  local name = option.name
  table.insert(
    FLAGS,
    { name = name, flag = "keep_" .. name, kind = option.kind, help = "set " .. option.help }
  )
end
table.insert(
  FLAGS,
  { name = "reset", kind = options.boolean, help = "remove what was set for the --type" }
)
table.insert(FLAGS, usage.JSON)

--- Seconds by status. Without a type of its own, `types` has the same for each type that differs.
---@param rows table[]
---@param only_type? string
---@return table
local function as_object(rows, only_type)
  local object = {}
  for _, row in ipairs(rows) do
    if only_type or not row.type then
      object[row.status] = row.keep
    else
      object.types = object.types or {}
      object.types[row.type] = object.types[row.type] or {}
      object.types[row.type][row.status] = row.keep
    end
  end
  return object
end

---@param db moonq.Connection
---@param given table
local function show_retention(db, given)
  local rows = db:select(RETENTION, given.type)
  if given.json then
    return format.json(as_object(rows, given.type))
  end
  local columns, has_types = { { "status" }, { "kept", title = "kept for" } }, false
  for _, row in ipairs(rows) do
    has_types = has_types or row.type ~= nil
    row.type, row.kept = row.type or given.type or "(any)", format.duration(row.keep)
    row.source = SOURCES[row.source]
  end
  if has_types then
    table.insert(columns, 1, { "type" })
    table.insert(columns, { "source" })
  end
  format.table(columns, rows)
end

---@param db moonq.Connection
---@param given table
local function delete_old(db, given)
  local count = 0
  repeat
    local batch = db:select(PRUNE, given.older_than, given.type)[1]
    count = count + batch.pruned
  until not batch.more
  if given.json then
    format.json { pruned = count }
  else
    format.say("Pruned %s.", format.count(count, "task"))
  end
end

---@param given table
local function prune(given)
  local keep = { done = given.done, error = given.error, cancelled = given.cancelled }
  local is_setting = next(keep) ~= nil
  if not (given.retention or given.reset or is_setting) then
    return delete_old(database.open(given), given)
  elseif given.older_than then
    usage.refuse("--older-than goes without --retention, --reset and the --keep options")
  elseif given.reset and (is_setting or not given.type) then
    usage.refuse("--reset needs --type, and goes without the --keep options")
  end
  local db = database.open(given)
  if is_setting or given.reset then
    keep.type = given.type
    queue.new(db):set_retention(keep)
  end
  show_retention(db, given)
end

return {
  prune = {
    description = "Hosts prune by themselves; this does it now. Only finished tasks go, and none "
      .. "that another needs. With --retention, --reset or a --keep option, it deletes nothing.",
    examples = {
      "moonq prune",
      "moonq prune --older-than 1h",
      "moonq prune --keep-done 1d --keep-error 90d",
      "moonq prune --type ping --keep-done 1h",
    },
    flags = FLAGS,
    run = prune,
  },
}
