-- A task that arrives among many idle workers must not set them all claiming.
local cleanup = require "spec.support.cleanup"
local database = require "spec.support.database"
local meter = require "spec.support.meter"
local process = require "spec.support.process"
local scene = require "spec.support.scene"
local uv = require "luv"

describe("a new task costs no more claims with ten times the idle", function()
  -- A leader that stalls steps down, and every worker may then claim once. So there are many more
  -- tasks than workers.
  local TASKS = 100
  local server, s
  local pollers -- workers that use the module, each of which also claims once a second unasked

  setup(function()
    server = meter.start_cluster()
  end)

  -- `start(m, n)` starts the nth worker. The first of them serves the queue "q1".
  local function expect_flat(start)
    meter.expect_flat(2, function(size)
      local _ <close> = cleanup.scope()
      s = scene.new(database.create { cluster = server })
      local m = meter.new(s.db)
      pollers = 0
      for n = 1, size do
        start(m, n)
      end
      m:reset()
      local began = uv.hrtime()
      for _ = 1, TASKS do
        s:await(s:enqueue("feed", {}, { queue = "q1" }), "done")
      end
      local polls = pollers * ((uv.hrtime() - began) // 1e9)
      return m:read("call moonq._claim%").statements - polls
    end)
  end

  local function start_host(m, n, ...)
    s:via(m):start({ feed = scene.EMPTY }, "--poll", "1h", "--concurrency", 2, ...)
    s:await_idle(n)
  end

  it("hosts", function()
    expect_flat(start_host)
  end)

  it("hosts that each have a queue", function()
    expect_flat(function(m, n)
      start_host(m, n, "--queue", "q" .. n)
    end)
  end)

  local function start_module_worker(m)
    local WORKER = [[
      local q = require("moonq").connect(%q)
      q:claim { types = "feed" }
      print "ready" io.stdout:flush()
      while true do q:claim { types = "feed", wait = 3600 }:complete() end]]
    process.spawn({ process.LUA, "-e", WORKER:format(m.url) }):wait_for "ready"
    pollers = pollers + 1
  end

  it("workers that use the module", function()
    expect_flat(start_module_worker)
  end)

  it("hosts of other types, beside a worker that steps down for each task", function()
    expect_flat(function(m, n)
      s:via(m):start({ ["other" .. n] = scene.EMPTY }, "--poll", "1h", "--concurrency", 2)
      if n == 1 then
        start_module_worker(m)
      end
      s:await_leaders(n + 1)
    end)
  end)
end)
