local flow = require "spec.support.flow"
local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

local function nothing() end

describe("a restart", function()
  local q

  setup(function()
    q = sandbox.database { undo = nothing }
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
  end)

  local function child(task)
    return task:wait_signal("end") or task:fail("declined")
  end

  local function start(run, settings)
    local id = q:enqueue("flow", { round = 1 }, settings)
    testing.drain { flow = { run = run, backoff = 0 }, undo = nothing, child = child }
    return id
  end

  it("gives the task a new payload, no history, fresh attempts and new keys", function()
    local runs = {}
    local id = start(function(task)
      local round = task.payload.round
      local key = task:step("work", tostring)
      table.insert(runs, ("%d %d %s"):format(round, task.attempt, key:sub(#task.id + 1)))
      assert(task.attempt == 2)
      return round == 3 or task:restart { round = round + 1 }
    end, { max_attempts = 2 })
    assert.same(
      { "1 1 :work", "1 2 :work", "2 1 .1:work", "2 2 .1:work", "3 1 .2:work", "3 2 .2:work" },
      runs
    )
    assert.same({ "done", { round = 3 } }, { q:get(id).status, q:get(id).payload })
    assert.same({ 1, 2 }, { #q:steps(id), flow.count(q, "moonq._steps") })
  end)

  it("makes the steps so far final, and never reuses a key that a retry has used", function()
    local keys, is_mended = {}, false
    local id = start(function(task)
      task:step("charge " .. task.payload.round, function(key)
        table.insert(keys, key:sub(#task.id + 1))
      end, { undo = "undo" })
      if is_mended and task.payload.round == 1 then
        task:restart { round = 2 }
      end
      task:fail("no")
    end)
    is_mended = q:retry(id)
    testing.drain()
    assert(q:retry(id))
    testing.drain()
    assert.same({ ":charge 1", ".1:charge 1", ".2:charge 2", ".3:charge 2" }, keys)
    local undone =
      "select array(select payload ->> 'key' from moonq.tasks where type = 'undo' order by _seq)"
    assert.same({ id .. keys[1], id .. keys[3], id .. keys[4] }, flow.value(q, undone))
  end)

  it("keeps its line, its unread signals, its progress, and those who wait for it", function()
    local order = {}
    local function run(task)
      if task.payload.round then
        task:progress(0.5)
        table.insert(order, (task:wait_signal("go")))
        task:restart(#order < 3 and task.payload or { last = true })
      end
      table.insert(order, task.payload.name or "last")
    end
    local id = start(run, { serial_key = "chat" })
    q:enqueue("flow", { name = "next in line" }, { serial_key = "chat", priority = 9 })
    local after = q:enqueue("undo", {}, { after = { id } })
    q:signal(id, "go", 1)
    q:signal(id, "go", 2)
    testing.drain()
    assert.same({ 0.5, "waiting" }, { q:get(id).progress, q:get(after).status })
    q:signal(id, "go", 3)
    testing.drain()
    assert.same({ 1, 2, 3, "last", "next in line" }, order)
    assert.equal("done", q:get(after).status)
  end)

  it("keeps its unfinished children, for an await and for a cancel", function()
    local id = start(function(task)
      if task.payload.round == 1 then
        task:restart { children = { task:spawn("a", "child"), task:spawn("b", "child") } }
      end
      task:progress(nil, task:await(task.payload.children[1]))
      task:wait_signal("never")
    end)
    local children = q:get(id).payload.children
    q:signal(children[1], "end", "paid")
    testing.drain()
    assert.equal("paid", q:get(id).user_message)
    q:cancel(id)
    assert.equal("done cancelled", flow.statuses(q, children))
  end)

  it("leaves the children that had failed before it out of a retry", function()
    local id = start(function(task)
      task:await(task:spawn("child", "child"))
      return task.payload.round == 1 and task:restart() or task:fail("no")
    end)
    local children = {}
    for i = 1, 2 do
      children[i] = q:list({ type = "child" })[1].id
      q:signal(children[i], "end", false)
      testing.drain()
    end
    assert(q:retry(id, { children = true }))
    assert.equal("error pending", flow.statuses(q, children))
  end)

  it("changes nothing once the task has been cancelled", function()
    local id = start(function(task)
      task:step("charge", nothing, { undo = "undo" })
      task.db:cancel(task.id)
      task:restart { round = 2 }
    end)
    assert.same({ { round = 1 }, "done" }, { q:get(id).payload, q:steps(id)[1].undo_status })
  end)

  it("can't be undone by pcall", function()
    local id = start(function(task)
      if task.payload.round == 1 then
        pcall(task.restart, task, { round = 2 })
      end
      return task.payload.round
    end)
    assert.equal(2, q:get(id).result)
  end)

  it("refuses a payload that can't be stored at the call, and keeps the history", function()
    local id = start(function(task)
      task:step("work", nothing)
      task:restart { at = print }
    end, { max_attempts = 1 })
    assert.matches("restart_spec.lua:%d+: restart: payload.at is a function", q:get(id).error)
    assert.equal(1, #q:steps(id))
  end)
end)
