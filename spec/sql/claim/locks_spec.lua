-- Each lock of the claim, and each SKIP LOCKED, has a test here that fails without it. The
-- function that has the lock is named above its test. Waiting for a lock is an error on these
-- connections, except in a `race`.
local claimer = require "spec.support.claimer"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"

local db, q, w

before_each(function()
  db = database.create()
  q, w = claimer.connect(db), claimer.new(db)
end)

local function enqueue(names, columns)
  claimer.enqueue(q, names, columns)
end

local function lock(rows, strength)
  return claimer.hold(db, ("select from moonq.%s for %s"):format(rows, strength or "update"))
end

local function lock_task(name, strength)
  return lock(([[tasks where payload = '"%s"']]):format(name), strength)
end

local function limit(arguments)
  q:query(("select moonq.set_limit('call', %s)"):format(arguments))
end

local function running()
  return flow.count(q, "moonq.tasks where status = 'running'")
end

local function retry_locked(connection)
  connection:query("select moonq._retry_locked_turns(100)")
end

-- The three statements that start tasks: _start_lone_tasks, _start_from_lane and _start.
for way, prepare in pairs {
  ["of lone tasks"] = function()
    w:drain()
    enqueue("a b c")
  end,
  ["of one lane"] = function()
    enqueue("a b c")
  end,
  ["of several lanes"] = function()
    enqueue("a")
    enqueue("b c", { queue = "'other'" })
  end,
} do
  describe("a claim " .. way, function()
    before_each(prepare)

    it("passes over a locked task, and starts it once it is free", function()
      local other = lock_task("a")
      assert.same({ "b", "c" }, w:take(3))
      other:query("rollback")
      assert.same({ "a" }, w:take(3))
    end)

    it("starts a task that a foreign key has locked", function()
      lock_task("a", "key share")
      assert.same({ "a", "b", "c" }, w:take(3))
    end)

    it("starts none of the tasks of a claim that is under way", function()
      local other = claimer.new(db)
      assert.same({ "a" }, other:begin(1))
      assert.same({ "b", "c" }, w:take(3))
      other:commit()
      assert.same({}, w:drain())
    end)

    -- _check_lease
    it("has its tasks given back by a refund that comes before its commit", function()
      assert.same({ "a", "b", "c" }, w:begin(3))
      local refund = claimer.race(db, ("select moonq._refund(%d, %d)"):format(w.id, w.token))
      w:commit()
      assert.equal(0, refund:wait())
      assert.equal(0, running())
    end)
  end)
end

describe("a claim does not wait", function()
  -- _drop_turns
  it("for the claim that is replacing its lane's turn", function()
    claimer.insert(q, 3)
    local other = claimer.new(db)
    assert.same({ "1" }, other:begin(1))
    assert.same({ "2" }, w:take(1))
    other:commit()
    assert.same({ "3" }, w:drain())
  end)

  -- _dissolve
  it("for a locked turn in a fold that it takes apart", function()
    claimer.make_fair(q)
    claimer.insert(q, 20, { queue = "'q' || n" })
    assert.same({ "1" }, w:take(1))
    local other = lock("_turns where list = 'folded' and queue = 'q10'")
    assert.equal(1, flow.count(q, "moonq._turns where list = 'folded' and queue = 'q10'"))
    assert.same({ "20" }, claimer.new(db, { queues = { "q20" } }):drain())
    other:query("rollback")
    claimer.heal(q)
    assert.equal(18, #w:drain())
  end)

  -- _let_go
  it("for a locked turn among those that a limit lets go", function()
    limit("concurrency => 0")
    enqueue("a", { queue = "'first'" })
    enqueue("b", { queue = "'second'" })
    assert.same({}, w:drain())
    local other = lock("_turns where queue = 'first'")
    limit("concurrency => 2")
    assert.same({ "b" }, w:drain())
    other:query("rollback")
    claimer.heal(q)
    assert.same({ "a" }, w:drain())
  end)

  -- _set_locked_turns_aside
  it("for the locked turn of a locked backlog", function()
    claimer.insert(q, 150)
    local other = lock("tasks, moonq._turns")
    enqueue("a", { queue = "'other'" })
    assert.same({ "a" }, w:drain())
    other:query("rollback")
    retry_locked(q)
    assert.equal(150, #w:drain())
  end)

  -- _count_running
  it("for a locked task that it counts against a new limit", function()
    enqueue("a")
    w:drain()
    lock_task("a")
    limit("concurrency => 2")
    enqueue("b c")
    assert.same({ "b" }, w:drain())
  end)

  -- _put_off
  it("to put off a refused task that somebody has locked since", function()
    q:query [[alter table moonq.tasks add check (status <> 'running' or payload <> '"a"')]]
    enqueue("a")
    assert.same({}, w:take(1))
    q:query("update moonq._refusals set since = since - interval '1 minute'")
    enqueue("b")
    local pause = lock("_refusals")
    local claim = w:race(2)
    lock_task("a")
    pause:query("rollback")
    assert.equal(0, claim:wait(10))
    assert.equal(1, running())
  end)
end)

describe("a limit", function()
  local left, right

  before_each(function()
    left = claimer.new(db, { queues = { "left" } })
    right = claimer.new(db, { queues = { "right" } })
  end)

  -- _apply_limits
  it("gives its last slot to only one of two claims at once", function()
    limit("concurrency => 2")
    enqueue("a", { queue = "'left'" })
    assert.same({ "a" }, left:drain())
    enqueue("b", { queue = "'left'" })
    enqueue("c", { queue = "'right'" })
    assert.same({ "b" }, left:begin(1))
    local claim = right:race(1)
    left:commit()
    assert.equal(0, claim:wait())
    assert.equal(2, running())
  end)

  -- _act_on_reminders
  it("lets a lane go whose slot was freed while a claim was making it wait", function()
    limit("concurrency => 1")
    enqueue("a", { queue = "'right'" })
    assert.same({ "a" }, right:drain())
    enqueue("b", { queue = "'left'" })
    assert.same({}, left:begin(1))
    claimer.complete(q, "a")
    local claim = right:race(1)
    left:commit()
    assert.equal(0, claim:wait())
    assert.same({ "b" }, left:drain())
  end)

  -- _announce_claim
  it("counts the tasks of a claim that was under way when it was set", function()
    enqueue("a b c", { queue = "'left'" })
    assert.equal(3, #left:begin(3))
    limit("concurrency => 2")
    enqueue("d e", { queue = "'right'" })
    assert.same({}, right:take(2))
    left:commit()
    claimer.complete(q, "a")
    assert.same({}, right:drain())
    claimer.complete(q, "b")
    assert.same(
      { "d" },
      eventually(function()
        local started = right:drain()
        return started[1] and started
      end)
    )
  end)

  -- _take_due_turns, which holds the lease before a reminder makes it take the limits' lock
  it("is not kept from other claims by one that waits for its lease", function()
    limit("concurrency => 2")
    enqueue("reminding", { queue = "'right'" })
    right:drain()
    claimer.complete(q, "reminding")
    enqueue("a", { queue = "'left'" })
    enqueue("b", { queue = "'right'" })
    local refund = lock("_workers where id = " .. left.id)
    local claim = left:race(1)
    assert.same({ "b" }, right:drain())
    refund:query("rollback")
    assert.equal(0, claim:wait())
    assert.equal(2, running())
  end)

  -- set_limit
  it("that two callers set at once is that of the later one", function()
    local first = claimer.hold(db, "select moonq.set_limit('call', concurrency => 1)")
    local second = claimer.race(db, "select moonq.set_limit('call', concurrency => 3)")
    first:query("commit")
    assert.equal(0, second:wait())
    enqueue("a b c d")
    assert.same({ "a", "b", "c" }, w:drain())
  end)
end)

describe("the chore for locked backlogs", function()
  local other

  local function set_aside()
    return flow.count(q, "moonq._turns where list = 'locked'")
  end

  before_each(function()
    claimer.insert(q, 150)
    other = lock("tasks")
    assert.same({}, w:drain())
    assert.equal(1, set_aside())
  end)

  -- _look_at_locked_lane
  it("keeps one from the claims for as long as it is locked, and does not wait for it", function()
    retry_locked(q)
    assert.equal(1, set_aside())
    other:query("rollback")
    retry_locked(q)
    assert.equal(150, #w:drain())
  end)

  -- _retry_locked_turns
  it("leaves one to the worker that is looking at it", function()
    other:query("rollback")
    local first = claimer.hold(db, "select moonq._retry_locked_turns(100)")
    retry_locked(q)
    first:query("commit")
    assert.equal(1, flow.count(q, "moonq._turns"))
    assert.equal(150, #w:drain())
  end)
end)

describe("a claim that is under way does not hold up", function()
  -- _check_lease
  it("the renewal of its lease", function()
    enqueue("a")
    assert.same({ "a" }, w:begin(1))
    local sql = "select is_new from moonq._beat($1, 'spec', false, '{}', null, null, null, 60)"
    assert.is_false(flow.value(q, sql, w.id))
  end)

  -- _unsort_turns
  it("a type's becoming fair", function()
    claimer.insert(q, 3)
    assert.same({ "1" }, w:begin(1))
    claimer.make_fair(q)
    w:commit()
    assert.same({ "2", "3" }, w:drain())
  end)

  -- _prune_buckets
  it("the pruning of idle buckets, and keeps the one that it uses", function()
    limit("concurrency => 1")
    enqueue("a")
    w:drain()
    claimer.complete(q, "a")
    w:drain()
    q:query("update moonq._buckets set expires_at = now() - interval '1 s'")
    enqueue("b c")
    assert.same({ "b" }, w:begin(1))
    assert.equal(0, flow.value(q, "select moonq._prune_buckets(10)"))
    w:commit()
    assert.same({}, w:drain())
  end)

  -- _heal_buckets
  it("the healing of a bucket, though it is making a recount", function()
    limit("concurrency => 2")
    enqueue("a")
    w:drain()
    q:query("delete from moonq._buckets")
    limit("concurrency => 2")
    enqueue("b c")
    assert.same({ "b" }, w:begin(2))
    claimer.heal(q)
    w:commit()
    assert.same({}, w:drain())
  end)
end)
