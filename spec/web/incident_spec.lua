-- The pages that tell what is slow, who floods, what died and who did what.
local database = require "spec.support.database"
local host = require "spec.support.host"
local web = require "spec.support.web"

describe("in an incident, the dashboard", function()
  local db, q, site

  before_each(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
  end)

  after_each(function()
    assert.equal("", site.process.stderr)
  end)

  --- The nth of 21 tasks waits and runs for n times these seconds, from n = 0.
  local function finish(type, ago, wait, run)
    local sql = [[
      insert into moonq.tasks (type, status, created_at, run_at, started_at, finished_at)
      select $1, 'done', due, due, started, finished
      from generate_series(0, 20) n,
        lateral (select now() - $2::interval) f (finished),
        lateral (select finished - make_interval(secs => n * $4::float8)) s (started),
        lateral (select started - make_interval(secs => n * $3::float8)) d (due)]]
    q:query(sql, type, ago, wait, run)
  end

  it("compares each type with an hour and a day ago, and marks what got worse", function()
    finish("render", "1 min", 1, 3)
    finish("render", "61 min", 1, 1)
    finish("render", "24 h 1 min", 2, 1)
    finish("render", "30 min", 1, 1)
    q:query [[
      insert into moonq.failures (task_id, attempt, kind, message)
      select id, 1, 'timeout', 'slow' from moonq.tasks limit 7]]
    q:enqueue("stuck")
    site:shows(
      "/types",
      "render Now 1.4 25% 0 10 s 19 s 30 s 57 s An hour ago 1.4 0% 0 10 s 19 s 10 s 19 s"
        .. " A day ago 1.4 0% 0 20 s 38 s 10 s 19 s stuck 1 in its backlog"
    )
    local worse = {}
    for figure in site:body("/types"):gmatch('class="worse"[^>]*>(.-)<') do
      table.insert(worse, figure)
    end
    assert.same({ "25%", "30 s", "57 s" }, worse)
    site:shows("/types?span=hour", "render Now 0.7 ")
    assert.not_matches("render", site:shows("/types?like=STU", "stuck"))
  end)

  it("ranks the tenants of any queue or type, though neither is fair or limited", function()
    q:query [[
      insert into moonq.tasks (type, queue, limit_key, run_at)
      select 'send', 'mail', 'zebra', now() - interval '2 hours' from generate_series(1, 30)
      union all select 'fax', 'mail', 'small ' || generate_series(1, 60), now()
      union all select 'send', 'other', null, now() from generate_series(1, 10)
      union all select 'send', 'mail', 'zebra', now() + interval '1 hour']]
    site:shows("/tenants", "Running zebra 30% 30 2 h 0 1 0 0 Limit… Weight… (no key) 10% 10 ")
    local mail = site:link("/queues", "/tenants%?queue=mail")
    assert.matches("the largest 50 of 61", site:shows(mail, "zebra 33% 30 "))
    assert.not_matches("small", site:shows("/tenants?type=+send", "zebra 75% 30 "))
    site:shows("/tenants?type=send&queue=other", "(no key) 100% 10 ")
    assert.equal(30, #site:ids(site:link(mail, '/tasks%?backlog[^"]*zebra')))
    for n = 1, 10 do
      site:shows("/tenants?queue=" .. n, "No unfinished tasks")
    end
    site:shows(mail, "zebra 33% 30 ")
  end)

  it("shows a new limit at once, however long its use takes to count", function()
    db:psql [[
      create or replace function moonq._tenant_loads()
      returns table (scope text, name text, tenant text, running bigint, backlog bigint)
      language sql as $$ select '', '', '', 0::bigint, 0::bigint from pg_sleep(5) $$]]
    q:set_limit { type = "first", concurrency = 1 }
    assert.matches("first type 1 at once … …", site:text("/limits"))
    q:set_limit { type = "second", concurrency = 2 }
    assert.matches("second type 2 at once", site:text("/limits"))
  end)

  it("keeps a tenant that has a limit of its own among the tenants", function()
    q:set_limit { type = "send", concurrency = 1, per_key = true }
    q:set_limit { type = "send", concurrency = 5, limit_key = "big" }
    q:enqueue_many { { type = "send", limit_key = "big" }, { type = "send", limit_key = "small" } }
    site:shows(
      "/limits",
      "big its own limit send type 5 at once 0 1 1 Limit… small send type 1 at"
    )
  end)

  it("lists the workers that died in the last day, idle ones too, and none that left", function()
    local handlers = { feed = "return function() end" }
    local idle, polite = host.start(db, handlers), host.start(db, handlers)
    polite:signal("TERM")
    polite:wait()
    idle:signal("KILL")
    idle:wait()
    local name = db:psql("select name from moonq.workers")
    q:enqueue("feed")
    assert(q:claim { types = { "feed" } })
    db:psql [[
      insert into moonq._dead_workers values (1, 'old', true, '2001-01-01', '2001-01-01', 0);
      update moonq._workers set expires_at = now() - interval '1 hour';
      select moonq._rescue(1e6, 1)]]
    local text = site:text("/workers")
    assert.matches("No worker is running.*Died in the last day", text)
    assert.matches(name .. " 0 ", text, 1, true)
    assert.matches(" module 1 ", text)
    assert.equal("2", db:psql("select count(*) from moonq._dead_workers"))
    -- The lost attempt's time ends with its lease, which here is before it began.
    assert.equal("0", db:psql("select _time_spent from moonq.tasks"))
  end)

  it("warns of a schedule that nobody serves, and gives the year of a far tick", function()
    q:schedule("leap", "0 0 29 2 *", "report")
    assert.matches("report no worker .* 29 Feb 20%d%d 00:00", site:text("/schedules"))
    host.start(db, { report = "return function() end" })
    site:shows("/schedules", "report default")
  end)

  it("pages through what was done", function()
    q:query [[
      select moonq._record('ann', 'pause', jsonb_build_object('queue', n))
      from generate_series(1, 101) n]]
    assert.matches("When pause queue=101 .*queue=2 [^=]*Older", site:text("/audit"))
    assert.matches("When pause queue=1 [^=]*$", site:text(site:link("/audit", "/audit%?before")))
  end)
end)
