local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local process = require "spec.support.process"
local shell = require "moonq.internal.util.shell"
local store = require "moonq.internal.web.store"
local tally = require "moonq.internal.web.tally"
local web = require "spec.support.web"

local GROUP = 'queue="default",type="feed"'
local DONE = "moonq_tasks_finished_total{" .. GROUP .. ',status="done"}'

describe("/metrics", function()
  local db, q, site

  local function reaches(series, value)
    return eventually(function()
      local values, text = site:metrics()
      assert.equal(value, values[series], series)
      return values, text
    end)
  end

  local function finish(wait, duration)
    local sql = [[
      insert into moonq.tasks (type, status, created_at, run_at, started_at, finished_at)
      select 'feed', 'done', due, due, now() - $2::interval, now()
      from (select now() - $2::interval - $1::interval) t (due)]]
    q:query(sql, wait or "0 s", duration or "0 s")
  end

  before_each(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
    eventually(function()
      return site:metrics()['moonq_figure_age_seconds{figure="counters"}']
    end)
  end)

  it("gives depth, age, workers and pauses, with counters that start at 0", function()
    q:enqueue("feed", {}, { run_at = os.time() - 600 })
    q:enqueue("feed", {}, { delay = "1h" })
    q:enqueue("send", {}, { queue = "mail" })
    assert(q:claim { types = { "send" } })
    q:pause("mail")
    reaches('moonq_tasks{queue="mail",type="send",status="running"}', 1)
    local values = reaches("moonq_tasks{" .. GROUP .. ',status="pending"}', 2)
    assert.equal(1, values["moonq_tasks_due{" .. GROUP .. "}"])
    assert.near(700, values["moonq_oldest_due_age_seconds{" .. GROUP .. "}"], 101)
    assert.equal(0, values["moonq_served{" .. GROUP .. "}"])
    assert.equal(1, values['moonq_served{queue="mail",type="send"}'])
    assert.equal(1, values['moonq_queue_paused{queue="mail"}'])
    assert.same({ 1, 1, 0 }, { values.moonq_database_up, values.moonq_workers, values[DONE] })
  end)

  it("has a counter at 0 for a type that is scheduled or served, before it has a task", function()
    q:schedule { name = "payroll", cron = "@monthly", type = "payroll", queue = "money" }
    host.start(db, { fax = "return function() end" })
    reaches('moonq_tasks_finished_total{queue="money",type="payroll",status="error"}', 0)
    reaches('moonq_tasks_finished_total{queue="default",type="fax",status="error"}', 0)
  end)

  it("counts every attempt in a task's duration, also if it is given up on", function()
    local function run_for(seconds)
      local task = assert(q:claim { types = { "feed" } })
      local sql = "update moonq.tasks set started_at = started_at - $2::interval where id = $1"
      q:query(sql, task.id, seconds)
      return task
    end
    q:enqueue("feed")
    run_for("1000 s"):snooze(0)
    run_for("2000 s"):retry("not yet", 0)
    run_for("4000 s"):complete()
    local sum = "moonq_task_duration_seconds_sum{" .. GROUP .. "}"
    assert.near(7000, reaches(DONE, 1)[sum], 500)

    local failed = q:enqueue("feed", {}, { max_attempts = 1 })
    run_for("8000 s"):retry("too slow")
    assert.near(15000, reaches("moonq_task_duration_seconds_count{" .. GROUP .. "}", 2)[sum], 500)
    q:retry(failed)
    run_for("1000 s"):complete()
    assert.near(
      1000,
      q:query("select run_time from moonq._timings where id = $1", failed)[1].run_time,
      500
    )
  end)

  it("puts each duration and wait in its buckets, a bound included", function()
    finish("20 s", "1 s")
    finish("2 h", "2 s")
    local values = reaches(DONE, 2)
    local function bucket(name, bound)
      return values[('moonq_task_%s_seconds_bucket{%s,le="%s"}'):format(name, GROUP, bound)]
    end
    assert.same(
      { 0, 1, 2 },
      { bucket("duration", 0.25), bucket("duration", 1), bucket("duration", 2.5) }
    )
    assert.same({ 0, 1, 2 }, { bucket("wait", 10), bucket("wait", 3600), bucket("wait", "+Inf") })
    assert.near(3, values["moonq_task_duration_seconds_sum{" .. GROUP .. "}"], 1e-3)
    assert.equal(2, values["moonq_task_wait_seconds_count{" .. GROUP .. "}"])
  end)

  it("is accepted by promtool, whatever the names are", function()
    if not shell.run("command -v promtool") then
      return pending("needs promtool: sh .ci/packages.sh extra")
    end
    local name = 'a "b"\\\n{é}'
    q:enqueue(name, {}, { queue = name, max_attempts = 1 })
    q:work({ [name] = error }, { drain = true })
    finish()
    local label = [["a \"b\"\\\n{é}"]]
    reaches(('moonq_attempts_failed_total{queue=%s,type=%s,kind="error"}'):format(label, label), 1)
    local _, text = reaches(DONE, 1)
    assert.equal("", process.output { "promtool", "check", "metrics", stdin = text })
  end)
end)

describe("the tally behind /metrics", function()
  it("counts an outcome once, though it commits minutes late or is then pruned", function()
    local db = database.create()
    local reader <close>, slow = store.borrow(store.pool(db.url)), host.connect(db)
    local state
    local function done_after(seconds)
      local later = {}
      function later:read(name, ...)
        local rows = reader:read(name, ...)
        if name == "clock" then
          rows[1].now = rows[1].now + seconds
        end
        return rows
      end
      state = tally.update(later, state)
      local _, group = next(state.groups)
      return group and group.counts.finished.done
    end
    local finish = "insert into moonq.tasks (type, status) values ('feed', 'done')"
    assert.is_nil(done_after(0))
    slow:query("begin")
    slow:query(finish)
    db:psql(finish)
    assert.same({ 1, 1 }, { done_after(30), done_after(60) })
    db:psql("delete from moonq.tasks")
    assert.equal(1, done_after(90))
    db:psql(finish)
    assert.equal(2, done_after(120))
    slow:query("commit")
    assert.equal(3, done_after(180))
    db:psql("delete from moonq.tasks")
    assert.equal(3, done_after(240))
    assert.same({}, state.cells)
  end)
end)
