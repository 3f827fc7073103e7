--- Starts a tracer, for a host or for a process that runs handlers itself.
local core = require "moonq.core"

local tracing = {}

--- Nothing more is loaded unless an endpoint is set.
---@return any? tracer of core/binding/trace.c; nil if tracing is off
---@return string? warnings about the settings
function tracing.start()
  if
    not (
      os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    )
  then
    return nil
  end
  local warnings, tracer = {}, nil
  local s = require("moonq.internal.tracing.environment").read(function(format, ...)
    warnings[#warnings + 1] = format:format(...)
  end)
  if s then
    local courier, seed = require("moonq.internal.courier")(s.collector), core.random_id()
    local problem
    tracer, problem = core.tracer(courier, s.resource, s.delay, s.ratio, s.follows_parent, seed)
    warnings[#warnings + 1] = problem and "tracing is off: it has no thread: " .. problem
  end
  return tracer, warnings[1] and table.concat(warnings, ". ")
end

return tracing
