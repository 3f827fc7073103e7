-- Turns and cursors are only hints: whatever happens to them, the tasks start and nothing is left.
local claimer = require "spec.support.claimer"
local database = require "spec.support.database"
local flow = require "spec.support.flow"

local db, q, w

before_each(function()
  db = database.create()
  q, w = claimer.connect(db), claimer.new(db)
end)

local function with_triggers_off(action, ...)
  q:query("begin; set local session_replication_role = replica")
  action(q, ...)
  q:query("commit")
end

local function turns()
  return flow.count(q, "moonq._turns")
end

describe("tasks that were loaded with triggers off", function()
  it("start after a round of healing, beside more future tasks than a round reads", function()
    for _ = 1, 30 do
      q:enqueue("birthday", {}, { delay = "30d" })
    end
    with_triggers_off(claimer.enqueue, "a b c")
    assert.same({}, w:drain())
    claimer.heal(q, 10)
    assert.same({ "a", "b", "c" }, w:drain())
  end)

  it("start in all their lanes, though those take several rounds", function()
    with_triggers_off(claimer.insert, 25, { limit_key = "'user' || n", priority = "n % 3" })
    for _ = 1, 3 do
      claimer.heal(q, 10)
    end
    assert.equal(25, #w:drain())
  end)

  it("start when their lane has a turn only for a later task", function()
    claimer.enqueue(q, "later", { run_at = "now() + '1 day'" })
    with_triggers_off(claimer.enqueue, "a")
    claimer.heal(q)
    assert.same({ "a" }, w:drain())
  end)

  it("start behind a task whose turn names only itself", function()
    w:drain()
    claimer.enqueue(q, "a")
    with_triggers_off(claimer.enqueue, "b")
    claimer.heal(q)
    assert.same({ "a", "b" }, w:drain())
  end)
end)

describe("tasks that a restore brings in with their turns, under a worker that runs,", function()
  local function restore(author)
    w:drain()
    q:query("begin; set constraints all immediate") -- so that every turn is there to be changed
    claimer.enqueue(q, "a b")
    q:query("update moonq._turns set author = $1::text::xid8", author)
    q:query("commit")
    w:age_cursor("0 s")
    assert.same({}, w:drain())
  end

  for authors, author in pairs { ["has passed"] = "3", ["won't reach"] = "4000000000000" } do
    it(("start once a cursor that %s their authors is over 10 s old"):format(authors), function()
      restore(author)
      w:age_cursor("30 s")
      assert.same({ "a", "b" }, w:drain())
    end)
  end

  it("start at once if the clock has been set back since the cursor was made", function()
    restore("3")
    w:age_cursor("-1 hour")
    assert.same({ "a", "b" }, w:drain())
  end)
end)

describe("the turns of tasks that no worker claims", function()
  before_each(function()
    q:query("do $$ begin for n in 1..50 loop perform moonq.enqueue('call'); end loop; end $$")
    claimer.insert(q, 50, { limit_key = "'user' || n" })
    claimer.insert(q, 50, { queue = "'q' || n", run_at = "now() + '1 day'" })
    assert.is_true(turns() >= 150)
  end)

  for fate, sql in pairs {
    ["a hand-written worker has run them"] = "update moonq.tasks set status = 'done'",
    ["they have been deleted"] = "delete from moonq.tasks",
  } do
    it("are dropped once " .. fate, function()
      q:query(sql)
      claimer.heal(q)
      assert.equal(0, turns())
    end)
  end

  it("are merged into one for each lane, which covers all its tasks", function()
    claimer.heal(q)
    assert.equal(101, turns())
    assert.equal(100, #w:drain())
  end)
end)
