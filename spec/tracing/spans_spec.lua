local collector = require "spec.support.collector"
local http_server = require "spec.support.http_server"
local json = require "moonq.json"
local scene = require "spec.support.scene"

local TRACE_ID, SPAN_ID = collector.TRACE_ID, collector.SPAN_ID
local TRACED = { meta = { traceparent = collector.TRACEPARENT } }

local function context_of(span)
  return ("00-%s-%s-01"):format(span.traceId, span.spanId)
end

describe("a host that traces", function()
  local s, c

  before_each(function()
    s, c = scene.new(), collector.start()
  end)

  local function drain(handlers, ...)
    return s:drain(handlers, { env = c:env { TRACESTATE = "the=host" } }, ...)
  end

  it("follows a trace from a producer, through a workflow and its child, outwards", function()
    local api = http_server.start()
    local meta = { traceparent = collector.TRACEPARENT, tracestate = "shop=1" }
    local id = s:enqueue("order", { url = api.url, card = "SECRET" }, { meta = meta, queue = "q" })
    local worker = drain({
      order = [[return function(task)
        task:step("charge", function()
          task:log "charging"
          local url = task.payload.url:gsub("//", "//me:SECRET@") .. "/SECRET?SECRET"
          moonq.http.request { url = url, headers = { key = "SECRET" }, body = "SECRET" }
        end)
        local seen = task:await(task:spawn("pack", "pack"))
        return task:transaction("record", function() return { seen, "SECRET" } end)
      end]],
      pack = [[return { command = { "sh", "-c", 'echo "\\"$TRACEPARENT $TRACESTATE\\""' } }]],
    }, "--log-format", "json", "--concurrency", "1")

    local tree = { "process order", "  step charge", "    POST", "  process pack" }
    assert.equal(table.concat(tree, "\n") .. "\nprocess order\n  transaction record", c:tree())
    for _, span in ipairs(c:spans()) do
      assert.same({ TRACE_ID, "shop=1" }, { span.traceId, span.traceState })
      assert.is_nil(span.status)
    end
    local first, second = table.unpack(c:spans "process order")
    assert.same({ SPAN_ID, SPAN_ID, 5 }, { first.parentSpanId, second.parentSpanId, first.kind })
    assert.same({
      ["messaging.system"] = "moonq",
      ["messaging.operation.name"] = "process",
      ["messaging.operation.type"] = "process",
      ["messaging.destination.name"] = "order",
      ["messaging.message.id"] = id,
      ["moonq.queue"] = "q",
      ["moonq.attempt"] = 1,
      ["moonq.outcome"] = "waiting",
    }, first.at)
    assert.equal("done", second.at["moonq.outcome"])
    assert.same({
      ["http.request.method"] = "POST",
      ["http.response.status_code"] = 200,
      ["url.scheme"] = "http",
      ["server.address"] = "127.0.0.1",
      ["server.port"] = api.port,
    }, c:span("POST").at)
    assert.is_true(math.abs(first.began / 1e9 - os.time()) < 600)

    local sent = api:requests()[1].headers
    assert.same({ context_of(c:span "POST"), "shop=1" }, { sent.traceparent, sent.tracestate })
    assert.equal(context_of(c:span "process pack") .. " shop=1", s.q:get(id).result[1])
    assert.not_matches("SECRET", json.encode(c.server:requests()))
    local events = {}
    for line in worker.stderr:gmatch("[^\n]+") do
      local entry = json.decode(line)
      events[entry.event] = entry.trace_id
    end
    assert.same({ log = TRACE_ID, waiting = TRACE_ID, done = TRACE_ID }, events)
  end)

  it("has a span for a timeout, a crash and a memory failure, and for the step in it", function()
    local api = http_server.start "return function() return { hold = true } end"
    local bodies = {
      timeout = "moonq.http.request { url = task.payload }",
      crash = "os.exit(3)",
      memory = "local all = {} for i = 1, 1e9 do all[i] = ('x'):rep(1e5) .. i end",
      error = "error 'no food'",
    }
    local handlers = {}
    for kind, body in pairs(bodies) do
      local source = [[return { max_attempts = 1, timeout = %s, memory = "8MB", run = function(task)
        task:step(task.type, function() %s end)
      end }]]
      handlers[kind] = source:format(kind == "timeout" and 1.5 or 60, body)
      s:enqueue(kind, api.url)
    end
    drain(handlers)
    local messages =
      { timeout = "timed out after", crash = "status 3", memory = "8 MB", error = "no food" }
    for kind, message in pairs(messages) do
      local attempt, step = c:span("process " .. kind), c:span("step " .. kind)
      assert.same({ kind, "failed" }, { attempt.at["error.type"], attempt.at["moonq.outcome"] })
      assert.equal(2, attempt.status.code)
      assert.matches(message, attempt.status.message)
      assert.same({ attempt.spanId, kind }, { step.parentSpanId, step.at["error.type"] })
    end
    local request = c:span "GET"
    assert.equal(c:span("step timeout").spanId, request.parentSpanId)
    assert.equal("timeout", request.at["error.type"])
  end)

  it("marks the steps and requests that fail in an attempt that doesn't", function()
    local api = http_server.start [[return function(request)
      return { status = request.path == "/" and 302 or 404, headers = { location = "/gone" } }
    end]]
    s:enqueue("feed", api.url)
    drain {
      feed = [[return function(task)
        pcall(task.step, task, "raises", function() error "oh" end)
        task:step("spent", function() return nil, "dear" end, { max_attempts = 1 })
        moonq.http.request { url = task.payload, follow_redirects = true }
        moonq.http.request { url = task.payload, method = "PUT", public_only = true }
      end]],
    }
    assert.equal("process feed\n  step raises\n  step spent\n  GET\n  GET\n  PUT", c:tree())
    assert.is_nil(c:span("process feed").status)
    assert.matches("oh", c:span("step raises").status.message)
    assert.equal("dear", c:span("step spent").status.message)
    assert.equal("private", c:span("PUT").at["error.type"])
    for i, span in ipairs(c:spans "GET") do
      assert.equal(i == 2 and "404" or nil, span.at["error.type"])
      assert.equal(context_of(span), api:requests()[i].headers.traceparent)
    end
  end)

  it("keeps a stream's span open until its body ends, fails or is given up", function()
    local api = http_server.start [[return function(request)
      local cut = "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nshort"
      local replies = { GET = { body = "a\nb\n" }, PUT = { raw = cut }, POST = { status = 429 } }
      return replies[request.method]
    end]]
    s:enqueue("chat", api.url)
    drain {
      chat = [[return function(task)
        local function read(method)
          local reply <close> = assert(moonq.http.stream { url = task.payload, method = method })
          if reply.status == 429 then task:snooze "1h" end
          for line in reply:lines() do task:step(method .. line, print) end
        end
        read "GET"
        pcall(read, "PUT")
        read "POST"
      end]],
    }
    local whole, cut, refused = c:span "GET", c:span "PUT", c:span "POST"
    assert.same({ 200 }, { whole.at["http.response.status_code"], whole.status })
    assert.is_true(whole.ended > c:span("step GETa").ended)
    assert.same({ "connection", "429" }, { cut.at["error.type"], refused.at["error.type"] })
    assert.equal("snoozed", c:span("process chat").at["moonq.outcome"])
  end)

  it("keeps apart the traces of cooperative tasks that run at once", function()
    local api = http_server.start "return function() return { delay = 0.02 } end"
    for _ = 1, 20 do
      s:enqueue("fetch", api.url)
    end
    drain({
      fetch = [[return { cooperative = true, run = function(task)
        task:step("fetch", function()
          moonq.sleep(0.01)
          moonq.http.request { url = task.payload .. "/" .. task.id }
        end)
      end }]],
    }, "--concurrency", "20")
    assert.equal(("process fetch\n  step fetch\n    GET"):rep(20, "\n"), c:tree())
    local traces = {}
    for _, span in ipairs(c:spans "process fetch") do
      traces["/" .. span.at["messaging.message.id"]] = span.traceId
    end
    for _, request in ipairs(api:requests()) do
      assert.equal(traces[request.path], request.headers.traceparent:sub(4, 35))
    end
  end)

  it("gives a batch one span, with links to its tasks' parents", function()
    local other = "00-" .. ("c"):rep(32) .. "-" .. ("d"):rep(16) .. "-00"
    local first = s:enqueue("index", 1, TRACED)
    s:enqueue("index", 2, { meta = { traceparent = other } })
    s:enqueue("index", 3)
    local worker = drain {
      index = [[return { batch = { size = 3 }, run = function(batch)
        batch:log "indexing"
        batch.db:enqueue("next", 0)
        for _, task in ipairs(batch) do task.db:enqueue("next", task.payload) end
        batch[2]:fail "No."
      end }]],
    }
    local span = c:span "process index"
    assert.is_nil(span.parentSpanId)
    assert.same({ 3, 1 }, {
      span.at["messaging.batch.message_count"],
      span.at["moonq.batch.failed_count"],
    })
    assert.same({ code = 2, message = "No." }, span.status)
    assert.same(
      { 2, TRACE_ID, SPAN_ID },
      { #span.links, span.links[1].traceId, span.links[1].spanId }
    )
    assert.equal(first, collector.by_name(span.links[1].attributes)["messaging.message.id"])
    local passed_on = [[select string_agg(meta ->> 'traceparent', ' ' order by payload)
      from moonq.tasks where type = 'next']]
    local own = context_of(span)
    assert.equal(table.concat({ own, collector.TRACEPARENT, other, own }, " "), s:value(passed_on))
    assert.equal(4, select(2, worker.stderr:gsub("trace_id=" .. span.traceId, "")))
  end)

  it("continues the trace in all that a handler enqueues, unless told otherwise", function()
    s:enqueue("feed", s.db.url, { meta = { tenant = "zoo" } })
    drain {
      listener = "return { topics = { 'news' }, run = function() end }",
      feed = [[return function(task)
        task:spawn_many("children", { { type = "carried" } })
        task.db:enqueue("carried")
        task.db:enqueue_many { { type = "carried" } }
        task.db:publish("news")
        local q <close> = moonq.connect(task.payload)
        q:enqueue("carried")
        q:enqueue("own", nil, { meta = { traceparent = "mine" } })
        q:enqueue("full", nil, { meta = { text = ("x"):rep(4050) } })
      end]],
    }
    local types = [[select string_agg(type, ' ' order by type) from moonq.tasks
      where meta ->> 'traceparent' is not distinct from $1]]
    local context = context_of(c:span "process feed")
    assert.equal("carried carried carried carried listener", s:value(types, context))
    assert.equal("own", s:value(types, "mine"))
    assert.equal("feed full", s:value(types, nil))
    assert.equal(5, s:value "select count(*) from moonq.tasks where meta ->> 'tenant' = 'zoo'")
  end)

  it("starts a new trace after a malformed traceparent, and keeps its retries in it", function()
    local ids = TRACE_ID .. "-" .. SPAN_ID
    local malformed = {
      "",
      7,
      { traceparent = collector.TRACEPARENT },
      collector.TRACEPARENT:upper(),
      collector.TRACEPARENT:sub(1, -2),
      collector.TRACEPARENT .. "-more",
      "ff-" .. ids .. "-01",
      "01-" .. ids .. "-01more",
      "00-" .. ids .. '-0"',
      "00-" .. ("0"):rep(32) .. "-" .. SPAN_ID .. "-01",
      "00-" .. TRACE_ID .. "-" .. ("0"):rep(16) .. "-01",
    }
    for _, value in ipairs(malformed) do
      s:enqueue("bad", nil, { meta = { traceparent = value, tracestate = "a=1" } })
    end
    local awkward = { a = '{"\\', b = "traceparent", tracestate = "a=1\r\nb: 2" }
    awkward.traceparent = "01-" .. ids .. "-01-more"
    s:enqueue("good", nil, { meta = awkward })
    drain {
      good = [[return { command = { "sh", "-c", '! printenv TRACESTATE' }, max_attempts = 1 }]],
      bad = "return { backoff = 0, run = function(task) assert(task.attempt > 1) end }",
    }
    local attempts = {}
    for _, span in ipairs(c:spans "process bad") do
      assert.same({}, { span.parentSpanId, span.traceState })
      attempts[span.traceId] = (attempts[span.traceId] or "") .. span.at["moonq.attempt"]
    end
    assert.is_nil(attempts[TRACE_ID])
    assert.equal(2 * #malformed, #c:spans "process bad")
    for _, numbers in pairs(attempts) do
      assert.equal("12", numbers)
    end
    local good = c:span "process good"
    assert.same(
      { TRACE_ID, SPAN_ID },
      { good.traceId, good.parentSpanId, good.traceState, good.status }
    )
  end)

  it("has a span for each task that started, and none for one that only waited", function()
    local worker = s:start(
      { quick = scene.EMPTY, held = scene.HELD },
      { env = c:env() },
      "--concurrency",
      "1",
      "--grace",
      "0s"
    )
    s:enqueue_series("quick", 300)
    s:settle()
    s.q:enqueue_many { { type = "held" }, { type = "quick" }, { type = "quick" } }
    s:await_notes "began"
    worker:signal "TERM"
    assert.equal(0, worker:wait())
    assert.equal(300, #c:spans "process quick")
    local released = c:span "process held"
    assert.same({ "released" }, { released.at["moonq.outcome"], released.status })
  end)
end)
