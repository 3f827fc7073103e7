local database = require "spec.support.database"
local flow = require "spec.support.flow"
local hostile = require "spec.support.hostile"
local process = require "spec.support.process"
local released = require "spec.support.released"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local shift = require "spec.support.shift"

local STATES = [[
  select array(
    select distinct concat_ws(' ', status, _wait) collate "C" from moonq.tasks order by 1)]]

-- stylua: ignore
local STATES_OF_FORMAT = {
  { "cancelled", "done", "error", "pending", "pending over", "running", "waiting limit",
    "waiting line", "waiting signal", "waiting tasks" },
  { "cancelled", "done", "error", "pending", "running",
    "waiting line", "waiting signal", "waiting tasks" },
}

-- A task that format 1 had parked for a limit may now be pending.
local PUBLIC_ROWS = [[
  select array(
    select (
      id, type, payload, queue, priority, run_at, expires_at, max_attempts, serial_key, limit_key,
      created_at, attempt, started_at, finished_at, result, error, progress, user_message,
      parent_id,
      case when status = 'waiting' and type in ('limited', 'paced') then 'pending' else status end
    )::text from moonq.tasks
    union all
    select (task_id, attempt, kind, message, worker, failed_at)::text from moonq.failures
    order by 1)]]

local OBJECTS = [[
  select array(
    select oid::regprocedure::text || md5(prosrc) from pg_proc
    where pronamespace = 'moonq'::regnamespace
    union all
    select concat_ws(' ', relname, relkind, pg_get_indexdef(oid), reloptions) from pg_class
    where relnamespace = 'moonq'::regnamespace
    union all
    select typname from pg_type where typnamespace = 'moonq'::regnamespace
    union all
    select pg_get_triggerdef(t.oid) from pg_trigger t join pg_class c on c.oid = tgrelid
    where relnamespace = 'moonq'::regnamespace and not tgisinternal
    order by 1)]]

local NOT_DONE = [[
  select string_agg(payload ->> 0, ', ' order by (payload ->> 0) collate "C")
  from moonq.tasks where finished_at is null]]

local NOTING = "function(task) note('ran', task.payload) return task.payload end"

local HANDLERS = {
  plain = "return " .. NOTING,
  paced = "return " .. NOTING,
  limited = "return { limits = { { concurrency = 1, per_key = true } }, run = " .. NOTING .. " }",
  flow = [[return function(task)
    local picked = task:step("pick", function() return "new" end)
    if task.payload == "sleeping" then
      task:sleep("nap", "1h")
      return picked
    elseif task.payload == "awaiting" then
      return picked .. " " .. task:await(task:spawn("child", "plain", "a second child"))
    end
    local timeout = task.payload == "timing out" and "1h" or nil
    return picked .. " " .. (task:wait_signal("go", timeout) or "timeout")
  end]],
}

local s

local function fill(format, script)
  s = scene.new(database.create { empty = true })
  released(s.db, format)
  local sql = scratch.read(("spec/sql/upgrade/host_%d.sql"):format(format))
    .. scratch.read("spec/sql/upgrade/" .. script)
  s.db:psql(hostile.unpublished(s.db, sql))
end

local function migrate()
  process.output { process.MOONQ, "migrate", "--database", s.db.url }
end

local function task(name)
  return s.q:query("select * from moonq.tasks where payload = to_jsonb($1::text)", name)[1]
end

for format, states in ipairs(STATES_OF_FORMAT) do
  describe(("a format %d database with tasks in every state"):format(format), function()
    local producer

    before_each(function()
      fill(format, "every_state.sql")
      local role = s.db:create_role()
      s.q:query("select moonq.grant($1, 'producer')", role)
      producer = flow.connect(s.db, role)
    end)

    it("keeps every task and failure, and gets the same schema as a new one", function()
      assert.same(states, s:value(STATES))
      local before = s:value(PUBLIC_ROWS)
      migrate()
      assert.same(before, s:value(PUBLIC_ROWS))
      assert.same(scene.new():value(OBJECTS), s:value(OBJECTS))
    end)

    it("goes on taking the SQL of a connected producer, with its grants and keys", function()
      producer:query [[
      prepare add as insert into moonq.tasks (type, payload, limit_key) values ('plain', $1, 'd');
      prepare enqueue as select moonq.enqueue('plain', $1, serial_key => 'e');
      execute add('"added before"'); execute enqueue('"enqueued before"')]]
      migrate()
      producer:query [[execute add('"added after"'); execute enqueue('"enqueued after"')]]
      local unique = flow.value(producer, "select moonq.enqueue('plain', unique_key => 'once')")
      local debounced = [[select moonq.enqueue('plain', '"again"', debounce_key => 'burst')]]
      assert.same(
        { task("unique").id, task("debounced").id },
        { unique, flow.value(producer, debounced) }
      )
      assert.equal(1, flow.count(producer, [[moonq.publish('news', '"published"')]]))
      flow.refuses("permission denied", producer, "select payload from moonq.tasks")
      flow.refuses("permission denied", producer, "select moonq.pause('default')")

      s:start(HANDLERS)
      for _, name in ipairs { "added before", "added after", "enqueued after", "published" } do
        s:await(task(name).id, "done")
      end
    end)

    it("has a host run each task to its end, and none before its time", function()
      migrate()
      local worker = s:start(HANDLERS, "--lease", "1s", "--poll", "100ms")
      s:await_value(
        "after, alive, barred, behind alive, debounced, expiring, future, listening, paced 2,"
          .. " paused, retrying, sleeping, timing out",
        NOT_DONE
      )
      assert.equal(1, task("alive").attempt)

      assert.is_true(
        flow.value(producer, "select moonq.signal($1, 'go', '\"late\"')", task("listening").id)
      )
      s.q:resume("paused")
      s.q:set_limit { type = "limited", limit_key = "barred" }
      s:await_value(
        0,
        "select count(*) from moonq.tasks where type = 'limited' and status <> 'done'"
      )
      s.q:query("update moonq._workers set expires_at = now() where id = 1")
      s:await(task("after").id, "done")
      s:await(task("behind alive").id, "done")
      worker:signal("TERM")
      assert.equal(0, worker:wait())
      shift(s.q, "61 minutes")
      s:start(HANDLERS, "--poll", "100ms")

      assert.equal(
        "cancelled 0: 1, cancelled 1: 1, done 1: 24, done 2: 3, error 0: 1, error 1: 1",
        s:settle()
      )
      local results = {}
      local flows = { "sleeping", "listening", "timing out", "awaiting", "signalled early" }
      for i, name in ipairs(flows) do
        results[i] = task(name).result
      end
      assert.same(
        { "stored", "stored late", "stored timeout", "stored child", "new early" },
        results
      )
      local ran = table.concat(s:notes("ran"), ",")
      assert.matches("held 2.*held 3.*held 4", ran)
      assert.matches("dead.*behind dead", ran)
    end)

    it("keeps its schedules and retention", function()
      migrate()
      shift(s.q, "367 days")
      s:start(HANDLERS)
      s:await_value("done", [[select status from moonq.tasks where payload = '"tick"']])
      s:await_value(1, "select count(*) from moonq.tasks where type = 'nightly'")
      process.output { process.MOONQ, "prune", "--database", s.db.url }
      assert.equal(42, task("done").result)
    end)
  end)
end

describe("a format 2 database whose scheduler is at work", function()
  local HINTS = [[
    select array(
      select case when priority is null then 'reminder' when list > 2 and rank > 0 then 'fair wait'
        when list > 2 then 'plain wait' else (array['plain', 'fair', 'later'])[list + 1] end
      from moonq._turns union select kind || ' review' from moonq._reviews order by 1)]]

  local AT_WORK = {
    plain = HANDLERS.plain,
    queued = HANDLERS.plain,
    undo = "return function(task) note('undid', task.payload.step) end",
    shared = [[return { fair = true, run = function(task) note("shared", task.limit_key) end }]],
    single = "return { fair = true, limits = { { concurrency = 1 } }, run = " .. NOTING .. " }",
  }

  before_each(function()
    fill(2, "scheduler_2.sql")
  end)

  it("has a host run every task that a turn, a limit, a pause or a review held", function()
    -- stylua: ignore
    assert.same({
      "ended review", "fair", "fair wait", "later", "line review", "plain", "plain wait",
      "reminder", "task review",
    }, s:value(HINTS))
    local before = s:value(PUBLIC_ROWS)
    migrate()
    assert.same(before, s:value(PUBLIC_ROWS))

    s:start(AT_WORK, "--lease", "1s", "--poll", "100ms")
    s:await_value("paused 1, paused 2, paused 3, paused 4", NOT_DONE)
    s.q:resume("paused")
    assert.equal("done 1: 87, done 2: 1, error 1: 1", s:settle())
    assert.same({ "second", "first" }, s:notes("undid"))
    assert.matches("second.*third", table.concat(s:notes("ran"), ","))
    local overlapping = [[
      select count(*) from moonq.tasks a, moonq.tasks b
      where (a.type, a.queue) = (b.type, b.queue) and (a.type = 'single' or a.queue = 'narrow')
        and a.id <> b.id and b.started_at >= a.started_at and b.started_at < a.finished_at]]
    assert.equal(0, s:value(overlapping))
  end)

  it("goes on sharing the workers by priority and by weight", function()
    migrate()
    s:start({ shared = AT_WORK.shared }, "--concurrency", "1")
    s:await_notes("shared", 57)
    local order = [[
      select array(
        select limit_key from moonq.tasks
        where type = 'shared' and started_at > (select max(applied_at) from moonq._migrations)
        order by started_at limit 30)]]
    local first, starts = s:value(order), { heavy = 0, light = 0, new = 0, urgent = 0 }
    for _, tenant in ipairs(first) do
      starts[tenant] = starts[tenant] + 1
    end
    assert.same({ "urgent", "urgent" }, { first[1], first[2] })
    assert.is_true(starts.new > 0 and starts.light > 0, table.concat(first, " "))
    assert.is_true(starts.heavy > starts.light, table.concat(first, " "))
  end)
end)

it(
  "a format 2 workflow keeps its timeout, and gets its signals back in order on a retry",
  function()
    fill(2, "signals_2.sql")
    migrate()
    assert(s.q:retry(task("approved").id))
    s:start {
      refund = scene.EMPTY,
      order = [[return function(task)
      task:step("charge", function() end, { undo = "refund" })
      local taken = {}
      for i = 1, 4 do taken[i] = task:wait_signal("go") or "timeout" end
      return taken
    end]],
    }
    assert.same({ 1, 2, 3, 4 }, s:await(task("approved").id, "done").result)
    assert.same({ "timeout", 1, 2, 3 }, s:await(task("timed out").id, "done").result)
  end
)
