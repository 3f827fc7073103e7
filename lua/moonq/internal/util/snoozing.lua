--- The arguments of `snooze`, which every kind of task takes.
local options = require "moonq.internal.util.options"

---@class moonq.SnoozeOptions
---@field hold? "type"|"tenant" whose other tasks must not start until then

local OPTIONS = options.set { { name = "hold", kind = options.one_of("type", "tenant") } }

---@param duration moonq.Duration
---@param given? moonq.SnoozeOptions
---@return moonq.Outcome
return function(duration, given)
  local delay = options.value("snooze", "the duration", options.duration, duration)
  return { verdict = "snooze", delay = delay, hold = OPTIONS:check("snooze", given).hold }
end
