local flow = require "spec.support.flow"
local process = require "spec.support.process"

local q, db

before_each(function()
  q, db = flow.start()
end)

local function charge(on, payload, unique_for)
  return on:enqueue("charge", payload or {}, { unique_key = "evt", unique_for = unique_for })
end

describe("a repeat of a unique key", function()
  it("returns the first id and runs nothing, whether that is pending, done or gone", function()
    local first = charge(q, { n = 1 })
    assert.equal(first, charge(q, { n = 2 }))
    local task = flow.claim(q, "charge")
    assert.same({ n = 1 }, task.payload)
    task:complete()
    assert.equal(first, charge(q))
    q:query("select moonq.set_retention(done => '0')")
    flow.sweep(q)
    assert.equal("done", flow.statuses(q, { charge(q) }))
    q:query("delete from moonq.tasks")
    assert.equal(first, charge(q))
    assert.equal(0, flow.count(q, "moonq.tasks"))
  end)

  it("is a new task for another type, or once unique_for is over", function()
    local first = charge(q, {}, 0.001)
    q:query("select pg_sleep(0.002)")
    local second = charge(q)
    local refund = q:enqueue("refund", {}, { unique_key = "evt" })
    assert.equal(second, charge(q))
    assert.same({ first, second, refund }, flow.drain(q, "charge", "refund"))
  end)

  it("within one enqueue_many gives one task", function()
    local same = { type = "charge", payload = {}, unique_key = "evt" }
    local ids = q:enqueue_many { same, { type = "charge", payload = {} }, same }
    assert.equal(ids[1], ids[3])
    assert.same({ ids[1], ids[2] }, flow.drain(q, "charge"))
  end)

  for ending, commits in pairs { commits = true, ["rolls back"] = false } do
    it(("waits for the first call, and leaves one task if that %s"):format(ending), function()
      flow.read_committed(q, db)
      local first, second
      flow.connect(db):transaction(function(tx)
        first = charge(tx)
        second = flow.blocked(q, db, "select moonq.enqueue('charge', unique_key => 'evt')")
        return commits or nil, "roll back"
      end)
      local id = second:wait_for("^[%x-]+\n"):sub(1, -2)
      assert.equal(commits, id == first)
      assert.same({ id }, flow.drain(q, "charge"))
    end)
  end
end)

local BULK = [[
  local url, option, keys = ...
  local tasks = {}
  for key in keys:gmatch(".") do
    table.insert(tasks, { type = "charge", payload = {}, [option] = key })
  end
  assert(require("moonq").connect(url)):enqueue_many(tasks)]]

for _, option in ipairs { "unique_key", "debounce_key" } do
  it(("bulk enqueues with the %ss (a, b) and (b, a) don't deadlock"):format(option), function()
    local function bulk(keys)
      return process.spawn { process.LUA, "-", db.url, option, keys, stdin = BULK }
    end
    local waiting = "pg_stat_activity where datname = $1 and wait_event_type = 'Lock'"
    local forward, backward
    -- Taken in the order given, each batch would get its first key and then wait for m.
    flow.connect(db):transaction(function(tx)
      tx:enqueue("charge", {}, { [option] = "m" })
      forward, backward = bulk("amb"), bulk("bma")
      flow.until_count(2, q, waiting, db.name)
    end)
    assert.equal(0, forward:wait(), tostring(forward))
    assert.equal(0, backward:wait(), tostring(backward))
    assert.equal(3, flow.count(q, "moonq.tasks"))
  end)
end
