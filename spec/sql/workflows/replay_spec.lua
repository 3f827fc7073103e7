-- A replay sees what the first run saw, whatever has happened to the world or to the code since.
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local meter = require "spec.support.meter"
local sandbox = require "spec.support.sandbox"
local scene = require "spec.support.scene"
local testing = require "moonq.testing"

local q, is_mended

local function child(task)
  return (is_mended or not task.payload.fails) and "paid" or task:fail("declined")
end

local function deploy(run)
  testing.drain { flow = run, child = child }
end

local function start(run, settings)
  local id = q:enqueue("flow", {}, settings)
  deploy(run)
  return id
end

local function signal(id, name)
  q:signal(id, name)
  testing.drain()
  return q:get(id)
end

local function nothing() end

describe("in a workflow,", function()
  setup(function()
    q = sandbox.database { child = child }
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
    is_mended = false
  end)

  describe("an await", function()
    it("gives the same result after its child is pruned", function()
      local id = start(function(task)
        local paid = task:await(task:spawn("charge", "child"))
        return task:wait_signal("go") and paid
      end)
      q:query("delete from moonq.tasks where type = 'child'")
      assert.equal("paid", signal(id, "go").result)
    end)

    it("gives the same failure after its child is retried, once the task has gone on", function()
      local id = start(function(task)
        local paid = task:await_all { task:spawn("charge", "child", { fails = true }) }
        task:step(paid and "ship" or "apologise", nothing)
        return task:wait_signal("go") and paid ~= nil
      end)
      is_mended = q:retry(q:list({ type = "child" })[1].id)
      testing.drain()
      assert.is_false(signal(id, "go").result)
    end)

    it("asks again about a failure that the task went no further than", function()
      local id = start(function(task)
        return task:await(task:spawn("charge", "child", { fails = true })) or task:fail("no")
      end)
      is_mended = q:retry(id, { children = true })
      testing.drain()
      assert.equal("paid", q:get(id).result)
    end)
  end)

  describe("a step with attempts of its own", function()
    local function flaky(calls, failures)
      return function(task)
        local value, why = task:step("ship", function()
          calls[#calls + 1] = task.attempt
          return #calls > failures and "sent" or error("no carrier", 0)
        end, { max_attempts = 3, backoff = "1h" })
        return task:wait_signal("go") and { value = value, why = why }
      end
    end

    local function pass(duration)
      testing.advance(duration)
      testing.drain()
    end

    it("waits its backoff, and costs the task no attempt", function()
      local calls = {}
      local id = start(flaky(calls, 1), { max_attempts = 1 })
      pass("59m")
      assert.same({ 1 }, calls)
      pass("1m")
      assert.same({ value = "sent" }, signal(id, "go").result)
      assert.same({ { 1, 1 }, 2 }, { calls, q:steps(id)[1].attempts })
    end)

    it("spends one on a value that can't be stored", function()
      local calls = 0
      local id = start(function(task)
        local _, why = task:step("ask", function()
          calls = calls + 1
          return ("é"):sub(1, 1)
        end, { max_attempts = 2, backoff = 0 })
        return why
      end)
      assert.matches('step "ask": value .*UTF%-8', q:get(id).result)
      assert.same({ 2, 1 }, { calls, q:get(id).attempt })
    end)

    it("returns its last failure once they are spent, in every replay", function()
      local calls = {}
      local id = start(flaky(calls, 3))
      pass("1h")
      pass("1h")
      assert.same({ why = "no carrier" }, signal(id, "go").result)
      assert.same({ 3, 3 }, { #calls, flow.count(q, "moonq.failures") })
    end)
  end)

  it("spawn_many enqueues its children once, and returns their ids in order", function()
    local id = start(function(task)
      local ids = task:spawn_many("all", {
        { type = "child", payload = { n = 1 } },
        { type = "child", payload = { n = 2 }, queue = "other" },
      })
      task:await_all(ids)
      return task:wait_signal("go") and { ids, task:spawn_many("none", {}) }
    end)
    local ids, none = table.unpack(signal(id, "go").result)
    assert.same({ 1, "other", {} }, { q:get(ids[1]).payload.n, q:get(ids[2]).queue, none })
    assert.equal(2, #q:list { parent_id = id })
  end)

  it("patched is false only for a task that passed the point under the old code", function()
    local function version(has_patch)
      return function(task)
        task:wait_signal("before")
        local is_patched = has_patch and task:patched("new")
        task:wait_signal("after")
        task:wait_signal("end")
        return is_patched
      end
    end
    local early, late = start(version(false)), start(version(false))
    signal(late, "before")
    deploy(version(true))
    local fresh = start(version(true))
    for id, expected in pairs { [early] = true, [late] = false, [fresh] = true } do
      signal(id, "before")
      signal(id, "after")
      assert.equal(expected, signal(id, "end").result)
    end
  end)

  it("the signal that is waited for wakes it, after new code and then the old again", function()
    local function old(task)
      return task:wait_signal("approve")
    end
    local id = start(old)
    assert(q:cancel(id) and q:retry(id))
    deploy(function(task)
      task:wait_signal("review", "1h")
    end)
    assert(q:cancel(id) and q:retry(id))
    deploy(old)
    testing.advance("2h")
    assert.equal(0, testing.drain())
    assert.is_true(signal(id, "approve").result)
  end)

  it("a cancel reaches a grandchild through a child that is done", function()
    local id = start(function(task)
      if task.parent_id then
        return task:spawn("grandchild", "unserved")
      end
      task:await(task:spawn("child", "flow"))
      task:wait_signal("never")
    end)
    q:cancel(id)
    assert.equal("cancelled", q:list({ type = "unserved" })[1].status)
  end)

  it("a wait ends although the owner has moved the task to another queue", function()
    local needed = q:enqueue("unserved")
    local id = start(function(task)
      task:await(needed)
      return task:wait_signal("go")
    end)
    q:query("update moonq.tasks set queue = 'moved' where status = 'waiting'")
    q:cancel(needed)
    testing.drain()
    q:query("update moonq.tasks set queue = 'moved again' where status = 'waiting'")
    assert.is_true(signal(id, "go").result)
  end)
end)

it("ten times as many awaits in turn cost about ten times the statements", function()
  local s = scene.new(database.create { cluster = meter.start_cluster() })
  local m = meter.new(s.db)
  local function statements(count)
    s:enqueue("flow", count)
    return m:measure(function()
      s:via(m):drain {
        child = scene.EMPTY,
        flow = [[return function(task)
          for i = 1, task.payload do task:await(task:spawn("child " .. i, "child")) end
        end]],
      }
    end).statements
  end
  local few, many = statements(8), statements(80)
  assert.equal("done 1: 90", s:tally())
  assert(many <= 15 * few, ("%d statements for 8, and %d for 80"):format(few, many))
end)
