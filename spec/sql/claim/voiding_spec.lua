-- A claim through the Lua module begins its own lease, so it may be voided before it has one.
local claimer = require "spec.support.claimer"
local database = require "spec.support.database"
local flow = require "spec.support.flow"

local db, q, w, void

before_each(function()
  db = database.create()
  q, w = claimer.connect(db), claimer.new(db)
  q:query("delete from moonq._workers")
  w.token = w.id - 1 -- so that its next claim's token is its lease's id
  void = ("select moonq._refund(%d, %d)"):format(w.id, w.id)
  claimer.enqueue(q, "a")
end)

local function state()
  return flow.value(q, "select status || ' ' || attempt from moonq.tasks")
end

describe("a module's claim that is voided costs no attempt", function()
  it("when it has started a task, but not yet committed", function()
    w.q:query("begin")
    w:renew()
    assert.same({ "a" }, w:claim(1))
    local voiding = claimer.race(db, void)
    w:commit()
    assert.equal(0, voiding:wait())
    assert.equal("pending 0", state())
  end)

  it("when it is still on its way", function()
    q:query(void)
    w:renew()
    local ok, problem = pcall(w.claim, w, 1)
    assert.same({ false, "MQ001" }, { ok, problem.sqlstate })
    assert.equal("pending 0", state())
  end)
end)
