local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local web = require "spec.support.web"

describe("the dashboard's figures", function()
  local db, q, site

  before_each(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
  end)

  local function give_up(count, message)
    local sql = [[
      insert into moonq.tasks (type, status, error)
      select 'charge', 'error', format($2, n) from generate_series(1, $1) n]]
    q:query(sql, count, message)
  end

  --- The counts on a page that link to a list, by their address.
  local function linked_counts(path)
    return eventually(function()
      local body, counts = site:body(path), {}
      assert(not body:find("estimate") and not body:find("counting"))
      for address, inner in body:gmatch('<a [^>]-href="(/tasks%?[^"]*)"[^>]*>(.-)</a>') do
        local digits = (inner:match("<b[^>]*>(.-)</b>") or inner):match("^[%d,]+$")
        counts[web.unescape(address)] = digits and tonumber((digits:gsub(",", "")))
      end
      return counts
    end)
  end

  it("equal the lists that they link to, and moonq.stats", function()
    q:set_limit { type = "send", rate = "2/h", per_key = true }
    for _ = 1, 9 do
      q:enqueue("send", {}, { limit_key = "acme" })
    end
    assert(q:claim { types = { "send" } })
    assert(q:claim { types = { "send" } })
    assert.is_nil(q:claim { types = { "send" } })
    q:enqueue(
      "send",
      {},
      { queue = "mail ", after = { q:enqueue("send", {}, { queue = "mail" }) } }
    )
    q:enqueue("send", {}, { delay = "1h" })
    q:cancel(q:enqueue("send"))
    give_up(53, "order %s was refused")
    give_up(2, "")

    local checked = 0
    for _, page in ipairs { "/", "/queues", "/failures", "/limits", "/tenants" } do
      for address, count in pairs(linked_counts(page)) do
        assert.equal(count, #site:ids(address), address)
        checked = checked + 1
      end
    end
    assert.is_true(checked > 25)
    local counts = linked_counts("/")
    assert.equal("1|9", db:psql("select sum(due), sum(pending) from moonq.stats"))
    assert.equal(1, counts["/tasks?due=true&status=pending"])
    assert.equal(7, counts["/tasks?limited=true&status=pending"])
    assert.equal(1, counts["/tasks?later=true&status=pending"])
    assert.equal(55, counts["/tasks?status=error"])
    site:shows("/limits", "acme send type 2 starts in 1 h 2 7 1")
  end)

  it("show a backlog that a tenant's limit holds, with its age, and in metrics", function()
    q:set_limit { type = "send", concurrency = 1, per_key = true }
    q:query [[
      insert into moonq.tasks (type, limit_key, run_at)
      select 'send', 'acme', now() - interval '3 hours' from generate_series(1, 8)]]
    assert(q:claim { types = { "send" } })
    assert.is_nil(q:claim { types = { "send" } })
    site:shows("/", "Due 0 none is free to start Limited 7 the oldest for 3 h Later 0 ")
    site:shows("/queues", "send tenants 0 7 oldest 3 h 7 0 1 ")
    local values, group = site:metrics(), '{queue="default",type="send"}'
    assert.same(
      { 0, 7 },
      { values["moonq_tasks_due" .. group], values["moonq_tasks_limited" .. group] }
    )
    assert.near(3 * 3600, values["moonq_oldest_limited_age_seconds" .. group], 600)
    assert.equal(7, q:stats()[1].limited)
    assert.near(3 * 3600, q:stats()[1].oldest_limited_age, 600)
  end)

  it("mark a backlog that a limit on its whole type holds, and not one that is paused", function()
    q:set_limit { type = "send", concurrency = 1 }
    q:enqueue_many { { type = "send" }, { type = "send" }, { type = "fax", queue = "old" } }
    q:pause("old")
    assert(q:claim { types = { "send", "fax" } })
    assert.is_nil(q:claim { types = { "send", "fax" } })
    site:shows("/queues", "send at its limit tenants 1 ")
    local values = site:metrics()
    assert.equal(1, values['moonq_at_limit{queue="default",type="send"}'])
    assert.equal(0, values['moonq_at_limit{queue="old",type="fax"}'])
  end)

  it("keep apart failures that need different remedies, and no others", function()
    for _, case in ipairs {
      { "HTTP 503 from the provider", "HTTP 403 from the provider", 2 },
      {
        "send.lua:4: POST https://example.com/7: 503",
        "send.lua:4: POST https://example.com/8: 403",
        2,
      },
      { "503 Service Unavailable", "403 Service Unavailable", 2 },
      { "unexpected status 500", "unexpected status 429", 2 },
      { "exited with 1", "exited with 137", 2 },
      { "pay.lua:7: nil", "pay.lua:9: nil", 2 },
      { "the mail API is at 503 again", "the mail API is at 401 again", 2 },
      { "POST /v1/charges 503", "POST /v1/charges 401", 2 },
      { 'stripe "503 Service Unavailable"', 'stripe "401 Unauthorized"', 2 },
      { 'bad reply {"status": "503"}', 'bad reply {"status": "401"}', 2 },
      { 'bad reply {"error":"rate_limited"}', 'bad reply {"error":"invalid_key"}', 2 },
      { 'relation "orders" does not exist', 'relation "invoices" does not exist', 2 },
      { 'violates unique constraint "a_key"', 'violates unique constraint "b_key"', 2 },
      { 'bad syntax for type integer: "a"', 'bad syntax for type integer: "b"', 1 },
      { 'step "ship 17" failed', 'step "ship 18" failed', 1 },
      { "GET /orders/404 took 500 ms", "GET /orders/7 took 31 ms", 1 },
      { "no answer in 500.25 s from 10.0.0.1", "no answer in 3 s from 10.0.0.22", 1 },
      { "order 503 of ann@example.com", "order 403 of bo@example.com\r\nmore", 1 },
      { 'no user "ann" after 1.5s', 'no user "bo" after 30s', 1 },
    } do
      local sql = "select count(distinct moonq._cause(m)) from unnest($1::text[]) m"
      assert.equal(case[3], q:query(sql, { case[1], case[2] })[1].count, case[1])
    end
  end)

  it("find a task by its cause, whatever the error is made of", function()
    for _, message in ipairs {
      "",
      "100% of a\\b",
      "not_kept_up",
      "é 7 “x”... 'y'",
      "\n",
      "503",
      'table "t" {"code": "a_b"} after 500 ms',
    } do
      local sql = [[
        insert into moonq.tasks (type, status, error, finished_at) values ('a', 'error', $1, now())
        returning id, jsonb_build_object('error_cause', moonq._cause(error))::text as filter]]
      local task = q:query(sql, message)[1]
      local found = q:query("select moonq._matching($1, $2) as ids", { task.id }, task.filter)[1]
      assert.same({ task.id }, found.ids, message)
    end
  end)

  it("offer to retry one cause, and then show only the other", function()
    give_up(600, "order %s: HTTP 503")
    give_up(20, "order %s: HTTP 403")
    site:shows("/failures", "620 tasks given up on")
    local confirm = site:link("/failures", '/confirm/retry[^"]*503')
    site:shows(confirm, "Retry 600 tasks?")
    assert.equal("600\n", site:submit(confirm).body)
    assert.matches("HTTP 403 0 20 20 ", site:shows("/failures", " 20 tasks given up on"))
    assert.not_matches("HTTP 503", site:text("/failures"))
  end)

  it("include expired tasks, and causes that are older than the latest 10,000 attempts", function()
    give_up(3, "an old cause")
    local id = q:enqueue("late", {}, { expires_at = os.time() - 1 })
    q:work({ late = error }, { drain = true })
    q:query [[
      insert into moonq.failures (task_id, attempt, kind, message)
      select t.id, n, 'error', 'a storm' from moonq.enqueue('noisy') t (id),
        generate_series(1, 10001) n]]
    site:shows("/failures", "4 tasks given up on, and the latest 10,000 failed attempts")
    site:shows("/failures", "an old cause 0 3 3 ")
    assert.same({ id }, site:ids(site:link("/failures", '/tasks%?[^"]*type=late')))
  end)

  it("agree between the hour, the day and SQL after a retry and after pruning", function()
    q:query [[
      insert into moonq.tasks (type, status, finished_at)
      select 'send', status, now() - interval '20 min'
      from unnest('{done, done, done, error, error}'::text[]) status]]
    local function both_show(words)
      site:shows("/", words)
      site:shows("/?range=day", words)
    end
    both_show("Throughput 3 done")
    both_show("Failures 2 gave up")
    q:retry(q:list({ status = "error" })[1].id)
    both_show("Failures 1 gave up")
    q:query("delete from moonq.tasks where status = 'done'")
    both_show("Throughput 0 done")
  end)

  it("are right soon after a lock on the table, the counters too", function()
    eventually(function()
      return site:metrics()['moonq_figure_age_seconds{figure="counters"}']
    end)
    give_up(1, "no")
    site:shows("/queues", "charge 0 0 0 0 0 1 ")
    site:shows("/", "Error 1 ")
    q:query("begin")
    q:query("lock table moonq.tasks")
    give_up(1, "no")
    site:metrics()
    site.process:wait_for("cannot update the dashboard's figures")
    site:shows("/failures", "The database is not available", 503)
    q:query("commit")
    site:shows("/", "Error 2 ")
    eventually(function()
      local series = 'moonq_tasks_finished_total{queue="default",type="charge",status="error"}'
      return site:metrics()[series] == 2
    end)
  end)
end)

describe("the dashboard's alerts", function()
  local db, q, site

  before_each(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
  end)

  local function age(column, table_name)
    db:psql(("update moonq.%s set %s = now() - interval '1 hour'"):format(table_name, column))
  end

  local function alert(kind)
    local text = eventually(function()
      return site:body("/"):match('data%-key="' .. kind .. ":.-</p>")
    end)
    eventually(function()
      return site:metrics()[('moonq_problems{kind="%s"}'):format(kind)] == 1
    end)
    return text
  end

  it("are absent while all is well", function()
    host.start(db, { feed = "return function() end" })
    q:wait(q:enqueue("feed"))
    eventually(function()
      return assert.equal(0, site:metrics()['moonq_problems{kind="no_host"}'])
    end)
    assert.not_matches("alerts", site:body("/"))
  end)

  it("tell of dead workers, overdue schedules, a paused backlog and a limit of 0", function()
    q:enqueue("feed")
    assert(q:claim { types = { "feed" } })
    q:enqueue("send", {}, { queue = "mail" })
    q:enqueue("resize")
    q:pause("mail")
    q:set_limit { type = "resize", concurrency = 0 }
    q:schedule("nightly", "@daily", "report")
    age("expires_at", "_workers")
    age("next_at", "_schedules")
    age("paused_at", "_paused")
    age("run_at", "tasks")
    assert.matches('href="/workers"', alert("dead_worker"))
    assert.matches('nightly.*href="/schedules"', alert("overdue_schedule"))
    assert.matches('mail.*href="/tasks%?queue=mail', alert("paused"))
    assert.matches('resize.*href="/limits"', alert("zero_limit"))
    site:shows("/", "Running 1 no worker is alive")
  end)

  it("lead to the retrying task that holds a line, as its waiters and its key do", function()
    local holder = q:enqueue("sync", {}, { serial_key = "acme" })
    local waiter = q:enqueue("sync", {}, { serial_key = "acme" })
    q:query("select moonq.enqueue('sync', serial_key => 'acme') from generate_series(1, 119)")
    q:query(
      "update moonq.tasks set attempt = 3, error = 'no', run_at = now() + '1h' where id = $1",
      holder
    )
    age("created_at", "tasks")
    db:psql("update moonq.tasks set run_at = created_at where status = 'waiting'")
    local link = 'href="/tasks/' .. holder
    assert.matches(link, alert("blocked_line"), 1, true)
    assert.matches('"blocker" ' .. link, site:body("/tasks/" .. waiter), 1, true)
    site:shows("/tasks?serial_key=acme&queue=default", holder:sub(-8) .. " : Attempt 3 failed")
  end)
end)
