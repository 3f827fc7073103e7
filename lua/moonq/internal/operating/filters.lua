--- The filters by which the module, the command line and the dashboard choose tasks. What each one
--- means is in sql/functions/operating/filters.sql.
local codec = require "moonq.internal.util.codec"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"

local filters = {}

---@class moonq.Filter
---@field status? string
---@field type? string
---@field queue? string
---@field parent_id? string
---@field limit_key? string
---@field serial_key? string
---@field meta? string "KEY=VALUE"
---@field payload? string text that it contains, in any case
---@field value? string|number a whole string or number in the payload, in any case
---@field signal? string the name of a signal that it waits for
---@field error? string text that the latest error contains
---@field created_after? string|number at or after this time
---@field created_before? string|number

---@type moonq.Kind
local PAIR = {
  expects = "KEY=VALUE",
  read = function(value, where)
    return options.text(4096).read(value, where) and value:find("^[^=]+=") and value or nil
  end,
}

---@type moonq.Kind
local VALUE = {
  expects = "a number, or " .. kinds.key.expects,
  read = function(value, where)
    local is_finite = type(value) == "number" and math.abs(value) < math.huge
    return is_finite and codec.encode(math.tointeger(value) or value)
      or kinds.key.read(value, where)
  end,
}

--- A time as somebody types it. "now" is left for the database, whose clock is the one that counts.
---@type moonq.Kind
filters.TIME = {
  expects = '"now", ' .. kinds.time.expects,
  read = function(value, where)
    local seconds = type(value) == "string" and value:find("^[%d.]+$") and tonumber(value)
    return value == "now" and value or kinds.time.read(seconds or value, where)
  end,
}

-- stylua: ignore
filters.SET = options.set {
  { name = "status", kind = kinds.status, help = "only tasks with this status" },
  { name = "type", kind = options.name, help = "only tasks of this type" },
  { name = "queue", kind = options.name, help = "only tasks in this queue" },
  { name = "parent_id", kind = kinds.id, help = "only the children of this task" },
  { name = "limit_key", kind = kinds.key, help = "only this tenant's tasks" },
  { name = "serial_key", kind = kinds.key, help = "only tasks with this serial key" },
  { name = "meta", kind = PAIR, placeholder = "KEY=VALUE", help = "only tasks with this in meta" },
  { name = "payload", kind = kinds.key, placeholder = "TEXT",
    help = "only tasks whose payload has this text, in any case" },
  { name = "value", kind = VALUE, placeholder = "TEXT",
    help = "only tasks whose payload has this whole value, in any case" },
  { name = "signal", kind = options.name, help = "only tasks that wait for this signal" },
  { name = "error", kind = kinds.key, placeholder = "TEXT",
    help = "only tasks whose latest error has this text" },
  { name = "created_after", kind = filters.TIME, placeholder = "TIME",
    help = "only tasks created at this time or later" },
  { name = "created_before", kind = filters.TIME, placeholder = "TIME",
    help = "only tasks created before this time" },
}

--- Filters that only moonq's own code sets.
local HIDDEN = { "id", "due", "limited", "later", "backlog", "error_cause", "never_rerun" }

--- A set of the filters and these other options.
---@param more moonq.Option[]
---@return moonq.OptionSet
function filters.with(more)
  local all = table.move(filters.SET, 1, #filters.SET, 1, {})
  return options.set(table.move(more, 1, #more, #all + 1, all))
end

--- The filters among some checked options.
---@param given table
---@return table
function filters.among(given)
  local filter = {}
  for _, names in ipairs { filters.SET.names, HIDDEN } do
    for _, name in ipairs(names) do
      filter[name] = given[name] or nil
    end
  end
  return filter
end

--- The same, as the SQL functions take them.
---@param given table its `status` may also be a list
---@return string json
function filters.encode(given)
  local filter = filters.among(given)
  filter.status = type(filter.status) == "string" and { filter.status } or filter.status
  return codec.encode(filter)
end

return filters
