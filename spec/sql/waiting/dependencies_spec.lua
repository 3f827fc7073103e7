local flow = require "spec.support.flow"

local q, db

before_each(function()
  q, db = flow.start()
  flow.stop_healing(db)
end)

local function after(ids, if_dependency_fails)
  return q:enqueue("sum", {}, { after = ids, if_dependency_fails = if_dependency_fails })
end

local function part()
  return q:enqueue("part", {})
end

local function column(name, id)
  return flow.value(q, ("select %s from moonq.tasks where id = $1"):format(name), id)
end

describe("a task that comes after others", function()
  it("waits for all of them, and shows how many have finished", function()
    local parts = { part(), part(), part(), part() }
    flow.claim(q, "part"):complete()
    local sum = after { parts[1], parts[1], table.unpack(parts, 2) }
    for finished = 1, 3 do
      assert.same({ "waiting", finished / 4 }, { column("status", sum), column("progress", sum) })
      flow.claim(q, "part"):complete()
    end
    assert.same({ sum }, flow.drain(q, "sum"))
  end)

  it("runs in its place in a graph", function()
    local top = part()
    local left, right = after { top }, after { top }
    local bottom = q:enqueue("sum", {}, { after = { left, right }, priority = 9 })
    assert.same({ top, left, right, bottom }, flow.drain(q, "part", "sum"))
  end)

  it("waits for nothing with an empty list, and still for its own delay", function()
    local ready = flow.value(q, "select moonq.enqueue('sum', after => '{}')")
    q:enqueue("sum", {}, { after = { ready }, delay = "1h" })
    assert.same({ ready }, flow.drain(q, "sum"))
  end)

  it("holds its line while it waits", function()
    local first = part()
    local second = q:enqueue("sum", {}, { after = { first }, serial_key = "k" })
    local third = q:enqueue("sum", {}, { serial_key = "k", priority = 9 })
    assert.same({ first, second, third }, flow.drain(q, "part", "sum"))
  end)

  it("goes on waiting while one is between attempts", function()
    local sum = after { part() }
    flow.claim(q, "part"):retry("again")
    assert.equal("waiting", column("status", sum))
  end)

  it("can be retried after what it needed was done and deleted", function()
    local sum = after { part() }
    flow.drain(q, "part")
    flow.claim(q, "sum"):fail("no")
    q:query("delete from moonq.tasks where type = 'part'")
    q:retry(sum)
    assert.same({ sum }, flow.drain(q, "sum"))
  end)
end)

describe("when a dependency", function()
  for fate, finish in pairs {
    fails = function()
      flow.claim(q, "part"):fail("no")
    end,
    ["is cancelled"] = function(id)
      q:cancel(id)
    end,
    ["is deleted"] = function(id)
      q:query("delete from moonq.tasks where id = $1", id)
    end,
  } do
    it(fate .. ", its dependants are cancelled or run, as each asked", function()
      flow.read_committed(q, db)
      local doomed, unfinished = part(), part()
      local child, tolerant = after { doomed, unfinished }, after({ doomed }, "run")
      local ids = { child, after { child }, tolerant, after({ child }, "run") }
      finish(doomed)
      assert.equal("cancelled cancelled pending pending", flow.statuses(q, ids))
      assert.matches(doomed, column("error", child), 1, true)
    end)
  end

  it("has failed already, a new dependant is cancelled; retrying both runs both", function()
    local first = part()
    flow.claim(q, "part"):fail("no")
    local sum = after { first }
    assert.equal("cancelled", column("status", sum))
    q:retry(first)
    q:retry(sum)
    assert.equal("waiting", column("status", sum))
    assert.same({ first, sum }, flow.drain(q, "part", "sum"))
  end)

  it("heads a chain too long for one commit, workers cancel the rest", function()
    local first = part()
    local last = first
    for _ = 1, 30 do
      last = after { last }
    end
    last = q:enqueue("report", {}, { after = { last }, if_dependency_fails = "run" })
    q:cancel(first)
    assert.equal(last, q:claim({ types = { "report" }, wait = 10 }).id)
    assert.equal(31, flow.count(q, "moonq.tasks where status = 'cancelled'"))
  end)
end)

it("a queue is not drained while a dependant has yet to be released", function()
  local worker = flow.start()
  local root = worker:enqueue("root")
  worker:enqueue("next", {}, { after = { root } })
  flow.claim(worker, "root")
  -- At this level, the commit leaves the release to a worker.
  worker:query [[
    begin isolation level repeatable read;
    select moonq._commit(id, _token, null, null) from moonq.tasks where type = 'root';
    commit]]
  local DRAINED = "select moonq._is_drained('{next}', null)"
  assert.is_false(flow.value(worker, DRAINED))
  assert.equal(1, #flow.drain(worker, "next"))
  assert.is_true(flow.value(worker, DRAINED))
end)
