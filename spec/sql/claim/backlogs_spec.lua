-- No backlog holds up another, whether it is locked, unserved or has just arrived.
local claimer = require "spec.support.claimer"
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local shift = require "spec.support.shift"

local db, q, w

before_each(function()
  db = database.create()
  q, w = claimer.connect(db), claimer.new(db)
end)

local function numbers(count)
  local list = {}
  for n = 1, count do
    list[n] = tostring(n)
  end
  return list
end

local function expect_below(most, count)
  assert.is_true(count > 0 and count < most, ("%d, which should be below %d"):format(count, most))
end

-- What starts in this many sweeps' time.
local function drain_with_chore(sweeps)
  local started = w:drain()
  for _ = 1, sweeps do
    repeat
      local more = flow.value(q, "select moonq._retry_locked_turns(2000)")
    until not more
    local next = w:drain()
    table.move(next, 1, #next, #started + 1, started)
  end
  return started
end

for shape, backlog in pairs {
  ["12,000 tasks of one lane"] = { count = 12000 },
  ["2,000 lanes"] = { count = 2000, columns = { limit_key = "'user' || n" } },
  ["300 fair tenants"] = { count = 600, columns = { limit_key = "'u' || n % 300" }, fair = true },
} do
  describe("while an open transaction has deleted " .. shape, function()
    local deleter

    before_each(function()
      if backlog.fair then
        claimer.make_fair(q)
      end
      claimer.insert(q, backlog.count, backlog.columns)
      deleter = claimer.hold(db, "delete from moonq.tasks")
    end)

    it("other lanes start, and claims soon stop reading the locked tasks", function()
      claimer.enqueue(q, "a", { queue = "'other'" })
      assert.same({ "a" }, w:drain())
      w:drain()
      claimer.enqueue(q, "b", { queue = "'other'" })
      w:age_cursor("0 s")
      local cost = w:cost_of(function()
        assert.same({ "b" }, w:take(1))
      end)
      expect_below(1500, cost.buffers)
    end)

    it("a task behind them starts, and all of them do after a rollback", function()
      claimer.enqueue(q, "behind", { limit_key = backlog.columns and "'user1'" })
      assert.same({ "behind" }, drain_with_chore(3))
      deleter:query("rollback")
      assert.equal(backlog.count, #drain_with_chore(3))
    end)
  end)
end

it("the free end of a backlog starts within one sweep, behind 11,000 locked tasks", function()
  claimer.insert(q, 11003)
  local deleter = claimer.hold(db, "delete from moonq.tasks where payload <= '11000'")
  assert.same({ "11001", "11002", "11003" }, drain_with_chore(1))
  deleter:query("commit")
  assert.same({}, drain_with_chore(4))
  assert.equal(0, flow.count(q, "moonq._turns"))
end)

describe("a backlog that a worker doesn't serve", function()
  local function add_unserved(count, priority)
    claimer.insert(q, count, { queue = "'bulk'", limit_key = "'user' || n", priority = priority })
    w = claimer.new(db, { queues = { "default" } })
  end

  for place, priority in pairs { behind = -1, ["in front of"] = 0 } do
    it(
      ("is not read again for each burst of its own, when it lies %s those"):format(place),
      function()
        add_unserved(4000, priority)
        w:drain()
        local cost = w:cost_of(function()
          for _ = 1, 5 do
            q:query("select count(moonq.enqueue('call', '1')) from generate_series(1, 100)")
            w:age_cursor("0 s")
            for _ = 1, 10 do
              assert.equal(10, #w:take(10))
            end
            assert.same({}, w:drain())
          end
        end)
        expect_below(8000, cost.entries)
      end
    )
  end

  it("is passed a slice at a time by a new worker under a short statement_timeout", function()
    add_unserved(25000, 0)
    claimer.enqueue(q, "a")
    claimer.hurry(q)
    local started, claims = nil, 0
    repeat
      local cost = w:cost_of(function()
        started = w:claim(1)[1]
      end)
      claims = claims + 1
      expect_below(12000, cost.entries)
    until started or not w.more or claims == 5
    assert.equal("a", started)
  end)
end)

-- The claims are hurried, so that a fast machine can't get through the whole flood in one.
describe("an urgent task starts in the first claim", function()
  local function expect_urgent_first()
    claimer.hurry(q)
    claimer.enqueue(q, "urgent", { type = "'mail'", priority = 100 })
    assert.same({ "urgent" }, claimer.new(db, { types = { "call", "mail" } }):claim(1))
  end

  it("after 4,000 fair tenants have arrived", function()
    claimer.make_fair(q)
    claimer.insert(q, 4000, { limit_key = "'user' || n" })
    expect_urgent_first()
  end)

  it("after 4,000 delayed tasks have fallen due at once", function()
    claimer.insert(q, 4000, { limit_key = "'user' || n", run_at = "now() + '1 hour'" })
    shift(q, "2 hours")
    expect_urgent_first()
  end)
end)

it("delayed tasks that fall due at once start in order, and before a newer equal", function()
  claimer.insert(q, 1500, { limit_key = "'user' || n", run_at = "now() + '1 hour'" })
  shift(q, "2 hours")
  claimer.enqueue(q, "newer")
  claimer.hurry(q)
  local expected = numbers(1500)
  table.insert(expected, "newer")
  assert.same(expected, w:drain())
end)
