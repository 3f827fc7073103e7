local eventually = require "spec.support.eventually"
local http = require "moonq.http"
local json = require "moonq.json"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"

local s
before_each(function()
  s = scene.new()
end)

describe("the log", function()
  local function log_of(format)
    local id = s:enqueue "feed"
    local target = { url = s.db:url_with { password = "kaiserschmarrn" } }
    local worker = s:via(target):drain({
      feed = [[return { backoff = 0, run = function(task)
        task:log 'two\nlines \27[31m"\xff'
        io.stderr:write "grumble\n"
        assert(task.attempt > 1, "asleep")
      end }]],
    }, "--log-format", format)
    assert.equal("", worker.stdout)
    assert.not_matches("kaiserschmarrn", worker.stderr)
    return worker.stderr, id
  end

  it("is one line for each event, with no control character and no password", function()
    local log, id = log_of "text"
    assert.equal("", (log:gsub("%d+%-%d+%-%d+T[%d:.]+Z %a+ +[%l_]+[^%c]*\n", "")))
    for _, line in ipairs {
      " info  started worker=",
      " info  log type=feed id=" .. id .. [[ attempt=1: two\nlines \u001b[31m"]],
      " warn  retrying type=feed id=" .. id .. " attempt=1 kind=error",
      " info  done type=feed id=" .. id .. " attempt=2 took=",
      ": grumble\n",
    } do
      assert.matches(line, log, 1, true)
    end
  end)

  it("is one object for each event with --log-format json", function()
    local log, id = log_of "json"
    local events = {}
    for line in log:gmatch "[^\n]+" do
      local event = json.decode(line)
      events[event.event] = event
    end
    assert.equal('two\nlines \27[31m"\u{FFFD}', events.log.message)
    assert.same(
      { "warn", id, 1 },
      { events.retrying.level, events.retrying.id, events.retrying.attempt }
    )
    assert.matches("asleep", events.retrying.message)
    assert.is_number(events.done.took)
  end)
end)

describe("--health", function()
  local port

  local function get(path)
    return assert(http.request { url = ("http://127.0.0.1:%s%s"):format(port, path) })
  end

  local function await_health(status)
    eventually(function()
      return assert.equal(status, get("/healthz").status)
    end)
  end

  local function start(target, handlers, ...)
    local worker = s:via(target):start(handlers, "--health", "127.0.0.1:0", ...)
    port = worker:wait_for "listening on 127.0.0.1 port (%d+)"
    return worker
  end

  it("serves metrics that promtool accepts", function()
    s:enqueue_series("quick", 3)
    s:enqueue("raise", {}, { max_attempts = 1 })
    s:enqueue "held"
    start(s.db, { quick = scene.EMPTY, raise = "return error", held = scene.HELD })
    local metrics = eventually(function()
      local body = get("/metrics").body
      assert.matches('attempts_total{outcome="done"} 3\n', body)
      assert.matches('attempts_total{outcome="error"} 1\n', body)
      return assert.matches("running_tasks 1\n", body) and body
    end)
    assert.equal(404, get("/").status)
    if process.run({ "sh", "-c", "command -v promtool" }).code ~= 0 then
      pending "promtool is not installed: run `sh .ci/packages.sh extra`"
    end
    process.output { "promtool", "check", "metrics", stdin = metrics }
  end)

  it("is well only while the host holds its lease and isn't stopping", function()
    local link = proxy.start(s.db)
    local worker = start(link, { feed = scene.HELD }, "--lease", "2s")
    await_health(200)
    link:swallow()
    await_health(503)
    link:restore()
    link:drop()
    await_health(200)
    s:enqueue "feed"
    s:await_notes "began"
    worker:signal "TERM"
    await_health(503)
  end)

  it("stops the host if the address is taken", function()
    start(s.db, { feed = scene.EMPTY })
    local second = s:spawn({ feed = scene.EMPTY }, "--health", port)
    assert.equal(1, second:wait())
    assert.matches("cannot listen on 127.0.0.1:" .. port, second.stderr)
  end)
end)
