local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local hurry = require "spec.support.hurry"
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"

describe("when PostgreSQL stops", function()
  it("outcomes are written later, and handlers that outlast the lease are stopped", function()
    local server = cluster.start()
    local s = scene.new(database.create { cluster = server })
    local ended, cut = s:enqueue "feed", s:enqueue "slow"
    local worker = s:start({
      feed = [[return function(task)
        note "began"
        pcall(task.db.query, task.db, "select pg_sleep(600)")
      end]],
      slow = [[return function(task) note "slow" return task.attempt > 1 or hold "never" end]],
    }, "--lease", "2s")
    s:await_notes "began"
    local runner = s:await_notes("slow")[1]
    server:stop "immediate"
    worker:wait_for "lease_lost"
    s:await_death(runner)
    server:start()
    assert.equal("done 1: 1, done 2: 1", s:settle())
    assert.same({ "", "lost" }, { s:kinds(ended), s:kinds(cut) })
    assert.equal(1, #s:notes "began")
  end)
end)

describe("on a faulty network", function()
  local s, link
  before_each(function()
    s = scene.new()
    link = proxy.start(s.db)
  end)

  it("dropped connections cost a running task nothing, and wake-ups come back", function()
    local id = s:enqueue "feed"
    local worker = s:via(link):start({ feed = scene.HELD }, "--poll", "60s")
    s:await_notes "began"
    link:drop()
    worker:wait_for "database_ok connection=listener"
    s:open "end"
    s:await(id, "done")
    s:await_idle(1)
    s:enqueue "feed"
    assert.equal("done 1: 2", s:settle())
  end)

  it("a claim whose reply is lost strands nothing, and costs no attempt", function()
    s:via(link):start({ feed = scene.EMPTY }, "--poll", "60s")
    s:await_idle(1)
    for _ = 1, 3 do
      link:lose_reply "moonq%._claim"
      s:enqueue("feed", {}, { max_attempts = 1 })
      link:wait_for_lost_reply()
      s:settle()
    end
    assert.equal("done 1: 3", s:tally())
  end)

  it("an idle host finds out a silent listener by its test notification", function()
    hurry.checks()
    local worker = s:via(link):start({ feed = scene.EMPTY }, "--poll", "60s", "--lease", "6s")
    s:await_idle(1)
    link:swallow "listen moonq"
    link:restore()
    worker:wait_for "notifications arrive again"
    s:enqueue "feed"
    assert.equal("done 1: 1", s:settle())
  end)

  it("a silent listener and an unanswered claim are both given up and replaced", function()
    hurry.checks()
    local worker = s:via(link):start({ feed = scene.EMPTY }, "--poll", "60s", "--lease", "6s")
    s:await_idle(1)
    link:lose_reply("moonq%._claim", "hang")
    s:enqueue "feed"
    link:wait_for_lost_reply()
    link:swallow "listen moonq"
    link:restore()
    worker:wait_for "did not answer in time"
    assert.equal("done 1: 1", s:settle())
    -- The listener is found out by a test notification, or sooner if it has sent a request.
    eventually(function()
      return worker.stderr:find "notifications arrive again"
        or worker.stderr:find "database_ok connection=listener"
    end)
    s:enqueue "feed"
    assert.equal("done 1: 2", s:settle())
  end)

  it("SIGTERM works while nothing answers, and says what could not be written", function()
    s:enqueue "feed"
    local worker = s:via(link):start({ feed = scene.HELD }, "--grace", "0")
    s:await_notes "began"
    link:swallow()
    worker:signal "TERM"
    assert.equal(1, worker:wait())
    assert.matches("1 outcomes? could not be written", worker.stderr)
  end)
end)
