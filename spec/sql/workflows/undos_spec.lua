local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local moonq = require "moonq"
local sandbox = require "spec.support.sandbox"
local scene = require "spec.support.scene"
local testing = require "moonq.testing"

local q, undone, refused

local function undo(task)
  if refused[task.payload.step] then
    task:fail("refused")
  end
  table.insert(undone, task.payload.step)
end

local function step(task, name)
  return task:step(name, function(key)
    return key
  end, { undo = "undo" })
end

local function start(run, settings)
  local id = q:enqueue("flow", { order = 7 }, settings)
  testing.drain { flow = run, undo = undo }
  return id
end

local function undo_of(id, name)
  local sql = "select undo_id from moonq.steps where task_id = $1 and name = $2"
  return flow.value(q, sql, id, name)
end

describe("a step's undo", function()
  setup(function()
    q = sandbox.database { undo = undo }
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
    undone, refused = {}, {}
  end)

  it("is a child in the task's queue, with its tenant, and knows what to undo", function()
    local id = start(function(task)
      step(task, "charge")
      task:fail("no")
    end, { queue = "shop", limit_key = "zoo" })
    local child, key = q:get(undo_of(id, "charge")), id .. ":charge"
    assert.same({ id, "shop", "zoo" }, { child.parent_id, child.queue, child.limit_key })
    assert.same(
      { id = id, type = "flow", payload = { order = 7 }, step = "charge", key = key, value = key },
      child.payload
    )
    assert.equal("done", q:steps(id)[1].undo_status)
  end)

  it("doesn't follow a task that is done, or that has attempts left", function()
    local id = start(function(task)
      step(task, "charge")
      assert(task.attempt > 1)
    end)
    testing.advance("1m")
    testing.drain()
    assert.same({ "done", {} }, { q:get(id).status, undone })
  end)

  it("is owed once a step starts, but only once a transaction commits", function()
    for kind, expected in pairs { step = 1, transaction = 0 } do
      local id = start(function(task)
        task[kind](task, kind, error, { undo = "undo" })
      end, { max_attempts = 1 })
      assert.equal(expected, #q:list { parent_id = id })
    end
    assert.equal(moonq.null, testing.enqueued("undo")[1].payload.value)
  end)

  it("runs newest first, each after the one before has ended in any way", function()
    refused.b = true
    local id = start(function(task)
      step(task, "a")
      step(task, "b")
      step(task, "c")
      task:wait_signal("never")
    end)
    q:cancel(id)
    assert.equal(3, testing.drain())
    assert.same({ "c", "a" }, undone)
  end)

  it("is passed over by an ancestor's cancel, and stopped by its own", function()
    local parent = q:enqueue("flow", { is_parent = true })
    testing.drain {
      flow = function(task)
        if task.payload.is_parent then
          task:spawn("child", "flow")
          task:wait_signal("never")
        end
        step(task, "a")
        step(task, "b")
        task:fail("no")
      end,
    }
    local child = q:list({ parent_id = parent })[1].id
    assert.is_true(q:cancel(parent))
    assert.is_true(q:cancel(undo_of(child, "b")))
    testing.drain { undo = undo }
    assert.same({ "a" }, undone)
  end)

  it("holds a retry until it is done; the undone steps then get new keys", function()
    local runs = {}
    refused.charge = true
    local id = start(function(task)
      local first = task:step("first", function()
        return #runs
      end)
      local key = step(task, "charge")
      local last = task:step("last", function()
        return #runs
      end)
      table.insert(runs, { first, key, last })
      return #runs > 1 or task:fail("no")
    end)
    q:retry(id)
    assert.equal(0, testing.drain())
    assert.equal(undo_of(id, "charge"), q:explain(id).blocker)
    refused.charge = nil
    q:retry(undo_of(id, "charge"))
    testing.drain()
    assert.same({ { 0, id .. ":charge", 0 }, { 0, id .. ".1:charge", 1 } }, runs)
    assert.same({ "done", { "charge" } }, { q:get(id).status, undone })
  end)

  it("is enqueued once, however often its task is retried and cancelled meanwhile", function()
    refused.charge = true
    local id = start(function(task)
      step(task, "charge")
      task:fail("no")
    end)
    for _ = 1, 2 do
      assert(q:retry(id) and q:cancel(id))
    end
    testing.assert_enqueued("undo")
    assert.equal(1, #q:list { parent_id = id })
  end)

  it("keeps its task's line until the last undo has ended in any way", function()
    refused.a = true
    local id = q:enqueue("flow", {}, { serial_key = "customer" })
    local next_id = q:enqueue("next", {}, { serial_key = "customer" })
    testing.drain {
      flow = function(task)
        step(task, "a")
        step(task, "b")
        task:fail("no")
      end,
    }
    assert.equal(undo_of(id, "a"), q:explain(next_id).blocker)
    flow.claim(q, "undo"):complete()
    assert.equal("waiting", q:get(next_id).status)
    testing.drain { undo = undo }
    assert.equal("pending", q:get(next_id).status)

    -- An undo that is retried holds the line again, behind the task that has it by then.
    local last_id = q:enqueue("next", {}, { serial_key = "customer" })
    q:retry(undo_of(id, "a"))
    q:cancel(next_id)
    assert.equal("waiting", q:get(last_id).status)
    q:query("delete from moonq.tasks where id = $1", undo_of(id, "a"))
    testing.drain()
    assert.equal("pending", q:get(last_id).status)
  end)

  it("lets a task that is retried meanwhile have its line back", function()
    local runs = 0
    local function run(task)
      runs = runs + 1
      step(task, "a")
      return runs > 1 or task:fail("no")
    end
    local id = q:enqueue("flow", {}, { serial_key = "customer" })
    local next_id = q:enqueue("next", {}, { serial_key = "customer" })
    testing.drain { flow = run }
    q:retry(id)
    testing.drain { flow = run, undo = undo }
    assert.equal("done pending", flow.statuses(q, { id, next_id }))
  end)

  describe("among very many", function()
    local function fail_after(steps, payload)
      local has_failed = false
      local function run(task)
        for n = has_failed and 0 or steps, 1, -1 do
          step(task, tostring(n))
        end
        has_failed = has_failed or task:fail("no")
      end
      local id = q:enqueue("flow", payload)
      testing.drain { flow = run }
      has_failed = true
      return id, run
    end

    local function expect_undone_in_order(steps)
      assert.equal(steps, #undone)
      for n, name in ipairs(undone) do
        assert.equal(tostring(n), name)
      end
    end

    it("is enqueued when those before it have ended, and a retry waits for them all", function()
      local id, run = fail_after(45)
      assert.equal(20, flow.count(q, "moonq.tasks where parent_id = $1", id))
      q:retry(id)
      testing.drain { flow = run, undo = undo }
      expect_undone_in_order(45)
      assert.equal("done", q:get(id).status)
    end)

    it("comes in smaller portions if the payload is large", function()
      local id = fail_after(5, ("x"):rep(600000))
      assert.equal(2, flow.count(q, "moonq.tasks where parent_id = $1", id))
      testing.drain { undo = undo }
      expect_undone_in_order(5)
    end)

    it("is not lost to pruning, or with its review", function()
      local id = fail_after(21)
      q:transaction(function(tx)
        tx:query("update moonq.tasks set status = 'done', finished_at = now() where type = 'undo'")
        tx:query("update moonq._dependencies set state = 'met'")
      end)
      q:query("select moonq._prune(0)")
      assert.equal("error", q:get(id).status)
      testing.advance("1m")
      testing.drain { undo = undo }
      assert.same({ "21" }, undone)
    end)
  end)

  it("must name a type, or the call is refused with its line", function()
    local id = start(function(task)
      task:step("charge", print, { undo = print })
    end)
    assert.matches("undos_spec.lua:%d+: .*undo", q:get(id).error)
  end)
end)

it("the next portion of undos waits while somebody has their task locked", function()
  local s = scene.new()
  flow.stop_healing(s.db)
  local id = s:enqueue("flow")
  s.q:query(
    [[
    insert into moonq._steps (task_id, name, kind, undo)
    select $1, n, 'step', 'undo' from generate_series(1, 21) n]],
    id
  )
  s.q:cancel(id)
  flow.connect(s.db):transaction(function(tx)
    tx:query("select from moonq.tasks where id = $1 for no key update", id)
    s.q:query("select moonq._cancel(array_agg(id)) from moonq.tasks where type = 'undo'")
    flow.sweep(s.q)
    assert.equal(20, flow.count(s.q, "moonq.tasks where type = 'undo'"))
  end)
  eventually(function()
    flow.sweep(s.q)
    return flow.count(s.q, "moonq.tasks where type = 'undo'") == 21
  end)
end)

describe("in a host, an undo", function()
  local UNDO = [[return function(task) note("order", "undo") end]]

  it("follows a crash in the middle of its step", function()
    local s = scene.new()
    s:enqueue("flow", {}, { max_attempts = 1 })
    local crashes = [[return function(task) task:step("a", os.exit, { undo = "undo" }) end]]
    s:drain { flow = crashes, undo = UNDO }
    assert.equal("done 1: 1, error 1: 1", s:tally())
  end)

  it("starts only when the cancelled handler has stopped", function()
    local s = scene.new()
    local id = s:enqueue("flow")
    local stuck = [[return function(task)
      task:step("a", function() note "began" hold "end" end, { undo = "undo" })
    end]]
    local frozen = s:start { flow = stuck }
    s:start { undo = UNDO, other = scene.EMPTY }
    local pid = s:await_notes("began")[1]
    frozen:signal("STOP")
    s.q:cancel(id)
    s:await(s:enqueue("other"), "done")
    assert.equal("waiting", s.q:list({ type = "undo" })[1].status)
    frozen:signal("CONT")
    s:await_notes("order")
    s:await_death(pid)
  end)
end)
