-- Streams and files in each kind of handler, under a host and under q:work.
local core = require "moonq.core"
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local uv = require "luv"

uv.os_setenv("no_proxy", "*")

describe("streams and files in handlers", function()
  local s

  before_each(function()
    s = scene.new()
  end)

  it("work in plain, cooperative and batch ones, under a host and under q:work", function()
    local server = http_server.replying [[{ stream = function(send, wait)
      send("data: a") wait(0.01) send(request.length .. "\n\n") end }]]
    local relay = [[
      local http = require "moonq.http"
      local function relay(task)
        local url, path = task.payload.url, task.payload.directory .. "/" .. task.id
        assert(http.request { url = url, to_file = path })
        local reply <close> = assert(http.stream { url = url, body_file = path })
        return reply:events()().data
      end ]]
    local handlers = host.directory {
      plain = relay .. "return relay",
      cooperative = relay .. "return { cooperative = true, run = relay }",
      batch = relay .. [[return { batch = { size = 2, wait = 0 }, run = function(batch)
        for _, task in ipairs(batch) do task:complete(relay(task)) end
      end }]],
    }
    local function enqueue_each()
      for _, name in ipairs { "plain", "cooperative", "batch" } do
        s:enqueue(name, { url = server.url, directory = s.directory })
      end
    end
    enqueue_each()
    host.drain(s.db, handlers)
    enqueue_each()
    s.q:work(handlers, { drain = true })
    assert.equal("done 1: 6", s:tally())
    assert.equal(6, s:value [[select count(*) from moonq.tasks where result = '"a10"']])
  end)

  it("let cooperative tasks read side by side, and fail only the one that stalls", function()
    local server = http_server.replying [[{ stream = function(send, wait)
      send("first\n") wait() send(request.path) end }]]
    s:start({
      read = ([[return { cooperative = true, max_attempts = 1, run = function(task)
        local timeout = task.payload == 1 and 0.3 or 60
        local request = { url = %q .. task.payload, timeout = timeout }
        local reply <close> = assert(moonq.http.stream(request))
        note(task.payload == 1 and "hasty" or "read", reply:lines()())
        return reply:lines()()
      end }]]):format(server.url .. "/"),
    }, "--concurrency", 50)
    s:enqueue_series("read", 50)
    s:await_notes("read", 49)
    s:await_value(1, "select count(*) from moonq.tasks where error like '%nothing was sent%'")
    s:await_value(49, "select count(*) from moonq.tasks where status = 'running'")
    server:release()
    assert.equal("done 1: 49, error 1: 1", s:settle())
    assert.equal(
      49,
      s:value "select count(*) from moonq.tasks where result #>> '{}' = '/' || payload::text"
    )
  end)

  for kind, cooperative in pairs { plain = false, cooperative = true } do
    it(
      ("hang up and leave no file when a %s task is cancelled or times out"):format(kind),
      function()
        local server =
          http_server.replying [[{ stream = function(send, wait) send("part") wait() end }]]
        local directory = scratch()
        local source = [[return { cooperative = %s, timeout = %q, max_attempts = 1, run = function()
        assert(moonq.http.request { url = %q, to_file = %q })
      end }]]
        s:start {
          patient = source:format(cooperative, "1m", server.url, directory .. "/a"),
          hasty = source:format(cooperative, "1s", server.url, directory .. "/b"),
        }
        local patient = s:enqueue("patient")
        server:wait_for_requests(1)
        local hasty = s:enqueue("hasty")
        s.q:cancel(patient)
        s:await(hasty, "error")
        assert.equal("timeout", s:kinds(hasty))
        for _, request in ipairs(server:requests()) do
          server:wait_for_hangup(request.connection)
        end
        assert.same({}, core.list_directory(directory))
      end
    )
  end
end)
