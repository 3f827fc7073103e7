-- What the commonest work may cost the database: statements, with those in functions and triggers;
-- buffers; and commits that write. `make test SPEC=spec/sql/budgets_spec.lua SHOW_COSTS=1` prints
-- the counts. When one falls, lower its budget to the highest count on PostgreSQL 14 to 18.
-- stylua: ignore
local BUDGETS = {
  ["one enqueue"]                  = { statements = 3,    buffers = 9,     commits = 1 },
  ["one lone claim"]               = { statements = 7,    buffers = 31,    commits = 1 },
  ["one outcome"]                  = { statements = 3,    buffers = 14,    commits = 1 },
  ["a task in a drain"]            = { statements = 0.13, buffers = 22.67, commits = 0.02 },
  ["a task in a drain of singles"] = { statements = 0.13, buffers = 22.7,  commits = 0.02 },
  ["an idle second"]               = { statements = 32,   buffers = 110,   commits = 0.4 },
}

-- Each is counted once, so nothing may be left to chance:
-- - The server is this file's own and has no autovacuum, so only the test changes any page.
-- - The test plays the worker itself, because a host sizes its claims by the machine's speed.
-- - The same work is done several times first, which reads the catalogs and settles the plans.
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local meter = require "spec.support.meter"
local now = require("moonq.core").now
local setting = require "spec.support.setting"
local uv = require "luv"

-- PostgreSQL plans a statement afresh five times before it keeps a plan.
local WARM_UPS = 8
local SLOTS, BATCH, BATCHES = 24, 100, 10
local BACKLOG = BATCH * (WARM_UPS + BATCHES)

local CLAIM = [[
  call moonq._claim(1, $1, '{feed}', '{20}', '{feed}', null, $2, $2, 'spec', $3, $4, null)]]
local CURSOR = "select ($1::moonq._reply).cursor::text"
local RUNNING = "select array(select id from moonq.tasks where status = 'running' order by _seq)"
local COMPLETE = [[
  select moonq._complete(
    $1::uuid[], array_fill($2::bigint, array[$3::int]),
    array_fill(null::jsonb, array[$3::int]), array_fill(null::text, array[$3::int])
  )]]

local server, db, q, m, token, cursor

setup(function()
  server = meter.start_cluster()
end)

-- At a stricter level of isolation, which HOSTILE=1 sets, a claim spends a statement to leave it.
before_each(function()
  db = database.create { cluster = server }
  q = flow.connect(db)
  flow.read_committed(q, db)
  m, token, cursor = meter.new(db, { nested = true }), 0, nil
end)

local function enqueue()
  return flow.value(m.q, "select moonq.enqueue('feed', '{}')")
end

-- As a host does, it takes a lease once, and gives each claim the cursor of the one before.
local function claim(wanted)
  token = token + 1
  local lease = token == 1 and 3600 or nil
  cursor = flow.value(q, CURSOR, flow.value(m.q, CLAIM, token, wanted, lease, cursor))
end

local function running()
  return flow.value(q, RUNNING)
end

local function complete(ids)
  m.q:query(COMPLETE, ids, token, #ids)
end

local function cost_of(action, ...)
  m:reset()
  action(...)
  local cost = m:read()
  cost.commits = m:commits()
  return cost
end

local function expect_within_budget(work, cost, times)
  local counts, is_over = {}, false
  for _, unit in ipairs { "statements", "buffers", "commits" } do
    local count, budget = cost[unit] / (times or 1), BUDGETS[work][unit]
    table.insert(counts, ("%g %s (budget %g)"):format(count, unit, budget))
    is_over = is_over or count > budget
  end
  local report = ("%s: %s"):format(work, table.concat(counts, ", "))
  if setting.text("SHOW_COSTS") then
    print("\n" .. report)
  end
  assert(cost.statements > 0 and cost.buffers > 0, "the meter counted nothing")
  assert(not is_over, report)
end

-- Takes one task from its enqueue to its outcome, and returns the cost of each step.
local function run_lone_task()
  local costs = {}
  costs["one enqueue"] = cost_of(enqueue)
  costs["one lone claim"] = cost_of(claim, SLOTS)
  local ids = running()
  assert.equal(1, #ids)
  costs["one outcome"] = cost_of(complete, ids)
  assert.equal("done", flow.statuses(q, ids))
  return costs
end

for _, work in ipairs { "one enqueue", "one lone claim", "one outcome" } do
  it(work .. " stays within its budget", function()
    for _ = 1, WARM_UPS do
      run_lone_task()
    end
    expect_within_budget(work, run_lone_task()[work])
  end)
end

local function drain(batches)
  for _ = 1, batches do
    claim(BATCH)
    local ids = running()
    assert.equal(BATCH, #ids)
    complete(ids)
  end
end

local function expect_drain_within_budget(work)
  drain(WARM_UPS)
  local cost = cost_of(drain, BATCHES)
  assert.equal(0, flow.count(q, "moonq.tasks where status <> 'done'"))
  expect_within_budget(work, cost, BATCH * BATCHES)
end

it("a task in a drain stays within its budget", function()
  q:query("insert into moonq.tasks (type) select 'feed' from generate_series(1, $1::int)", BACKLOG)
  expect_drain_within_budget("a task in a drain")
end)

it("a task in a drain stays within its budget when each was enqueued singly", function()
  for _ = 1, BACKLOG do
    enqueue()
  end
  expect_drain_within_budget("a task in a drain of singles")
end)

-- A starting host hears its own notification, raises its flags, claims again, and sweeps.
local function await_start_up()
  flow.until_count(1, q, "moonq.workers where listening")
  eventually(function()
    return m:read("%moonq._arm(%").statements > 0
      and m:read("call moonq._claim(%").statements > 1
      and m:read("call moonq._sweep(%").statements > 0
  end)
end

local function sleep_until(moment)
  uv.sleep(math.max(0, math.floor((moment - now()) * 1000)))
end

-- A host's chores come every 1, 3 or 5 seconds. The count runs from just before the first of them
-- until just before the sixth second, so it holds five seconds' worth. Load can only delay chores,
-- which takes some out of the count.
it("an idle second stays within its budget", function()
  local spawned_at = now()
  host.start(m, { feed = "return function() end" })
  await_start_up()
  sleep_until(spawned_at + 0.9)
  local cost = cost_of(sleep_until, spawned_at + 5.7)
  -- If this process was itself held up, the count may have run on into the next six seconds.
  local spans = math.ceil((now() - spawned_at) / 6)
  expect_within_budget("an idle second", cost, 5 * spans)
end)
