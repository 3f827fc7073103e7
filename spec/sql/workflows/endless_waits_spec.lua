-- A wait that can never end is refused at the call.
local flow = require "spec.support.flow"
local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

local q

local LINE = { serial_key = "account" }

setup(function()
  q = sandbox.database { idle = print }
end)

before_each(function()
  q:query("truncate moonq.tasks")
end)

local function run(handlers)
  local id = q:enqueue("parent", {}, { serial_key = "account", max_attempts = 1 })
  handlers.child = handlers.child or function() end
  testing.drain(handlers)
  return q:get(id)
end

local function expect_refusal(call, reason, task)
  local pattern = "endless_waits_spec.lua:%d+: "
    .. call
    .. ": this wait can never end: .*"
    .. reason
  assert.matches(pattern, task.error)
end

describe("a child with the task's own serial key", function()
  local CALLS = {
    await = function(task, id)
      task:await(id)
    end,
    await_all = function(task, id)
      task:await_all { task:spawn("other", "idle"), id }
    end,
    wait_any = function(task, id)
      task:wait_any("first", { tasks = { id } })
    end,
  }

  for name, call in pairs(CALLS) do
    it("is refused to " .. name .. ", with its line, and runs after the task", function()
      local parent = run {
        parent = function(task)
          call(task, task:spawn("child", "child", {}, LINE))
        end,
      }
      expect_refusal(name, 'serial key "account"', parent)
      assert.equal("done", q:list({ type = "child" })[1].status)
    end)
  end

  it("may be waited for if something else can end the wait", function()
    local parent = run {
      parent = function(task)
        local child = task:spawn("child", "child", {}, LINE)
        task:wait_any("first", { tasks = { child, task:spawn("other", "child") } })
        task:await(child, 0)
        task:wait_any("second", { tasks = { child }, signals = { "stop" } })
      end,
    }
    assert.same({ "waiting" }, { parent.status, parent.error })
  end)
end)

describe("an await is refused", function()
  local function await_child(task)
    task:await(task:spawn("child", "child"))
  end

  it("of a child that comes after the task", function()
    local parent = run {
      parent = function(task)
        task:await(task:spawn("child", "child", {}, { after = { task.id } }))
      end,
    }
    expect_refusal("await", "waits for this task", parent)
  end)

  it("of a parent that awaits the task", function()
    run {
      parent = await_child,
      child = function(task)
        task:await(task.parent_id)
      end,
    }
    expect_refusal("await", "waits for this task", q:list({ type = "child" })[1])
  end)

  it("of a task in the line of an ancestor that awaits the task", function()
    run {
      parent = await_child,
      child = function(task)
        task:await(task:spawn("grandchild", "idle", {}, LINE))
      end,
    }
    expect_refusal("await", "waits for this task", q:list({ type = "child" })[1])
  end)

  it("in an undo, of a task in the line that waits for that undo", function()
    run {
      parent = function(task)
        task:step("charge", tostring, { undo = "undo" })
        task:fail("no")
      end,
      undo = function(task)
        task:await(task:spawn("child", "child", {}, LINE))
      end,
    }
    expect_refusal("await", 'serial key "account"', q:list({ type = "undo" })[1])
  end)
end)

it("two tasks may wait for each other if one of them has a timeout", function()
  local parent = run {
    parent = function(task)
      task:await(task:spawn("child", "child"), "1h")
    end,
    child = function(task)
      task:await(task.parent_id)
    end,
  }
  testing.advance("2h")
  testing.drain()
  assert.equal("done done", flow.statuses(q, { parent.id, q:list({ type = "child" })[1].id }))
end)
