--- `task:restart`. This returns its function.
local codec = require "moonq.internal.util.codec"
local describe = require "moonq.internal.util.describe"
local history = require "moonq.internal.handler.durable.history"
local position = require "moonq.internal.util.position"

local RESTART = "select moonq._restart($1, $2, $3)"

--- If the write fails, it may still have committed. A handler that went on would then add its old
--- steps to the new history, so the attempt ends either way.
---@param attempt moonq.Attempt
---@param payload? any
return function(attempt, payload)
  local where = position.of_call("restart", attempt.handler.run)
  local json = payload == nil and "{}" or codec.encode(payload, where .. ": payload")
  local past = history.of(attempt, where)
  local ok, problem = pcall(past.write, past, RESTART, json)
  if not ok then
    attempt:abort { verdict = "error", message = where .. ": " .. describe.value(problem) }
  end
  attempt:leave { verdict = "snooze", delay = 0 }
end
