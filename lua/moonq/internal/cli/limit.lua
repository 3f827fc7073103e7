--- moonq limit
local codec = require "moonq.internal.util.codec"
local database = require "moonq.internal.cli.database"
local errors = require "moonq.internal.util.errors"
local format = require "moonq.internal.cli.format"
local journal = require "moonq.internal.operating.journal"
local LIMIT = require("moonq.internal.queue.limits").LIMIT
local options = require "moonq.internal.util.options"
local queue = require "moonq.internal.queue"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"

local LIMITS = [[
  select type, queue, per_key, limit_key, declared, concurrency, starts,
    extract(epoch from period)::float8 as period%s
  from moonq.limits
  where kind = any ($3) and (coalesce($1::text, $2::text) is null or type = $1 or queue = $2)
  order by type, queue, per_key, limit_key nulls first, starts nulls first, declared desc]]

---@param db moonq.Connection
---@param given table
---@return table[]
local function read(db, given)
  local sql = LIMITS:format(given.usage and ", kind, used, weight, backlog" or "")
  local kinds = { "limit", given.usage and "tenant" or nil }
  return codec.array(db:select(sql, given.type, given.queue, kinds))
end

-- stylua: ignore
local COLUMNS = {
  { "type" }, { "queue" }, { "counts" }, { "concurrency", right = true }, { "rate", right = true },
  { "used", right = true }, { "backlog", right = true }, { "weight", right = true },
  { "source", title = "set by" },
}

---@param db moonq.Connection
---@param given table
local function list(db, given)
  local limits = read(db, given)
  if given.json then
    return format.json(limits)
  elseif #limits == 0 then
    return terminal.note("there are no limits%s", (given.type or given.queue) and " on it" or "")
  end
  for _, row in ipairs(limits) do
    row.counts = row.limit_key == "" and "no key"
      or row.limit_key and "key " .. row.limit_key
      or row.per_key and "each key"
      or "all"
    row.rate = row.starts and row.starts .. "/" .. format.duration(row.period):gsub("^1(%a)$", "%1")
    row.source = row.kind ~= "tenant" and (row.declared and "handler" or "run time") or nil
  end
  format.table(COLUMNS, limits)
end

---@param db moonq.Connection
---@param given table
local function set(db, given)
  local limit, before = {}, #read(db, { type = given.type, queue = given.queue })
  for _, name in ipairs(LIMIT.names) do
    limit[name] = given[name]
  end
  queue.new(db):set_limit(limit)
  if given.remove and #read(db, { type = given.type, queue = given.queue }) == before then
    errors.raise("not_found", "no such limit was set at run time: see `moonq limit`")
  end
  limit.remove = given.remove or nil
  journal.record(db, journal.system_user(), "limit", limit)
end

---@param given table
local function limit(given)
  local sets = given.concurrency or given.rate
  if sets and given.remove then
    usage.refuse("--remove goes without --concurrency and --rate")
  elseif (sets or given.remove) and not given.type == not given.queue then
    usage.refuse("a limit is for a --type or for a --queue: give exactly one")
  elseif (given.per_key or given.limit_key) and not (sets or given.remove) then
    usage.refuse("give --concurrency, --rate or --remove")
  end
  local db = database.open(given)
  if sets or given.remove then
    set(db, given)
  end
  if given.remove and not given.json then
    return terminal.print("Removed the limit.")
  end
  list(db, given)
end

return {
  limit = {
    description = "A limit holds across all hosts. Setting one replaces the one that was set with "
      .. "the same --type or --queue, --per-key and --limit-key. A handler's own limits hold too.",
    examples = {
      "moonq limit --usage",
      "moonq limit --type webhook --concurrency 2 --per-key",
      "moonq limit --queue mail --rate 50/s",
      "moonq limit --queue mail --remove",
    },
    flags = usage.flags(LIMIT, {
      { name = "remove", kind = options.boolean, help = "remove the limit" },
      {
        name = "usage",
        kind = options.boolean,
        help = "add each tenant's use, backlog and weight",
      },
      usage.JSON,
    }),
    run = limit,
  },
}
