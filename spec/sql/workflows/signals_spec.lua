-- A signal is never lost in silence.
local cli = require "spec.support.cli"
local flow = require "spec.support.flow"
local sandbox = require "spec.support.sandbox"
local scene = require "spec.support.scene"
local testing = require "moonq.testing"

local function nothing() end

describe("a signal", function()
  local q

  setup(function()
    q = sandbox.database { undo = nothing }
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
  end)

  local function start(run)
    local id = q:enqueue("flow", {}, { max_attempts = 1 })
    testing.drain { flow = run, undo = nothing }
    return id
  end

  local function result_of(id)
    testing.drain()
    return q:get(id).result
  end

  local function offer(task)
    local value, why = task:wait_signal("accept", "1h")
    return { value or why, task:wait_signal("accept", 0) or "none" }
  end

  it("is late if it was sent after the deadline, and is kept for the next wait", function()
    local id = start(offer)
    testing.advance("61m")
    q:signal(id, "accept", "yes")
    assert.same({ "timeout", "yes" }, result_of(id))
  end)

  it("is in time if it was sent before the deadline, however late a worker looks", function()
    local id = start(offer)
    testing.advance("59m")
    q:signal(id, "accept", "yes")
    testing.advance("1d")
    assert.same({ "yes", "none" }, result_of(id))
  end)

  it("leaves no review behind when it ends a wait early", function()
    local id = start(offer)
    assert.equal(1, flow.count(q, "moonq._reviews where kind = 'timeout'"))
    q:signal(id, "accept", "yes")
    result_of(id)
    assert.equal(0, flow.count(q, "moonq._reviews where kind = 'timeout'"))
  end)

  it("is given back in its place by a wait that a retry forgets, and by no other", function()
    local is_mended = false
    local id = start(function(task)
      local kept = task:wait_signal("go")
      task:step("charge", nothing, { undo = "undo" })
      local first = task:wait_signal("go")
      local _, second = task:wait_any("any", { signals = "go" })
      assert(is_mended)
      return { kept, first, second, (task:wait_signal("go")) }
    end)
    for n = 1, 4 do
      q:signal(id, "go", n)
    end
    testing.drain()
    assert(q:retry(id))
    testing.drain()
    is_mended = assert(q:retry(id))
    assert.same({ 1, 2, 3, 4 }, result_of(id))
    assert.equal(0, flow.count(q, "moonq._signals"))
  end)
end)

describe("a signal that is unread at its task's end", function()
  it("is logged once, and is in `moonq show`, however the task has ended", function()
    local s = scene.new()
    local ids = {}
    for _, name in ipairs { "returns", "fails", "deaf", "cancelled", "later" } do
      ids[name] = s.q:enqueue(name, {}, { delay = name == "later" and "1h" or nil })
      s.q:signal(ids[name], "go", "first")
      s.q:signal(ids[name], "go", "second")
    end
    s.q:cancel(ids.cancelled)
    local handlers = {
      returns = "return function(task) task:wait_signal('go') end",
      fails = "return function(task) task:fail(task:wait_signal('go')) end",
      deaf = scene.EMPTY,
    }
    local log = s:drain(handlers).stderr .. s:drain(handlers).stderr
    local function mentions(name)
      local found = {}
      for line in log:gmatch("[^\n]+") do
        found[#found + 1] = line:find(ids[name], 1, true) and line:match("%d unread signals?")
          or nil
      end
      return table.concat(found, ", ")
    end
    assert.same(
      { "1 unread signal", "1 unread signal", "2 unread signals", "2 unread signals", "" },
      {
        mentions "returns",
        mentions "fails",
        mentions "deaf",
        mentions "cancelled",
        mentions "later",
      }
    )

    local moonq = cli.on(s.db)
    assert.matches('\nUnread signals\n[^\n]*\ngo [^\n]* "second"$', moonq.ok("show", ids.returns))
    local shown = moonq.json("show", ids.deaf)
    assert.same({ 2, "first" }, { shown.unread_signal_count, shown.unread_signals[1].value })
  end)

  it("is left for later while somebody has locked it, which holds up no host", function()
    local s = scene.new()
    local id = s.q:enqueue("deaf")
    s.q:signal(id, "go")
    s.q:cancel(id)
    local lock = s:transaction("select from moonq._signals for update")
    s.q:query("set lock_timeout = '5s'")
    assert.equal(0, flow.count(s.q, "moonq._find_unread_signals()"))
    lock:query("commit")
    assert.equal(1, flow.count(s.q, "moonq._find_unread_signals()"))
  end)
end)
