-- An OpenTelemetry collector on loopback, which keeps what it is sent.
--
--   local c = collector.start()               -- or with a script, as for http_server
--   s:drain(handlers, { env = c:env() })      -- c:env { OTEL_SERVICE_NAME = "shop" } adds to it
--   c:spans(), c:spans("process feed")        -- all so far, or those of a name, by their start
--   c:span("process feed")                    -- the only one of that name
--   c:tree()                                  -- each span's name, indented below its parent's
--   c:resource(), c.server
--
-- A span is as OTLP has it, with its attributes by name in `at`, and integers `began` and `ended`.
local assert = require "luassert"
local http_server = require "spec.support.http_server"

local collector = {}

collector.TRACE_ID, collector.SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
collector.TRACEPARENT = ("00-%s-%s-01"):format(collector.TRACE_ID, collector.SPAN_ID)

local Collector = {}
Collector.__index = Collector

function collector.start(script)
  return setmetatable({ server = http_server.start(script) }, Collector)
end

function collector.by_name(attributes)
  local values = {}
  for _, attribute in ipairs(attributes) do
    local value = attribute.value
    values[attribute.key] = value.stringValue or tonumber(value.intValue)
  end
  return values
end

function Collector:env(more)
  local env = { OTEL_EXPORTER_OTLP_ENDPOINT = self.server.url }
  for name, value in pairs(more or {}) do
    env[name] = value
  end
  return env
end

function Collector:spans(name)
  local spans = {}
  for _, request in ipairs(self.server:requests()) do
    for _, span in ipairs(request.json.resourceSpans[1].scopeSpans[1].spans) do
      span.at = collector.by_name(span.attributes)
      span.began, span.ended = tonumber(span.startTimeUnixNano), tonumber(span.endTimeUnixNano)
      spans[#spans + 1] = (not name or span.name == name) and span or nil
    end
  end
  table.sort(spans, function(a, b)
    return a.began < b.began
  end)
  return spans
end

function Collector:span(name)
  local spans = self:spans(name)
  assert.equal(1, #spans, ("spans named %q in\n%s"):format(name, self:tree()))
  return spans[1]
end

function Collector:tree()
  local spans, known, lines = self:spans(), {}, {}
  for _, span in ipairs(spans) do
    known[span.spanId] = true
  end
  local function add_children(parent_id, indent)
    for _, span in ipairs(spans) do
      if (known[span.parentSpanId] and span.parentSpanId) == parent_id then
        table.insert(lines, indent .. span.name)
        add_children(span.spanId, indent .. "  ")
      end
    end
  end
  add_children(nil, "")
  return table.concat(lines, "\n")
end

function Collector:resource()
  return collector.by_name(self.server:requests()[1].json.resourceSpans[1].resource.attributes)
end

return collector
