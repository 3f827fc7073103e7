-- B comes to wait for A in one transaction while A ends in another. Whichever commits first, and
-- whatever either can see, B must run.
local flow = require "spec.support.flow"
local host = require "spec.support.host"

local q, db

before_each(function()
  q, db = flow.start()
  flow.stop_healing(db)
end)

local function enqueue_b(on, way, a)
  return on:enqueue("b", {}, way == "after" and { after = { a } } or { serial_key = "k" })
end

local function start_a()
  q:enqueue("a", {}, { serial_key = "k" })
  return flow.claim(q, "a")
end

local function assert_runs(id)
  assert.equal(id, q:claim({ types = { "b" }, wait = 10 }).id)
end

for _, way in ipairs { "serial_key", "after" } do
  for _, isolation in ipairs { "read committed", "repeatable read", "serializable" } do
    describe(("with %s, at %s, B runs"):format(way, isolation), function()
      local other

      before_each(function()
        other = flow.connect(db)
        other:query(("set default_transaction_isolation = '%s'"):format(isolation))
      end)

      it("if A finishes before B commits", function()
        local a, b = start_a(), nil
        other:transaction(function(tx)
          b = enqueue_b(tx, way, a.id)
          a:complete()
        end)
        assert_runs(b)
      end)

      it("if A is cancelled by a transaction that began before B", function()
        local a = q:enqueue("a", {}, { serial_key = "k" })
        local options = way == "after" and { after = { a }, if_dependency_fails = "run" }
        local b
        other:transaction(function(tx)
          tx:query("select from moonq.tasks")
          b = q:enqueue("b", {}, options or { serial_key = "k" })
          tx:cancel(a)
        end)
        assert_runs(b)
      end)
    end)
  end

  -- "Set constraints" does the work of a commit early, and leaves the transaction open.
  it(("with %s, B runs if it commits in the middle of A's commit"):format(way), function()
    local a, b = start_a(), nil
    flow.connect(db):transaction(function(tx)
      tx:query("select moonq._commit(id, _token, null, null) from moonq.tasks")
      tx:query("set constraints all immediate")
      b = enqueue_b(q, way, a.id)
      assert.is_nil(flow.claim(q, "b"))
    end)
    assert_runs(b)
  end)

  it(("with %s, B runs although an earlier savepoint was rolled back"):format(way), function()
    local a, b = start_a(), nil
    a:complete()
    q:transaction(function(tx)
      tx:transaction(function(savepoint)
        enqueue_b(savepoint, way, a.id)
        return nil, "roll back"
      end)
      b = enqueue_b(tx, way, a.id)
    end)
    assert.equal("pending", flow.statuses(q, { b }))
  end)
end

it("with serial_key, B runs if A finishes in the middle of B's commit", function()
  local a, b = start_a(), nil
  flow.connect(db):transaction(function(tx)
    tx:query("set constraints all immediate")
    b = enqueue_b(tx, "serial_key")
    a:complete()
  end)
  assert_runs(b)
end)

it("with after, B runs if A finishes and passes retention before B commits", function()
  q:query("select moonq.set_retention(done => '0')")
  local a, b = start_a(), nil
  flow.connect(db):transaction(function(tx)
    b = enqueue_b(tx, "after", a.id)
    a:complete()
    flow.sweep(q)
  end)
  assert_runs(b)
end)

it("a signal that commits after its task has begun to wait wakes it", function()
  local id = q:enqueue("approve", {})
  flow.connect(db):transaction(function(tx)
    tx:query("select moonq.signal($1, 'go', '7')", id)
    local handler = "return function(task) return task:wait_signal('go', '1h') end"
    host.start(db, { approve = handler }, "--poll", "60s")
    flow.until_count(1, q, "moonq.tasks where status = 'waiting'")
  end)
  flow.until_count(1, q, "moonq.tasks where result = '7'")
end)

it("a line moves on when its retried task overlaps an enqueue that comes after it", function()
  local a = start_a()
  a:fail("no")
  flow.connect(db):transaction(function(tx)
    tx:retry(a.id)
    q:enqueue("b", {}, { serial_key = "k", after = { a.id }, if_dependency_fails = "run" })
  end)
  enqueue_b(q, "serial_key")
  host.start(db, { a = "return function() end", b = "return function() end" })
  flow.until_count(3, q, "moonq.tasks where status = 'done'")
end)
