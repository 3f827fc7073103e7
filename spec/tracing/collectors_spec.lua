-- Collectors that hang, refuse or are absent.
local collector = require "spec.support.collector"
local eventually = require "spec.support.eventually"
local http = require "moonq.http"
local process = require "spec.support.process"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"

local HANGS = "return function() return { hold = true } end"

describe("a host's collector", function()
  local s

  before_each(function()
    s = scene.new()
  end)

  -- Also returns a function that gives how many spans have been sent, and how many dropped.
  local function start(handlers, c)
    local env = c:env { OTEL_BSP_SCHEDULE_DELAY = "0", OTEL_EXPORTER_OTLP_TIMEOUT = "0" }
    local worker = s:start(handlers, { env = env }, "--health", "127.0.0.1:0")
    local url = ("http://127.0.0.1:%s/metrics"):format(worker:wait_for "port (%d+)")
    return worker,
      function()
        local metrics = assert(http.request { url = url }).body
        local sent, dropped = metrics:match('"sent"} (%d+)\n.*"dropped"} (%d+)\n')
        return tonumber(sent), tonumber(dropped)
      end
  end

  local function await_counts(counts, sent, dropped)
    eventually(function()
      return assert.same({ sent, dropped }, { counts() })
    end)
  end

  it("that hangs delays no task, takes bounded memory, and doesn't hold up the exit", function()
    local c = collector.start(HANGS)
    local worker, counts = start({
      first = scene.EMPTY,
      -- Fifty of these make about 11 MB of spans, which is more than the queue holds.
      busy = [[return function()
        local _ <close> = moonq.testing.stub_http()
        for _ = 1, 400 do moonq.http.request { url = "http://127.0.0.1/" } end
      end]],
    }, c)
    s:enqueue "first"
    c.server:wait_for_requests(1)
    s:enqueue_series("busy", 50)
    assert.equal("done 1: 51", s:settle(120))
    assert.equal(1, #c.server:requests(), "the first request is still unanswered")
    local sent, dropped = counts()
    assert.equal(0, sent)
    assert.is_true(dropped > 0)
    worker:wait_for "warn  tracing: dropped %d+ spans?, as the collector did not keep up"

    worker:signal "TERM"
    assert.equal(0, worker:wait())
    local logged = 0
    for count in worker.stderr:gmatch("dropped (%d+) span") do
      logged = logged + tonumber(count)
    end
    assert.equal(1 + 50 * 401, logged)
  end)

  it("that is absent costs only spans", function()
    local c = collector.start()
    c.server:stop()
    s:enqueue_series("feed", 3)
    local worker = s:drain({ feed = scene.EMPTY }, { env = c:env() })
    assert.equal("done 1: 3", s:tally())
    assert.matches("dropped 3 spans, as the collector did not answer: .*onnect", worker.stderr)
  end)

  it("is tried again only if OTLP allows that, and what it refuses is counted", function()
    local c = collector.start [[return function(request)
      return ({
        { status = 503 },
        {},
        { status = 400 },
        { json = { partialSuccess = { rejectedSpans = "1" } } },
      })[request.number]
    end]]
    local worker, counts = start({ feed = scene.EMPTY }, c)
    for _, expected in ipairs { { 1, 0 }, { 1, 1 }, { 1, 2 }, { 2, 2 } } do
      s:enqueue "feed"
      await_counts(counts, table.unpack(expected))
    end
    local requests = c.server:requests()
    assert.equal(5, #requests)
    assert.equal(requests[1].body, requests[2].body)
    assert.equal(1, requests[5].connection)
    worker:signal "TERM"
    assert.equal(0, worker:wait())
    assert.matches("as the collector refused them\n[^\n]*stopped", worker.stderr)
  end)

  it("gets spans over TLS only if it is trusted, and may ask for a certificate", function()
    local directory = scratch()
    local function openssl(arguments)
      local command = "exec openssl " .. arguments
      return process.spawn { "sh", "-c", command, cwd = directory, stdin = true }
    end
    local make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=collector"
    openssl(make .. " -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"):wait()
    local server = openssl "s_server -key key -cert cert -CAfile cert -Verify 1 -accept 127.0.0.1:0"
    local env = {
      OTEL_EXPORTER_OTLP_ENDPOINT = "https://" .. server:wait_for "ACCEPT (%S+)\n",
      OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE = directory .. "/cert",
      OTEL_EXPORTER_OTLP_CLIENT_KEY = directory .. "/key",
    }
    s:enqueue "feed"
    local doubter = s:drain({ feed = scene.EMPTY }, { env = env })
    assert.matches("dropped 1 span, .*certificate", doubter.stderr)
    assert.not_matches("POST", server.stdout)

    env.OTEL_EXPORTER_OTLP_CERTIFICATE = directory .. "/cert"
    s:enqueue "feed"
    s:spawn({ feed = scene.EMPTY }, "--drain", { env = env })
    server:wait_for "POST /v1/traces"
  end)
end)
