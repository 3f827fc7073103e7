local actions = require "moonq.internal.operating.actions"
local cli = require "spec.support.cli"
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local released = require "spec.support.released"
local host = require "spec.support.host"
local process = require "spec.support.process"

describe("actions on tasks", function()
  local q, db, moonq
  before_each(function()
    q, db = flow.start()
    moonq = cli.on(db)
  end)

  local function add(count, status)
    local sql = "insert into moonq.tasks (type, status, payload) "
      .. "select 'a', $2, to_jsonb(n) from generate_series(1, $1::int) n"
    q:query(sql, count, status)
  end

  it("rerun copies a finished task, and leaves the original as it is", function()
    local settings = {
      queue = "mail",
      priority = 3,
      max_attempts = 2,
      serial_key = "s",
      limit_key = "acme",
      meta = { user = 7 },
    }
    local id = q:enqueue("a", { n = 1 }, settings)
    assert.is_nil(q:rerun(id))
    flow.claim(q, "a"):complete("first")
    local copy = q:get(q:rerun(id))
    for name, value in pairs(settings) do
      assert.same(value, copy[name])
    end
    assert.same({ "pending", 0, { n = 1 } }, { copy.status, copy.attempt, copy.payload })
    assert.same({ copy.id }, flow.drain(q, "a"))
    assert.equal("first", q:get(id).result)
    assert.matches("\nrerun of +" .. id:gsub("%-", "%%-"), moonq.ok("show", copy.id))
    assert.matches("^%S+ is a copy of %S+\nReran 1 task.$", moonq.ok("rerun", id))
  end)

  it("rerun by filter keeps the order, and copies no task twice however it is repeated", function()
    add(1200, "done")
    local interrupted = actions.ask(q._source, "rerun", { type = "a" })
    assert.is_false(actions.advance(q._source, interrupted).is_finished)
    assert.equal("Would rerun 700 tasks.", moonq.ok("rerun", "--type", "a", "--dry-run"))
    assert.equal("Reran 700 tasks.", moonq.ok("rerun", "--type", "a"))
    assert.equal(500, actions.advance(q._source, interrupted).tally.changed)
    local out_of_order = "moonq.tasks where status = 'pending' and payload::int <> _seq - 1200"
    assert.equal(0, flow.count(q, out_of_order))
    assert.equal("Cancelled 1200 tasks.", moonq.ok("cancel", "--all"))
    assert.equal("Reran 0 tasks.", moonq.ok("rerun", "--all"))
  end)

  it("pass over a task that ceases to match while they wait for its lock", function()
    add(2, "error")
    local saved = q:list()[1].id
    local other = flow.connect(db)
    other:query("begin")
    other:retry(saved)
    local deleting = moonq.spawn("delete", "--status", "error")
    flow.until_count(
      1,
      q,
      "pg_stat_activity where datname = $1 and wait_event_type = 'Lock'",
      db.name
    )
    other:query("commit")
    assert.equal(0, deleting:wait())
    assert.equal("Deleted 1 task.\n", deleting.stdout)
    assert.equal("pending", q:get(saved).status)
  end)

  it("reschedule moves what has yet to run, and claims follow", function()
    local first, second = q:enqueue("a"), q:enqueue("a")
    local late = q:enqueue("a", {}, { delay = "1h", queue = "slow" })
    local waiting = q:enqueue("a", {}, { after = { first }, queue = "slow" })
    assert.is_true(q:reschedule(second, { priority = 5 }))
    assert.equal(
      "Rescheduled 2 tasks.",
      moonq.ok("reschedule", "--queue=slow", "--to-queue=default", "--to-run-at=now")
    )
    local running = q:claim { types = { "a" }, queues = { "default" } }
    assert.equal(second, running.id)
    assert.is_false(q:reschedule(second, { queue = "slow" }))
    assert.same({ first, late, waiting }, flow.drain(q, "a"))

    local put_off = q:enqueue("a")
    assert.is_true(q:reschedule(put_off, { run_at = "2999-01-01" }))
    assert.is_nil(flow.claim(q, "a"))
    moonq.fails(1, "its status is done", "reschedule", first, "--to-priority", -1)
    moonq.fails(2, "--to-queue", "reschedule", put_off)
    flow.refuses("needs a queue", q, "select moonq.reschedule($1)", put_off)
    flow.refuses("must be a time", q, "select moonq.reschedule($1, run_at => 'infinity')", put_off)
  end)

  it("reschedule says so if a new time would not wake a workflow", function()
    local sleeper, waiter = q:enqueue("sleeper"), q:enqueue("waiter")
    q:work({
      sleeper = function(task)
        task:sleep("trial", "7d")
      end,
      waiter = function(task)
        task:wait_signal("go")
      end,
    }, { drain = true })
    local wakes_at = q:get(sleeper).run_at
    local done = moonq.run("reschedule", "--all", "--to-run-at=now")
    assert.equal("Rescheduled 0 tasks.\n", done.stdout)
    assert.matches("2 workflows are left as they are", done.stderr)
    moonq.fails(1, "does not end its sleep", "reschedule", sleeper, "--to-run-at=now")
    assert.is_false(q:reschedule(waiter, { run_at = 0 }))
    assert.is_true(q:reschedule(sleeper, { run_at = 0, queue = "slow" }))
    assert.same({ "slow", wakes_at }, { q:get(sleeper).queue, q:get(sleeper).run_at })
    assert.is_true(q:reschedule(sleeper, { run_at = "2999-01-01" }))
  end)

  it("reschedule wakes an idle host", function()
    local id = q:enqueue("a", {}, { delay = "1h" })
    host.start(db, { a = "return function() end" }, "--poll", "60s")
    q:reschedule(id, { run_at = 0 })
    assert.equal("done", q:wait(id, 20).status)
  end)

  it("count the descendants that go along, in a dry run too", function()
    local parent = q:enqueue("parent")
    q:work({
      parent = function(task)
        task:await_all(task:spawn_many("all", { { type = "child" }, { type = "child" } }))
      end,
    }, { drain = true })
    for _, case in ipairs {
      { "cancel", "Cancelled", 3, parent },
      { "retry", "Retried", 3, "--status=cancelled", "--type=parent", "--children" },
      { "cancel", "Cancelled", 3, "--all" },
      { "retry", "Retried", 1, parent },
      { "delete", "Deleted", 3, "--type=parent" },
    } do
      local name, past = case[1], case[2]
      local count = case[3] == 1 and " 1 task." or (" %d tasks."):format(case[3])
      assert.equal("Would " .. name .. count, moonq.ok(name, "--dry-run", table.unpack(case, 4)))
      assert.equal(past .. count, moonq.ok(name, table.unpack(case, 4)))
    end
  end)

  it("count each task once in a dry run, though it both matches and goes along", function()
    q:query [[
      with parents as (
        insert into moonq.tasks (type, meta) select 'parent', jsonb_build_object('n', n)
        from generate_series(1, 5) n returning id, meta
      )
      insert into moonq.tasks (type, meta, parent_id)
      select 'child', case when nth = 1 then meta end, id from parents, generate_series(1, 3) nth]]
    for filter, count in pairs {
      ["--meta=n=2"] = 4, -- a parent and one of its children match
      ["--type=parent"] = 20,
      ["--type=child"] = 15,
      ["--status=pending"] = 20,
    } do
      local said = moonq.ok("delete", "--dry-run", filter)
      assert.equal(("Would delete %d tasks."):format(count), said)
    end
  end)

  it("delete leaves nothing of a task in a dump, and spares the others", function()
    local secret, keeper = "ann@example.com", q:enqueue("other", { "kept" })
    local id = q:enqueue("order", { to = secret }, { unique_key = secret, meta = { who = secret } })
    q:signal(id, "unread", secret)
    q:query("select moonq.watch($1)", id)
    host.drain(db, {
      _moonq = "return { on_failure = 'report' }",
      order = [[return { on_error = "apologise", limits = { { concurrency = 5 } },
      run = function(task)
        local to = task.payload.to
        task:step("charge", function() return to end, { undo = "refund" })
        task:spawn("mail", "mail", { to = to }, { debounce_key = to })
        print(to)
        task:fail(to)
      end }]],
      apologise = "return { on_error = 'escalate', run = function(task) task:fail('no') end }",
      mail = "return function(task) return task.payload end",
    })
    local doomed = q:query("select id, type from moonq.tasks where id <> $1 order by type", keeper)
    local function dump()
      return process.output { os.getenv("PG_BINDIR") .. "/pg_dump", "--data-only", db.url }
    end
    assert.matches(secret, dump(), 1, true)
    assert.equal(
      "apologise escalate mail order refund report",
      db:psql("select string_agg(distinct type, ' ') from moonq.tasks where type <> 'other'")
    )

    assert.equal(("Deleted %d tasks."):format(#doomed), moonq.ok("delete", id, "--force"))
    local left = dump()
    assert.is_nil(left:find(secret, 1, true))
    for _, task in ipairs(doomed) do
      assert.is_nil(left:match("[^\n]*" .. task.id:gsub("%-", "%%-") .. "[^\n]*"), task.type)
    end
    assert.same({ "kept" }, q:get(keeper).payload)
  end)

  it("delete finds a follow-up that version 0.1.0 enqueued", function()
    local old = database.create { empty = true }
    released(old, 1)
    local id = old:psql([[
      insert into moonq._types values ('order', 'apologise', '{}');
      select moonq.enqueue('order')]])
    old:psql(([[
      update moonq.tasks set status = 'error'; select moonq._finished('{%s}');
      select moonq.enqueue('apologise', '{"id": "7", "type": 1, "error": 1, "payload": 1}')
    ]]):format(id))
    cli.on(old).ok "migrate"
    assert.equal("Deleted 2 tasks.", cli.on(old).ok("delete", id))
    assert.equal("7", old:psql("select payload ->> 'id' from moonq.tasks"))
  end)

  it("delete spares a rerun's copy, which is a task of its own", function()
    add(1, "error")
    local copy = q:rerun(q:list()[1].id)
    assert.equal("Deleted 1 task.", moonq.ok("delete", "--status", "error"))
    assert.same({ copy }, flow.drain(q, "a"))
    assert.equal("Reran 0 tasks.", moonq.ok("rerun", "--all"))
  end)

  it("delete stops a running task, and frees its line and its key", function()
    local worker = host.start(db, {
      a = "return function(task) if task.payload.hang then require('moonq').sleep(60) end end",
    })
    local id = q:enqueue("a", { hang = true }, { serial_key = "s", unique_key = "u" })
    local behind = q:enqueue("a", {}, { serial_key = "s" })
    flow.until_count(1, q, "moonq.tasks where status = 'running'")
    assert.is_true(q:delete(id))
    assert.is_false(q:delete(id))
    assert.equal("done", assert(q:wait(behind, 20), worker).status)
    assert.not_equal(id, q:enqueue("a", {}, { unique_key = "u" }))
  end)

  it("need the admin job, while a reader may count", function()
    add(1, "done")
    local id, role = q:list()[1].id, db:create_role()
    q:query("select moonq.grant($1, 'worker')", role)
    local url = "--database=" .. db:url_with { user = role }
    assert.equal("Would delete 1 task.", moonq.ok("delete", "--all", "--dry-run", url))
    moonq.fails(1, "permission denied", "delete", "--all", url)
    for _, call in ipairs { "delete($1)", "rerun($1)", "reschedule($1, 'q')" } do
      flow.refuses("permission denied", flow.connect(db, role), "select moonq." .. call, id)
    end
    q:query("select moonq.grant($1, 'admin')", role)
    assert.equal("Deleted 1 task.", moonq.ok("delete", "--all", url))
  end)

  it("let a canceller cancel the tasks that it names, and no more", function()
    local id, role = q:enqueue("a", { to = "ann" }), db:create_role()
    q:query("select moonq.grant($1, 'canceller')", role)
    local url = "--database=" .. db:url_with { user = role }
    moonq.fails(1, "permission denied", "cancel", "--payload=ann", url)
    moonq.fails(1, "permission denied", "delete", id, url)
    local asked = actions.ask(q._source, "delete", { ids = { id } })
    local confirm = "select moonq._advance($1, 'me', '{}')"
    flow.refuses("permission denied", flow.connect(db, role), confirm, asked)
    assert.equal("Cancelled 1 task.", moonq.ok("cancel", id:sub(-8), url))
    moonq.fails(1, "its status is cancelled", "cancel", id, url)
  end)
end)
