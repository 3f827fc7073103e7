-- A task that others share belongs to none of them.
local flow = require "spec.support.flow"
local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

local q

local function mail(task)
  local render = task:spawn("pdf", "render", {}, task.payload.key)
  if task.payload.twice then
    task:spawn("again", "render", {}, task.payload.key)
  end
  return task:await(render)
end

setup(function()
  q = sandbox.database { mail = mail }
end)

before_each(function()
  q:query("truncate moonq.tasks")
end)

local function start(payload)
  local id = q:enqueue("mail", payload)
  testing.drain { mail = mail }
  return id
end

local function status_of(type)
  return flow.value(q, "select status from moonq.tasks where type = $1", type)
end

for _, kind in ipairs { "unique_key", "debounce_key" } do
  describe("a child with a " .. kind, function()
    local key = { [kind] = "prices" }

    it("is cancelled with its parent while no other has been given it", function()
      q:cancel(start { key = key, twice = true })
      assert.equal("cancelled", status_of("render"))
    end)

    it("runs on for a second workflow when the first is cancelled", function()
      local first, second = start { key = key }, start { key = key }
      q:cancel(first)
      testing.drain {
        mail = mail,
        render = function()
          return "a file"
        end,
      }
      assert.equal("a file", q:get(second).result)
    end)

    it("runs on for the application, until a cancel names it", function()
      local first = start { key = key }
      local render = q:enqueue("render", {}, key)
      q:enqueue("render", {}, key)
      assert.equal(1, flow.count(q, "moonq._shares"))
      q:cancel(first)
      assert.equal("pending", status_of("render"))
      assert.is_true(q:cancel(render))
    end)
  end)
end

it("a key that one call spawns twice shares nothing", function()
  local id = q:enqueue("twice")
  testing.drain {
    twice = function(task)
      local child = { type = "render", unique_key = "prices" }
      task:await_all(task:spawn_many("both", { child, child }))
    end,
  }
  q:cancel(id)
  assert.equal("cancelled", status_of("render"))
end)

it("a shared task keeps its own children when its parent is cancelled", function()
  local key = { unique_key = "prices" }
  local first = start { key = key }
  start { key = key }
  testing.drain {
    render = function(task)
      task:await(task:spawn("page", "page"))
    end,
  }
  q:cancel(first)
  assert.equal("pending", status_of("page"))
end)
