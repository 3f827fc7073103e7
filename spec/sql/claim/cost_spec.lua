-- What a claim costs depends on what it takes, and not on what it leaves behind. Each test counts a
-- real host's buffers for each task at two sizes, ten times apart.
local cleanup = require "spec.support.cleanup"
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local meter = require "spec.support.meter"
local scene = require "spec.support.scene"

local QUICK = scene.EMPTY
local TOO_SLOW_TO_PREFETCH = "return function() moonq.sleep(0.025) end"
local FINISHED = "moonq.tasks where finished_at is not null"

local server, s, m

setup(function()
  server = meter.start_cluster()
end)

-- `columns` holds SQL, in which `n` is the task's number.
local function insert(count, columns)
  local names, values = { "type" }, { columns.type or "'call'" }
  for name, value in pairs(columns) do
    table.insert(names, name ~= "type" and name or nil)
    table.insert(values, name ~= "type" and value or nil)
  end
  local sql = "insert into moonq.tasks (%s) select %s from generate_series(1, %d) n"
  s.q:query(sql:format(table.concat(names, ", "), table.concat(values, ", "), count))
end

local function finished()
  return flow.count(s.q, FINISHED)
end

local function await_finished(count)
  s:await_value(true, ("select count(*) >= %d from %s"):format(count, FINISHED), 60)
end

local function run_together(count, columns)
  local before = finished()
  insert(count, columns)
  await_finished(before + count)
end

local function run_singly(count, columns)
  for _ = 1, count do
    run_together(1, columns)
  end
end

-- The first tasks make its connections read the catalogs, which is not what is to be counted.
local function start(handlers, columns)
  local worker = s:via(m):start(handlers, "--concurrency", 8, "--poll", "60s")
  run_singly(3, columns or {})
  return worker
end

local function buffers_for_each_task(action, ...)
  local before = finished()
  m:reset()
  action(...)
  return m:buffers_for_tasks() / (finished() - before)
end

-- For the next 60 tasks of a backlog, once the host is under way.
local function buffers_in_backlog(count, columns)
  insert(count, columns)
  await_finished(finished() + 16)
  return buffers_for_each_task(await_finished, finished() + 60)
end

local function expect_flat(smaller, cost_at)
  meter.expect_flat(smaller, function(size)
    local _ <close> = cleanup.scope()
    s = scene.new(database.create { cluster = server })
    m = meter.new(s.db)
    return cost_at(size)
  end)
end

describe("a quick task costs no more in a longer backlog", function()
  local function backlog_of(columns, source)
    return function(size)
      start({ call = source or QUICK }, columns)
      return buffers_for_each_task(run_together, size, columns)
    end
  end

  it("of tasks with one attempt", function()
    expect_flat(100, backlog_of { max_attempts = "1" })
  end)

  it("of tasks with an expires_at", function()
    expect_flat(100, backlog_of { expires_at = "now() + '1 day'" })
  end)

  it("of tasks that come back for their last attempt", function()
    local fails_once = "return { backoff = 0, run = function(task) assert(task.attempt > 1) end }"
    expect_flat(100, backlog_of({ max_attempts = "2" }, fails_once))
  end)
end)

describe("a task costs no more in a backlog that is spread over more", function()
  it("queues", function()
    expect_flat(50, function(size)
      start { call = TOO_SLOW_TO_PREFETCH }
      return buffers_in_backlog(1000, { queue = "'q' || n % " .. size })
    end)
  end)

  it("types", function()
    expect_flat(20, function(size)
      local handlers = { call = QUICK }
      for n = 0, size - 1 do
        handlers["t" .. n] = TOO_SLOW_TO_PREFETCH
      end
      start(handlers)
      return buffers_in_backlog(1000, { type = "'t' || n % " .. size })
    end)
  end)

  it("priorities", function()
    expect_flat(200, function(size)
      start { call = TOO_SLOW_TO_PREFETCH }
      return buffers_in_backlog(size, { priority = "-n" })
    end)
  end)

  it("tenants of a fair type", function()
    expect_flat(100, function(size)
      start { call = "return { fair = true, run = function() moonq.sleep(0.025) end }" }
      return buffers_in_backlog(2000, { limit_key = "'k' || n % " .. size })
    end)
  end)
end)

describe("a task costs no more behind more", function()
  -- A host may remember where it was. So after its tasks, some go to a worker that starts afresh.
  local function run_both_ways(worker, columns)
    run_singly(10, columns)
    worker:signal("TERM")
    assert(worker:wait() == 0, worker)
    for _ = 1, 5 do
      insert(1, columns)
      assert(m.q:claim { types = { "call" }, wait = 20 }):complete()
    end
  end

  -- The module's first claim reads the catalogs. It is for other types than the later ones, which
  -- therefore have no place to go on from.
  local function start_both(columns)
    insert(1, columns)
    assert(flow.claim(m.q, "call", "other")):complete()
    return start({ call = QUICK }, columns)
  end

  -- One task gets past them uncounted, since each tenant must once be found to be at its limit.
  local function cost_behind(count, columns, own_columns)
    local worker = start_both(own_columns)
    insert(count, columns)
    run_singly(1, own_columns)
    return buffers_for_each_task(run_both_ways, worker, own_columns)
  end

  local function block_all_tenants_but_one()
    s.q:set_limit { type = "call", concurrency = 0, per_key = true }
    s.q:set_limit { type = "call", concurrency = 8, limit_key = "free" }
    return { limit_key = "'free'" }
  end

  it("future tasks that each have a priority of their own", function()
    expect_flat(100, function(size)
      return cost_behind(size, { priority = "n", run_at = "now() + '1 day'" }, {})
    end)
  end)

  it("queues that have only future tasks", function()
    expect_flat(100, function(size)
      return cost_behind(size, { queue = "'q' || n", run_at = "now() + '1 day'" }, {})
    end)
  end)

  it("tenants at their limit", function()
    expect_flat(100, function(size)
      local free = block_all_tenants_but_one()
      return cost_behind(3 * size, { limit_key = "'k' || n % " .. size }, free)
    end)
  end)

  it("tasks of a few tenants at their limit, even the first time", function()
    expect_flat(600, function(size)
      local free = block_all_tenants_but_one()
      local worker = start_both(free)
      return buffers_for_each_task(function()
        insert(size, { limit_key = "'k' || n % 5" })
        run_both_ways(worker, free)
      end)
    end)
  end)
end)

describe("behind more tasks of another type, a worker pays no more for changing between", function()
  local function add_others(count)
    s.q:query("select count(moonq.enqueue('other')) from generate_series(1, $1)", count)
  end

  local function changing_between(choices)
    local function claim_each()
      for _, choice in ipairs(choices) do
        s:enqueue(choice.types[1], {}, { queue = choice.queues and choice.queues[1] })
        assert(m.q:claim(choice)):complete()
      end
    end
    return function(size)
      add_others(size)
      claim_each()
      claim_each()
      return buffers_for_each_task(claim_each)
    end
  end

  it("types", function()
    expect_flat(2000, changing_between { { types = { "a" } }, { types = { "b" } } })
  end)

  it("queues", function()
    local choices = { { types = { "a" }, queues = { "x" } }, { types = { "a" }, queues = { "y" } } }
    expect_flat(2000, changing_between(choices))
  end)

  it("the types of its batches", function()
    local BATCH = "return { batch = { size = 2 }, run = function() end }"
    local function run_each()
      for _, type in ipairs { "'call'", "'second'", "'call'", "'second'" } do
        run_together(2, { type = type })
      end
    end
    expect_flat(2000, function(size)
      add_others(size)
      s:via(m):start({ call = BATCH, second = BATCH }, "--concurrency", 1, "--poll", "60s")
      run_each()
      return buffers_for_each_task(run_each)
    end)
  end)
end)

describe("with more overrides for other tenants,", function()
  local OVERRIDE = [[
    select count(moonq.set_limit(type => 'call', concurrency => 10, limit_key => $1 || n))
    from generate_series(1, $2) n]]

  it("a task costs no more", function()
    expect_flat(300, function(size)
      local tenants = { limit_key = "'k' || n % 50" }
      s.q:set_limit { type = "call", concurrency = 5, per_key = true }
      s.q:query(OVERRIDE, "k", size)
      start({ call = QUICK }, tenants)
      return buffers_for_each_task(run_together, 100, tenants)
    end)
  end)

  it("setting one costs no more", function()
    expect_flat(200, function(size)
      m.q:query(OVERRIDE, "k", size)
      return m:measure(function()
        m.q:query(OVERRIDE, "new", 20)
      end).buffers / 20
    end)
  end)
end)

describe("under an old snapshot, a task costs no more after more tasks", function()
  local LIMITS = [[limits = { { concurrency = 10, per_key = true }, { rate = "9999/s" } }]]

  local function after_tasks(options, columns)
    return function(size)
      columns.limit_key = "'k' || n % 10"
      start({ call = ("return { %s, run = function() end }"):format(options) }, columns)
      host.connect(s.db):query("begin isolation level repeatable read; select 1")
      run_together(size, columns)
      s.q:query("vacuum analyze") -- tells the planner of pages with no live rows
      return buffers_for_each_task(run_singly, 15, columns)
    end
  end

  it("with limits", function()
    expect_flat(100, after_tasks(LIMITS, {}))
  end)

  it("with limits and serial keys", function()
    expect_flat(150, after_tasks(LIMITS, { serial_key = "'k' || n % 10" }))
  end)

  it("of a fair type", function()
    expect_flat(100, after_tasks("fair = true", {}))
  end)
end)

it("tasks without a limit run while a claim of limited ones is stuck", function()
  s = scene.new()
  s.q:query [[
    create function stall() returns trigger language plpgsql as $$
    begin perform pg_advisory_xact_lock(7); return null; end $$;
    create trigger stall after update on moonq.tasks for each row
    when (new.limit_key = 'stuck' and new.status = 'running') execute function stall();
    select pg_advisory_lock(7);
    select moonq.set_limit(type => 'call', rate => '1/200ms', per_key => true)]]
  s:start { call = QUICK }
  s:start({ plain = QUICK }, "--poll", "50ms")
  insert(200, { limit_key = "'held'" })
  await_finished(1)
  insert(1, { limit_key = "'stuck'" })
  local STUCK = [[
    select min(waitstart)::text from pg_locks join pg_database d on d.oid = database
    where datname = current_database() and locktype = 'advisory' and (classid, objid) = (0, 7)]]
  s:await_value(true, ("select (%s)::timestamptz < now() - interval '300 ms'"):format(STUCK))
  local stuck_since = s:value(STUCK)

  s:await(s:enqueue("plain"), "done")
  s:await(s:enqueue("plain", {}, { limit_key = "held" }), "done")
  assert.equal(stuck_since, s:value(STUCK))
end)
