-- Tracing in a process that runs handlers itself. Each program is a process of its own, as the
-- variables are read once.
local collector = require "spec.support.collector"
local json = require "moonq.json"
local process = require "spec.support.process"
local scene = require "spec.support.scene"

local HANDLERS = [[
  local moonq = require "moonq"
  local handlers = {
    order = function(task)
      task:step("charge", function()
        moonq.http.request { url = "http://127.0.0.1/own" }
        moonq.http.request { url = "http://127.0.0.1/stranger", public_only = true }
        moonq.http.request { url = "http://127.0.0.1/given", headers = { Traceparent = "given" } }
        task.db:enqueue_many { { type = "index" }, { type = "index" } }
        print(moonq.exec({ "env" }).stdout)
      end)
      task:step("ship", function() task:fail "No ship." end)
    end,
    index = { batch = { size = 2 }, run = function(batch) batch[1]:fail "No." end },
  }
  local stub = moonq.testing.stub_http()
]]

-- It exits without closing its Lua state, so only the call that ran the handlers can have flushed.
local REPORT = [[
  for _, request in ipairs(stub.requests) do print(request.url, request.headers.traceparent) end
  os.exit(true, false)
]]

local TREE = "process order\n  step charge\n    GET\n    GET\n    GET\n  step ship\nprocess index"

describe("a program that runs handlers", function()
  local s

  before_each(function()
    s = scene.new()
  end)

  local function run(source, c)
    local env = c:env {
      DATABASE_URL = s.db.url,
      OTEL_EXPORTER_OTLP_HEADERS = "key=SECRET",
      OTEL_EXPORTER_OTLP_TIMEOUT = "0",
      OTEL_BSP_SCHEDULE_DELAY = "600000",
    }
    local done = process.run { process.LUA, "-e", source, env = env }
    assert.equal(0, done.code, done.stderr)
    return done
  end

  for name, source in pairs {
    ["q:work"] = [[local q = moonq.connect()
      q:enqueue("order", nil, options)
      q:work(handlers, { drain = true })]],
    ["moonq.testing"] = [[
      moonq.testing.database { handlers = handlers, server = os.getenv "DATABASE_URL" }
      moonq.testing.run("order", nil, options)
      moonq.testing.drain()]],
  } do
    it("traces them under " .. name, function()
      local c = collector.start()
      local options = ("local options = { meta = { traceparent = %q } } "):format(
        collector.TRACEPARENT
      )
      local printed = run(HANDLERS .. options .. source .. REPORT, c).stdout
      assert.equal(TREE, c:tree())
      local order, charge, batch =
        c:span "process order", c:span "step charge", c:span "process index"
      assert.same({ collector.TRACE_ID, collector.SPAN_ID }, { order.traceId, order.parentSpanId })
      assert.same(
        { "No ship.", "No ship." },
        { order.status.message, c:span("step ship").status.message }
      )
      assert.same(
        { charge.spanId, charge.spanId },
        { batch.links[1].spanId, batch.links[2].spanId }
      )
      assert.equal(1, batch.at["moonq.batch.failed_count"])

      local start = "00-" .. collector.TRACE_ID .. "-"
      assert.matches("TRACEPARENT=" .. start .. charge.spanId .. "-01\n", printed, 1, true)
      assert.matches("/own\t" .. start .. c:spans("GET")[1].spanId .. "-01\n", printed, 1, true)
      assert.matches("/stranger\tnil\n.*/given\tgiven\n", printed)
      assert.not_matches("SECRET", printed .. json.encode(c:spans()))
    end)
  end

  it("goes on when the collector hangs, and says what that cost", function()
    local c = collector.start "return function() return { hold = true } end"
    local done = run(
      [[local q = require("moonq").connect()
      for _ = 1, 30 do
        q:enqueue "feed"
        q:work({ feed = function() end }, { drain = true })
      end]],
      c
    )
    assert.equal("done 1: 30", s:tally())
    assert.matches("^moonq: dropped 30 spans, as the collector did not answer", done.stderr)
  end)
end)
