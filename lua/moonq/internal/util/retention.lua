--- The periods of retention, as a handler, `q:set_retention` and `moonq prune` take them.
local options = require "moonq.internal.util.options"

local retention = {}

---@class moonq.Retention
---@field done? moonq.Duration
---@field error? moonq.Duration
---@field cancelled? moonq.Duration

retention.PERIODS = options.set {
  { name = "done", kind = options.duration, help = "how long done tasks are kept" },
  { name = "error", kind = options.duration, help = "how long failed tasks are kept" },
  { name = "cancelled", kind = options.duration, help = "how long cancelled tasks are kept" },
}

--- The kind of a handler's `retention` option.
---@type moonq.Kind
retention.option = {
  expects = 'like { done = "1h", error = "90d" }',
  read = function(value, where)
    return type(value) == "table" and retention.PERIODS:check(where .. ": retention", value) or nil
  end,
}

return retention
