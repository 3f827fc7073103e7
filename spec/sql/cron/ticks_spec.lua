local flow = require "spec.support.flow"
local module = require "spec.support.module"

describe("a schedule", function()
  local t = module.fixture()

  -- Its next tick is years away, so that the clock brings none while a spec runs.
  local function schedule(name, given)
    local settings = { name = name, type = name, every = "1000w" }
    for option, value in pairs(given or {}) do
      settings[option] = value
    end
    return t.q:schedule(settings)
  end

  local function tick(count)
    t.q:query("update moonq._schedules set next_at = next_at - every * $1", count or 1)
    flow.sweep(t.q)
    return flow.count(t.q, "moonq.tasks")
  end

  local function listed()
    return t.q:query("select * from moonq.schedules")[1]
  end

  it("by interval ticks on the multiples of it, whenever it was added", function()
    assert.matches("T%d%d:[03]0:00Z$", schedule("a", { every = "30m" }))
    assert.matches(":%d0Z$", schedule("a", { every = 10 }))
    t.q:query("set timezone = 'America/New_York'")
    local sql = "select extract(epoch from moonq.schedule('a', type => 'a', every => '200 days'))"
    assert.equal(0, flow.value(t.q, sql .. "::bigint % (200 * 86400)"))
  end)

  it(
    "by interval makes one task for all the ticks that were missed, and stays on its grid",
    function()
      schedule("a")
      local next_at = listed().next_at
      assert.equal(1, tick(2))
      assert.equal(next_at, listed().next_at)
      assert.equal(
        1,
        flow.count(t.q, "moonq.tasks, moonq.schedules where run_at = next_at - every")
      )
    end
  )

  it("doesn't repeat a tick that fired while its times were being changed", function()
    schedule("a", { every = "1h" })
    local fired = flow.value(t.q, "update moonq._schedules set last_at = next_at returning last_at")
    schedule("a", { every = "30m" })
    assert.equal(1, flow.count(t.q, "moonq.schedules where next_at > $1", fired))
  end)

  it("gives its tasks their options", function()
    local wanted =
      { priority = -3, max_attempts = 2, serial_key = "s", limit_key = "l", queue = "q" }
    wanted.meta = { by = "ops" }
    local sql = "select priority, max_attempts, serial_key, limit_key, queue, meta from moonq.tasks"
    schedule("a", wanted)
    tick()
    assert.same({ wanted }, t.q:query(sql))
    assert.equal(listed().last_task_id, flow.claim(t.q, "a").id)
  end)

  it("overlaps its last task, unless it is told to skip", function()
    schedule("a")
    assert.same({ 1, 2 }, { tick(), tick() })
    schedule("a", { overlap = "skip" })
    assert.equal(2, tick())
    assert.is_truthy(listed().skipped_at)
  end)

  it("skips while its task runs or waits, and doesn't make up for those ticks", function()
    schedule("a", { overlap = "skip" })
    tick()
    local function workflow(task)
      assert.equal(1, tick())
      task:wait_signal("go")
    end
    t.q:work({ a = workflow }, { drain = true })
    local id = listed().last_task_id
    assert.same({ "waiting", 1 }, { t.q:get(id).status, tick() })
    t.q:signal(id, "go")
    t.q:work({ a = workflow }, { drain = true })
    assert.same({ "done", 1, 2 }, { t.q:get(id).status, tick(0), tick() })
  end)

  it("skips for a run by hand that is not the latest", function()
    schedule("a", { overlap = "skip" })
    local run = "select moonq._run_schedule('a', false)"
    local first = flow.value(t.q, run)
    t.q:cancel(flow.value(t.q, run))
    assert.equal(2, tick())
    t.q:cancel(first)
    assert.equal(3, tick())
  end)

  it(
    "skips for an old task that is retried, and forgets its tasks when they are deleted",
    function()
      schedule("a", { overlap = "skip" })
      local ids = {}
      for n = 1, 2 do
        assert.equal(n, tick())
        ids[n] = listed().last_task_id
        t.q:cancel(ids[n])
      end
      t.q:retry(ids[1])
      assert.equal(2, tick())
      t.q:query("delete from moonq.tasks")
      assert.equal(0, flow.count(t.q, "moonq._schedule_runs"))
    end
  )

  it("doesn't lose sight of a task that is retried during a tick", function()
    schedule("a", { overlap = "skip" })
    tick()
    local first, operator = listed().last_task_id, flow.connect(t.db)
    t.q:cancel(first)
    operator:query("begin")
    operator:retry(first)
    assert.equal(2, tick())
    operator:query("commit")
    t.q:cancel(listed().last_task_id)
    assert.equal(2, tick())
  end)

  it("skips no more once its task is deleted", function()
    schedule("a", { overlap = "skip" })
    tick()
    t.q:query("delete from moonq.tasks")
    assert.equal(1, tick())
  end)

  for kind, timing in pairs { trigger = "", ["deferred trigger"] = "initially deferred" } do
    it(("costs only itself when a %s refuses its task"):format(kind), function()
      t.db:psql(([[
        create function refuse() returns trigger language plpgsql as 'begin raise $$no$$; end';
        create constraint trigger mine after insert on moonq.tasks %s
        for each row when (new.type = 'b') execute function refuse()]]):format(timing))
      finally(function()
        t.db:psql("drop function refuse cascade")
      end)
      schedule("a", { serial_key = "line" })
      schedule("b")
      schedule("c")
      assert.equal(2, tick())
      local broken = t.q:query("select name, error from moonq.schedules where error is not null")
      assert.same({ { name = "b", error = "no" } }, broken)
      assert.equal(2, #flow.claim_all(t.q, "a", "c"))
    end)
  end

  it("is refused by SQL if its options are bad", function()
    for arguments, message in pairs {
      ["every => '999 ms'"] = "every must be from 1 second",
      ["every => '1 month'"] = "cannot count months",
      ["every => '1 s', cron => '@daily'"] = "not both",
      ["every => null"] = "needs a cron expression or every",
      ["every => '1 day', timezone => 'Asia/Tokyo'"] = "timezone is for a cron expression",
      ["every => '1 s', overlap => 'never'"] = "overlap must be",
      ["every => '1 s', max_attempts => 0"] = "max_attempts must be",
      ["every => '1 s', limit_key => ''"] = "limit_key must be",
    } do
      flow.refuses(message, t.q, ("select moonq.schedule('s', type => 'a', %s)"):format(arguments))
    end
  end)

  it("is refused by q:schedule with the file and line of the call", function()
    for message, settings in pairs {
      ["every must be a duration of at least 1s"] = { every = "500ms" },
      ["give a cron expression or every, not both"] = { every = "1s", cron = "@daily" },
      ["give a cron expression, or every"] = {},
    } do
      settings.name, settings.type = "s", "a"
      local call = load("local q, settings = ...\nq:schedule(settings)", "@app.lua")
      module.raises("invalid", "app.lua:2: schedule: " .. message, call, t.q, settings)
    end
  end)
end)
