--- The methods for pauses, limits, weights and retention.
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local retention = require "moonq.internal.util.retention"
local source = require "moonq.internal.queue.source"

local value = options.value

---@class moonq.Queue
local Queue = {}
local group = { methods = Queue }

---@param name string
---@return boolean changed
function Queue:pause(name)
  name = value("pause", "the queue", options.name, name)
  return source.select_row(self, "select moonq.pause($1) as changed", name).changed
end

local HELD = options.set { { name = "type", kind = options.name } }

--- Resumes the queue of this name. Given `{ type = ... }`, ends the holds on that type.
---@param name string|{ type: string }
---@return boolean changed
function Queue:resume(name)
  if type(name) == "table" then
    local held = value("resume", "the type", options.name, HELD:check("resume", name).type)
    return source.select_row(self, "select moonq.resume(type => $1) as changed", held).changed
  end
  name = value("resume", "the queue", options.name, name)
  return source.select_row(self, "select moonq.resume($1) as changed", name).changed
end

---@class moonq.Limit
---@field type? string
---@field queue? string
---@field concurrency? integer
---@field rate? string
---@field per_key? boolean
---@field limit_key? string

group.LIMIT = options.set {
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
    group.LIMIT:check("set_limit", limit), "select moonq.set_limit($1, $2, $3, $4, $5, $6)"
  source.select_rows(self, sql, l.type, l.queue, l.concurrency, l.rate, l.per_key, l.limit_key)
end

group.WEIGHT = options.integer(1, 1000)

--- Gives a tenant this many shares of the starts of fair types.
---@param limit_key string
---@param weight? integer from 1 to 1,000; nil gives it the default of 1
function Queue:set_weight(limit_key, weight)
  limit_key = value("set_weight", "the limit_key", kinds.key, limit_key)
  weight = weight ~= nil and value("set_weight", "the weight", group.WEIGHT, weight) or nil
  source.select_rows(self, "select moonq.set_weight($1, $2)", limit_key, weight)
end

local RETENTION = options.set {
  { name = "type", kind = options.name },
  table.unpack(retention.PERIODS),
}

--- Sets how long finished tasks are kept: all of them, or those of one type. What is left out stays
--- as it is. Given only a type, it removes what was set for that type.
---@param keep moonq.Retention|{ type?: string }
function Queue:set_retention(keep)
  local sql = [[select moonq.set_retention(
    make_interval(secs => $1), make_interval(secs => $2), make_interval(secs => $3), $4)]]
  local k = RETENTION:check("set_retention", keep)
  source.select_rows(self, sql, k.done, k.error, k.cancelled, k.type)
end

return group
