local collector = require "spec.support.collector"
local environment = require "moonq.internal.tracing.environment"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local URL = "http://127.0.0.1:4318"

-- The names lack their "OTEL_". Nothing is sent anywhere.
local function read(variables)
  local all, warnings = { EXPORTER_OTLP_ENDPOINT = URL }, {}
  for name, value in pairs(variables) do
    all[name] = value
  end
  for name, value in pairs(all) do
    uv.os_setenv("OTEL_" .. name, value)
  end
  local settings = environment.read(function(format, ...)
    table.insert(warnings, format:format(...))
  end)
  for name in pairs(all) do
    uv.os_unsetenv("OTEL_" .. name)
  end
  return settings, table.concat(warnings, "\n")
end

describe("OpenTelemetry's variables", function()
  it("give a base for the URL, or the very URL for traces", function()
    for expected, variables in pairs {
      [URL .. "/v1/traces"] = { EXPORTER_OTLP_TRACES_ENDPOINT = "" },
      [URL .. "/a/v1/traces"] = { EXPORTER_OTLP_ENDPOINT = URL .. "/a/" },
      [URL .. "/b/v1/traces?c"] = { EXPORTER_OTLP_ENDPOINT = URL .. "/b?c\r" },
      [URL .. "/own"] = { EXPORTER_OTLP_TRACES_ENDPOINT = URL .. "/own" },
    } do
      assert.equal(expected, read(variables).collector.url)
    end
  end)

  it("turn tracing off, with a warning unless that was meant", function()
    for _, case in ipairs {
      { { EXPORTER_OTLP_ENDPOINT = "" }, "^$" },
      { { SDK_DISABLED = "TRUE" }, "^$" },
      { { TRACES_EXPORTER = "none" }, "^$" },
      { { TRACES_EXPORTER = "zipkin" }, "only the exporter otlp" },
      { { EXPORTER_OTLP_ENDPOINT = "127.0.0.1:4318" }, "must be http://" },
      { { EXPORTER_OTLP_PROTOCOL = "grpc" }, "is grpc" },
    } do
      local settings, warnings = read(case[1])
      assert.is_nil(settings)
      assert.matches(case[2], warnings)
    end
    assert.truthy(
      read { EXPORTER_OTLP_PROTOCOL = "grpc", EXPORTER_OTLP_TRACES_PROTOCOL = "http/json" }
    )
    assert.truthy(
      read { TRACES_EXPORTER = "console,otlp", EXPORTER_OTLP_PROTOCOL = "http/protobuf" }
    )
  end)

  it("are ignored where they make no sense, with a warning that quotes none of them", function()
    local defaults = read {}
    for name, value in pairs {
      SDK_DISABLED = "SECRET",
      TRACES_SAMPLER = "SECRET",
      EXPORTER_OTLP_HEADERS = "a=1,Bearer SECRET",
      EXPORTER_OTLP_TRACES_HEADERS = "a=SECRET%0D%0Ab: 1",
      EXPORTER_OTLP_TIMEOUT = "-5",
      BSP_SCHEDULE_DELAY = "1s",
      RESOURCE_ATTRIBUTES = "a=1,SECRET",
    } do
      local settings, warnings = read { [name] = value }
      assert.same(defaults.collector, settings.collector)
      assert.same(
        { #defaults.resource, 1, 1 },
        { #settings.resource, settings.ratio, settings.delay }
      )
      assert.matches("OTEL_" .. name .. " is ignored", warnings)
      assert.not_matches("SECRET", warnings)
    end
    local settings, warnings = read { TRACES_SAMPLER = "TraceIdRatio", TRACES_SAMPLER_ARG = "25" }
    assert.same({ 1, false }, { settings.ratio, settings.follows_parent })
    assert.matches("from 0 to 1", warnings)
  end)
end)

describe("a host", function()
  local s, c

  before_each(function()
    s, c = scene.new(), collector.start()
  end)

  it("sends the headers and the resource, and keeps the headers from logs and programs", function()
    local id = s:enqueue "feed"
    local env = c:env {
      OTEL_EXPORTER_OTLP_HEADERS = "general=SECRET",
      OTEL_EXPORTER_OTLP_TRACES_HEADERS = " Authorization = Basic%20SECRET== ,team=a%2Cb",
      OTEL_RESOURCE_ATTRIBUTES = "service.name=loses, deployment.environment.name=caf%C3%A9",
      OTEL_SERVICE_NAME = "shop",
      OTEL_TRACES_SAMPLER = "jaeger_remote",
    }
    local worker = s:drain({
      feed = [[return function()
        return moonq.exec({ "env" }).stdout .. io.popen("env"):read "a"
      end]],
    }, { env = env })
    local request = c.server:requests()[1]
    local headers = request.headers
    assert.same({ "POST", "/v1/traces" }, { request.method, request.path })
    assert.same(
      { "application/json", "Basic SECRET==", "a,b" },
      { headers["content-type"], headers.authorization, headers.team, headers.general }
    )
    assert.equal("shop", c:resource()["service.name"])
    assert.equal("café", c:resource()["deployment.environment.name"])
    assert.matches("OTEL_SERVICE_NAME=shop", s.q:get(id).result)
    assert.not_matches("SECRET", s.q:get(id).result .. worker.stderr)
    assert.matches("warn  tracing: OTEL_TRACES_SAMPLER is ignored", worker.stderr)
  end)

  it("samples by the parent or by the trace's id, and passes the decision on", function()
    local parents = { low = { "1", "01" }, high = { "e", "00" } }
    local handler = [[return function(task)
      task:step("look", function()
        note(task.type, moonq.exec({ "printenv", "TRACEPARENT" }).stdout:sub(54, 55))
      end)
    end]]
    for _, case in ipairs {
      { "parentbased_always_off", sampled = "low" },
      { "traceidratio", sampled = "high" },
    } do
      c = collector.start()
      for name, parent in pairs(parents) do
        local traceparent = ("00-%s-%s-%s"):format(parent[1]:rep(32), collector.SPAN_ID, parent[2])
        s:enqueue(name, nil, { meta = { traceparent = traceparent } })
      end
      local env = c:env { OTEL_TRACES_SAMPLER = case[1], OTEL_TRACES_SAMPLER_ARG = "0.5" }
      s:drain({ low = handler, high = handler }, { env = env })
      assert.equal(("process %s\n  step look"):format(case.sampled), c:tree())
    end
    assert.same({ { 1, 0 }, { 0, 1 } }, { s:notes "low", s:notes "high" })
  end)

  it("samples its share of the tasks that have no parent, whatever their ids", function()
    s.q:query [[insert into moonq.tasks (id, type)
      select lpad(n::text, 32, '0')::uuid, 'feed' from generate_series(1, 1000) n]]
    local env =
      c:env { OTEL_TRACES_SAMPLER = "parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG = "0.25" }
    s:drain({ feed = scene.EMPTY }, { env = env })
    assert.near(250, #c:spans(), 50)
  end)

  it("loads no libcurl and changes nothing while tracing is off", function()
    local meta = { traceparent = collector.TRACEPARENT }
    local id = s:enqueue("feed", nil, { meta = meta })
    local worker = s:start({
      feed = [[return function(task)
        return { task.db:enqueue "next", moonq.exec({ "printenv", "TRACEPARENT" }).status }
      end]],
    }, { env = c:env { OTEL_SDK_DISABLED = "true" } })
    local child, status = table.unpack(s:await(id, "done").result)
    assert.same({ meta, 1 }, { s.q:get(child).meta, status })
    assert.not_matches("libcurl", scratch.read(("/proc/%d/maps"):format(worker.pid)))
    worker:signal "TERM"
    assert.equal(0, worker:wait())
    assert.not_matches("trace_id", worker.stderr)
    assert.same({}, c.server:requests())
  end)
end)
