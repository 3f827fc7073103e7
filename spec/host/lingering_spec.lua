local core = require "moonq.core"
local linger = require "moonq.internal.handler.durable.linger"
local scene = require "spec.support.scene"

local s, handler, looks
before_each(function()
  s, handler = scene.new(), { timeout = 300 }
end)

-- Lingers as an attempt of `handler` would under a host. Returns how often it asked the database.
local function linger_for(id, age, keeper)
  local db = setmetatable({}, { __close = function() end })
  function db.borrow()
    return db
  end
  function db.select(_, ...)
    looks = looks + 1
    return s.q:query(...)
  end
  local attempt = { handler = handler, keeper = keeper or { host = {} } }
  function attempt.database()
    return db
  end
  looks = 0
  linger({ attempt = attempt, loaded_at = core.now() - (age or 0) }, { id })
  return looks
end

describe("an await of a new child", function()
  it("lingers more and more seldom while that is in vain, and always once it is not", function()
    local id, pattern = s:enqueue "child", ""
    for _ = 1, 10 do
      pattern = pattern .. (linger_for(id) > 0 and "x" or ".")
    end
    assert.equal("x.x..x....", pattern)
    s.q:cancel(id)
    assert.same({ 1, 1, 1 }, { linger_for(id), linger_for(id), linger_for(id) })
  end)

  it("doesn't linger in an attempt that is using up its time, or without a host", function()
    local id = s:enqueue "child"
    assert.equal(0, linger_for(id, 0.6))
    assert.equal(0, linger_for(id, 0, {}))
    handler.timeout = 1
    assert.equal(0, linger_for(id, 0.03))
  end)

  it("still gives up the only slot to its child", function()
    local id = s:enqueue "parent"
    local parent = [[return function(task)
      local sum = 0
      for n = 1, 5 do sum = sum + task:await(task:spawn("child " .. n, "child", n)) end
      return sum
    end]]
    local child = "return function(task) return task.payload end"
    s:start({ parent = parent, child = child }, "--concurrency", 1)
    assert.equal(15, s:await(id, "done").result)
  end)
end)
