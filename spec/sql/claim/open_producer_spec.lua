-- A transaction that has added many tasks, and is still open, costs the claims little.
local claimer = require "spec.support.claimer"
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local flow = require "spec.support.flow"

local db, producer, q, w

local function start(options)
  db = database.create(options)
  producer, q, w = claimer.connect(db), claimer.connect(db), claimer.new(db)
  w:drain()
end

local function entries_for_a_task(worker)
  claimer.enqueue(q, "probe", { queue = "'other'" })
  return worker:cost_of(function()
    assert.same({ "probe" }, worker:take(1))
  end).entries
end

-- A transaction writes its first 5,000 turns at once, and each worker reads past those once.
local function expect_cheap_claims()
  w:age_cursor("0 s")
  for _, worker in ipairs { w, claimer.new(db) } do
    local first = entries_for_a_task(worker)
    assert.is_true(first < 11000, first .. " index entries for a worker's first task")
    worker:drain()
    worker:age_cursor("0 s")
    local second = entries_for_a_task(worker)
    assert.is_true(second > 0 and second < 100, second .. " index entries for its second")
  end
end

describe("claims don't read what an open transaction has done, and start it after", function()
  before_each(function()
    start()
  end)

  local function expect_all(count)
    expect_cheap_claims()
    producer:query("commit")
    assert.equal(count, #w:drain())
    assert.equal(0, flow.count(q, "moonq._deferred_turns"))
  end

  it("one INSERT for 12,000 tenants", function()
    producer:query("begin")
    claimer.insert(producer, 12000, { limit_key = "'user' || n" })
    expect_all(12000)
  end)

  it("12,000 single enqueues", function()
    producer:query("begin")
    producer:query("select count(moonq.enqueue('call', '1')) from generate_series(1, 12000)")
    expect_all(12000)
  end)

  it("an UPDATE that makes 12,000 tasks due", function()
    claimer.insert(q, 12000, { run_at = "now() + '1 day'" })
    w:drain()
    producer:query("begin; update moonq.tasks set run_at = now()")
    expect_all(12000)
  end)
end)

it("a round of healing reads past an open transaction's tasks only once", function()
  start()
  producer:query("begin")
  claimer.insert(producer, 2000, { limit_key = "'user' || n" })
  claimer.insert(q, 9, { limit_key = "'user' || n" })
  local read = "select pg_stat_get_xact_tuples_returned('moonq._tasks_pending'::regclass)"
  q:query("begin")
  local before = flow.value(q, read)
  claimer.heal(q)
  local entries = flow.value(q, read) - before
  assert.is_true(entries > 0 and entries < 2200, entries .. " index entries")
end)

describe("a transaction that has added over 5,000 lanes loses no task", function()
  local function begin_backfill()
    producer:query("begin")
    claimer.insert(producer, 5001, { type = "'other'", limit_key = "'user' || n" })
  end

  local function enqueue(name)
    claimer.enqueue(producer, name, { queue = "'" .. name .. "'" })
  end

  local function expect_after(ending, names)
    assert.same({}, w:drain())
    producer:query(ending)
    assert.same(names, w:drain())
    assert.equal(0, flow.count(q, "moonq._deferred_turns"))
  end

  it("around savepoints", function()
    start()
    begin_backfill()
    enqueue("a")
    producer:query("savepoint kept")
    enqueue("b")
    producer:query("release kept; savepoint undone")
    enqueue("undone")
    producer:query("rollback to undone")
    enqueue("c")
    expect_after("commit", { "a", "b", "c" })
  end)

  it("when it rolls back to before its first backfill, and makes another", function()
    start()
    producer:query("begin; savepoint undone")
    claimer.insert(producer, 5001, { limit_key = "'user' || n" })
    producer:query("rollback to undone")
    claimer.insert(producer, 5001, { type = "'other'", limit_key = "'user' || n" })
    enqueue("a")
    expect_after("commit", { "a" })
  end)

  it("when it sets constraints immediate, and defers them again", function()
    start()
    begin_backfill()
    enqueue("a")
    producer:query("set constraints all immediate")
    enqueue("b")
    enqueue("c")
    producer:query("set constraints all deferred")
    enqueue("d")
    expect_after("commit", { "a", "b", "c", "d" })
  end)

  it("when it sets constraints immediate in a savepoint that it rolls back", function()
    start()
    begin_backfill()
    enqueue("a")
    producer:query("savepoint undone; set constraints all immediate; rollback to undone")
    enqueue("b")
    expect_after("commit", { "a", "b" })
  end)

  it("when it is prepared, and committed later", function()
    start { cluster = cluster.start { settings = { max_prepared_transactions = 1 } } }
    begin_backfill()
    enqueue("a")
    producer:query("prepare transaction 'backfill'")
    expect_after("commit prepared 'backfill'", { "a" })
  end)
end)
