-- The plain drain, with a span for every attempt. This returns the measurement's function.
local drain = require "spec.bench.drain"
local process = require "spec.support.process"
local speed = require "spec.bench.speed"

return function(db)
  local collector = process.spawn { process.LUA, "spec/bench/programs/collector.lua", stdin = true }
  local url = "http://127.0.0.1:" .. collector:wait_for("listening on (%d+)\n")
  local figures = drain.rate(db, speed.TASKS, { env = { OTEL_EXPORTER_OTLP_ENDPOINT = url } })
  collector:write("\n")
  local spans = tonumber((collector:wait_for("(%d+) spans\n")))
  drain.expect(db, spans, "moonq.tasks where status = 'done'")
  return { per_second = figures.per_second, tasks_left = figures.tasks_left }
end
