local cli = require "spec.support.cli"
local database = require "spec.support.database"
local host = require "spec.support.host"

describe("the commands that steer", function()
  local db, moonq, q
  before_each(function()
    db = database.create()
    moonq, q = cli.on(db), host.connect(db)
  end)

  local function counts()
    return db:psql("select type, status, count(*) from moonq.tasks group by 1, 2 order by 1, 2")
  end

  it("cancel and retry all that a filter matches, over several batches", function()
    db:psql("insert into moonq.tasks (type) select 'a' from generate_series(1, 2100)")
    q:enqueue("b")
    assert.equal("Would cancel 2101 tasks.", moonq.ok("cancel", "--all", "--dry-run"))
    assert.equal("Cancelled 2100 tasks.", moonq.ok("cancel", "--type", "a"))
    assert.equal("a|cancelled|2100\nb|pending|1", counts())
    q:claim({ types = { "b" } }):fail("100% broken")
    assert.equal("Retried 0 tasks.", moonq.ok("retry", "--error", "%%"))
    assert.equal("Retried 1 task.", moonq.ok("retry", "--all", "--error", "0% b"))
    assert.equal("Retried 2100 tasks.", moonq.ok("retry", "--status", "cancelled"))
    assert.equal("a|pending|2100\nb|pending|1", counts())
  end)

  it("change the tasks that are named, and say why not for the others", function()
    local a, b = q:enqueue("a"), q:enqueue("b")
    assert.equal("Cancelled 1 task.", moonq.ok("cancel", a, a))
    local done = moonq.fails(1, ("cannot retry %s: its status is pending"):format(b), "retry", a, b)
    assert.equal("Retried 1 task.\n", done.stdout)
    assert.equal("a|pending|1\nb|pending|1", counts())
  end)

  it("pause and resume a queue", function()
    q:enqueue("a", {}, { queue = "mail" })
    assert.equal('Paused the queue "mail". It has 1 pending task.', moonq.ok("pause", "mail"))
    assert.is_nil(q:claim { types = { "a" } })
    assert.matches("^Resumed", moonq.ok("resume", "mail"))
    assert.matches("was not paused", moonq.ok("resume", "mail"))
    assert.truthy(q:claim { types = { "a" } })
  end)

  it("signal a task, and publish to a topic's subscribers", function()
    local function run(task)
      return { task.payload, (task:wait_signal("go")) }
    end
    local handlers = { a = { topics = { "news" }, run = run } }
    assert.matches("no type subscribes", moonq.run("publish", "news").stderr)
    q:work(handlers, { drain = true })
    local id = moonq.ok("publish", "news", "-7", "--limit-key", "zoo", "--meta", '{"a": 1}')
    assert.same({ "zoo", { a = 1 } }, { q:get(id).limit_key, q:get(id).meta })
    moonq.fails(2, "meta", "publish", "news", "--meta", "7")
    moonq.ok("signal", id, "go", "false")
    q:work(handlers, { drain = true })
    assert.same({ -7, false }, q:get(id).result)
    moonq.fails(1, "has finished", "signal", id, "go")
  end)

  it("add, list and remove schedules, but not a handler's", function()
    q:work({ own = { cron = "@yearly", run = print } }, { drain = true })
    moonq.ok(
      "cron",
      "add",
      "acme",
      "0 9 * * mon",
      "report",
      '{"n": 1}',
      "--timezone",
      "Asia/Tokyo",
      "--queue",
      "q"
    )
    local listed = moonq.ok("cron", "list")
    assert.matches(
      "\nacme +0 9 %* %* mon +Asia/Tokyo +report +q +run time +%S+T00:00:00Z\nown .* handler",
      listed
    )
    assert.same({ n = 1 }, moonq.json("cron", "list")[1].payload)
    moonq.fails(1, "declared by its handler", "cron", "remove", "own")
    moonq.ok("cron", "remove", "acme")
    moonq.fails(1, 'there is no schedule "acme"', "cron", "remove", "acme")
    moonq.fails(2, "minute 61", "cron", "add", "x", "61 * * * *", "report")
  end)

  it("preview a schedule in UTC, across a clock change", function()
    local ticks = moonq.ok(
      "cron",
      "next",
      "30 2 * * *",
      "--timezone=America/New_York",
      "--from=2026-03-07",
      "--count=3"
    )
    assert.equal("2026-03-07T07:30:00Z\n2026-03-08T07:00:00Z\n2026-03-09T06:30:00Z", ticks)
    moonq.fails(2, "Mars/Olympus", "cron", "next", "@daily", "--timezone", "Mars/Olympus")
  end)

  it("set, list and remove limits", function()
    moonq.ok("limit", "--type", "a", "--concurrency", 0, "--per-key")
    moonq.ok("limit", "--queue", "mail", "--rate", "50/m")
    assert.equal(
      "TYPE  QUEUE  COUNTS    CONCURRENCY  RATE  SET BY\n"
        .. "a            each key            0        run time\n"
        .. "      mail   all                    50/m  run time",
      moonq.ok("limit")
    )
    moonq.fails(1, "no such limit", "limit", "--type", "a", "--remove")
    moonq.ok("limit", "--type", "a", "--per-key", "--remove")
    local left = { queue = "mail", starts = 50, period = 60, per_key = false, declared = false }
    assert.same({ left }, moonq.json("limit"))
    moonq.fails(2, "rate", "limit", "--type", "a", "--rate", "fast")
  end)

  it("keep and prune one type's tasks apart from the others", function()
    db:psql([[
      insert into moonq.tasks (type, status, finished_at)
      select unnest('{x, y}'::text[]), 'cancelled', now() - interval '2 days']])
    local shown = moonq.ok("prune", "--type", "x", "--keep-cancelled", "1h")
    assert.matches("\nx +cancelled +1h +set for the type\nx +done +7d +the database", shown)
    assert.same({ x = { cancelled = 3600 } }, moonq.json("prune", "--retention").types)
    assert.equal(7 * 86400, moonq.json("prune", "--type", "x", "--reset").cancelled)
    moonq.fails(2, "needs --type", "prune", "--reset")
    assert.equal("Pruned 1 task.", moonq.ok("prune", "--type", "y", "--older-than", "1d"))
    assert.equal("Pruned 1 task.", moonq.ok("prune", "--type", "x", "--older-than", "1d"))
  end)

  it("prune by the retention that they set, or by an age", function()
    db:psql([[
      insert into moonq.tasks (type) select 'a' from generate_series(1, 2100) union all select 'b';
      update moonq.tasks set finished_at = now() - interval '2 days',
        status = case type when 'a' then 'done' else 'error' end]])
    assert.equal("Pruned 0 tasks.", moonq.ok("prune"))
    assert.matches("\ndone +1d12h\nerror +30d$", moonq.ok("prune", "--keep-done", "36h"))
    assert.equal(36 * 3600, moonq.json("prune", "--retention").done)
    assert.equal("Pruned 2100 tasks.", moonq.ok("prune"))
    assert.same({ pruned = 1 }, moonq.json("prune", "--older-than", "1d"))
  end)
end)
