local database = require "spec.support.database"
local host = require "spec.support.host"
local json = require "moonq.json"
local url = require "moonq.internal.web.url"
local web = require "spec.support.web"

describe("the dashboard's pages", function()
  local db, q, site

  before_each(function()
    db = database.create()
    q = host.connect(db)
    site = nil
  end)

  after_each(function()
    assert.equal("", site.process.stderr)
  end)

  local function fail_with(messages)
    for _, message in ipairs(messages) do
      q:enqueue("charge", { message = message }, { max_attempts = 1 })
    end
    local function charge(task)
      error(task.payload.message, 0)
    end
    q:work({ charge = charge }, { drain = true })
  end

  it("say what to do when there is nothing to show", function()
    site = web.start(db)
    site:shows("/", "No tasks yet")
    site:shows("/tasks", "No tasks")
    site:shows("/failures", "No failures")
    site:shows("/workers", "moonq work")
    site:shows("/schedules", "moonq cron add")
    site:shows("/limits", "moonq limit")
  end)

  it("count tasks by status, queue and type, and warn of those that nobody serves", function()
    fail_with { "declined" }
    q:query(
      "insert into moonq.tasks (type, queue) select 'send', 'mail' from generate_series(1, 1200)"
    )
    q:enqueue("send", {}, { queue = "mail", delay = "1h" })
    q:enqueue("resize", {}, { queue = "media", run_at = os.time() - 3 * 3600 })
    site = web.start(db)
    site:shows("/", "No host is live")
    site:shows("/", "Due 1,201 the oldest for 3 h Limited 0 by a tenant’s limit Later 1 ")
    assert(q:claim { types = { "send" } })
    site:shows("/", 'Nobody serves the type "resize" in the queue "media"')
    site:post("/pause", "queue=media")
    site:shows("/queues", "media paused tenants 1 oldest 3 h 0 1 0 0 0 0 0 Resume resize no worker")
    site:shows("/queues", "charge 0 0 0 0 0 1 0 0")
  end)

  it("count all tasks when there are too many queues to list", function()
    q:query("insert into moonq.tasks (type, queue) select 'send', 'q' || generate_series(1, 1000)")
    site = web.start(db)
    site:shows("/", "Due 1,000 ")
    site:shows("/queues", "(900 smaller ones) 900 ")
    site:shows("/", "(988 smaller ones) 988 ")
    site:shows("/queues?like=Q999", "q999 tenants 1 ")
    local values = site:metrics()
    assert.equal(800, values['moonq_tasks{queue="",type="",status="pending"}'])
  end)

  it("chart the last hour or day, and keep old bars as new ones come", function()
    local history = [[
      insert into moonq.tasks (type, status, created_at, run_at, started_at, finished_at)
      select 'send', 'done', at - $2::interval, at - $2::interval, at, at
      from (select now() - $1::interval) t (at)]]
    q:query(history, "10 min", "2 s")
    q:query(history, "10 min", "4 s")
    q:query(history, "5 h", "30 s")
    site = web.start(db)
    site:shows("/", "Throughput 2 done")
    site:shows("/", "Waiting time 3 s average 4 s longest")
    site:shows("/?range=day", "Waiting time 12 s average 30 s longest")
    q:query(history, "0 s", "0 s")
    fail_with { "declined" }
    site:shows("/", "Throughput 3 done")
    site:shows("/", "Failures 1 gave up 1 failed attempts")
  end)

  it("group failures by cause, and link each to its tasks", function()
    fail_with {
      'pay.lua:7: order 17 of "ann"',
      'pay.lua:7: order 4.5 of "bo"\nmore',
      "pay.lua:9: order 1",
    }
    site = web.start(db)
    site:shows("/failures", 'charge error pay.lua:7: order 4.5 of "bo" 2 2 2 ')
    site:shows("/failures", "charge error pay.lua:9: order 1 1 1 1 ")
    local list =
      site:text(web.unescape(site:body("/failures"):match('href="(/tasks%?error[^"]*)"')))
    assert.matches('"bo".*"ann"', list)
    assert.not_matches("pay.lua:9", list)
  end)

  it("show a task's payload, progress, attempts, steps, children and result", function()
    local id =
      q:enqueue("order", { items = json.array(), note = 'a, "b" {c}', n = math.maxinteger })
    local function order(task)
      task:step("reserve", function()
        return { count = 3 }
      end)
      task:await(task:spawn("print", "label", {}))
      task:progress(0.5, "Half way")
      task:log("about to ship")
      return assert(task.attempt > 1, "no courier") and { shipped = true }
    end
    q:work({ order = { run = order, backoff = 0 }, label = function() end }, { drain = true })
    site = web.start(db)
    local text = site:text("/tasks/" .. id:upper())
    for _, words in ipairs {
      '{ "n": 9223372036854775807, "note": "a, \\"b\\" {c}", "items": [] }',
      "Progress 100% Half way",
      'Result { "shipped": true }',
      "no courier",
      "traceback stack traceback:",
      "log about to ship",
      'reserve step {"count": 3}',
      "Children Filter and page",
    } do
      assert.matches(words, text, 1, true)
    end

    local task = json.decode(site:body("/api/tasks/" .. id))
    for name, value in pairs(q:get(id)) do
      assert.same(value, task[name], name)
    end
    assert.matches("no courier", task.failures[1].message)
    assert.same({ count = 3 }, task.steps[1].value)
    assert.same({ { id = task.steps[2].value, type = "label", status = "done" } }, task.children)
    site:shows("/tasks/" .. task.children[1].id, "Parent " .. id:sub(-8))
    assert.equal("/tasks/" .. id, site:get("/tasks?find=+" .. id).headers.location)
  end)

  it("say why a task is not running, and leave most of a huge payload to the JSON", function()
    local first = q:enqueue("send", { text = ("long "):rep(200000) })
    local second = q:enqueue("send", {}, { after = { first } })
    site = web.start(db)
    site:shows(
      "/tasks/" .. second,
      "It waits for 1 other task to finish. See send " .. first:sub(-8)
    )
    site:shows("/tasks/" .. first, "No live worker serves")
    q:enqueue("send", {}, { priority = 1 })
    assert(q:claim { types = { "send" } })
    q:pause("default")
    site:shows("/tasks?queue=default", 'The queue "default" is paused')
    local text = site:shows("/tasks/" .. first, 'The queue "default" is paused')
    assert.matches("long long .*only its beginning", text)
    assert.is_true(#text < 30000)
    assert.equal(1000000, #json.decode(site:body("/api/tasks/" .. first)).payload.text)
  end)

  it("show the beginning of a payload that does not compress", function()
    local sql =
      "select moonq.enqueue('send', jsonb_agg(md5(n::text))) from generate_series(1, 1400) n"
    local id = q:query(sql)[1].enqueue
    site = web.start(db)
    site:shows("/tasks/" .. id, "c4ca4238a0b923820dcc509a6f75849b")
    site:shows("/tasks", "c4ca4238a0b923820dcc509a6f75849b")
  end)

  it("say what cancelled a task, and what a workflow sleeps for", function()
    local first = q:enqueue("fail", {}, { max_attempts = 1 })
    local second, sleeper = q:enqueue("send", {}, { after = { first } }), q:enqueue("nap")
    local nap = "return function(task) task:sleep('cool off', '1h') end"
    host.start(db, { fail = "return error", nap = nap })
    site = web.start(db)
    site:shows("/tasks/" .. second, "comes after is not done. See fail " .. first:sub(-8))
    assert.not_matches("Attempt", site:shows("/tasks/" .. sleeper, 'sleeps in the step "cool off"'))
  end)

  it("show meta as text, and each step's attempts and undo", function()
    local id = q:enqueue("order", {}, { meta = { user = "<i>ann" }, max_attempts = 1 })
    local function order(task)
      task:step("charge", function()
        return 7
      end, { undo = "refund" })
      task:step("ship", function()
        error("no courier", 0)
      end, { max_attempts = 2, backoff = 0 })
      task:fail("We could not ship it.")
    end
    q:work({ order = order, refund = function() end }, { drain = true })
    site = web.start(db)
    local text = site:shows("/tasks/" .. id, 'Meta { "user": "<i>ann" }')
    assert.matches("charge step %d+ refund done ", text)
    assert.matches("ship step 2 of 2 attempts no courier ", text)
    assert.not_matches("<i>", site:body("/tasks/" .. id))
    assert.same({ user = "<i>ann" }, json.decode(site:body("/api/tasks/" .. id)).meta)
  end)

  it("show the signals that a task has not read, as text", function()
    local id = q:enqueue("chat")
    q:signal(id, "message", "<i>hello")
    q:work({ chat = function() end }, { drain = true })
    site = web.start(db)
    site:shows("/tasks/" .. id, 'Unread signals Name Value Sent message "<i>hello"')
    assert.not_matches("<i>", site:body("/tasks/" .. id))
    assert.equal("<i>hello", json.decode(site:body("/api/tasks/" .. id)).unread_signals[1].value)
  end)

  it("tell a host's slots from what it has claimed ahead, and list all its types", function()
    db:psql [[
      set session_replication_role = replica;
      insert into moonq._workers (id, name, is_host, types, concurrency, lease, expires_at) values
        (1, 'big', true, array(select 't' || generate_series(1, 15)), 10, '1h', now() + '1h');
      insert into moonq.tasks (type, status, _worker)
      select 't1', 'running', 1 from generate_series(1, 400)]]
    site = web.start(db)
    site:shows("/workers", "big live 10 of 10 and 390 claimed ahead")
    site:shows("/workers", "t12 and 3 more t13, t14, t15")
  end)

  it("retry and cancel, and say when that changed nothing", function()
    local a, b = q:enqueue("send"), q:enqueue("send")
    site = web.start(db)
    local function press(action, form)
      return site:text(site:post(action, form).headers.location)
    end
    assert.matches("Retried 0 tasks. There was no such task", press("/retry", "id=" .. a))
    assert.matches("Cancelled 2 tasks", press("/cancel", ("id=%s&id=%s"):format(a, b)))
    assert.matches("Retried 1 task%.", press("/retry", "id=" .. a))
    assert.same({ "pending", "cancelled" }, { q:get(a).status, q:get(b).status })
  end)

  it("show workers, schedules, and limits with their use", function()
    q:set_limit { type = "send", concurrency = 5, rate = "100/100m" }
    q:set_limit { queue = "default", concurrency = 3, per_key = true }
    q:schedule("nightly", "0 2 * * *", "report", {}, "Europe/Vienna")
    for _, key in ipairs { "a", "a", "b" } do
      q:enqueue("send", {}, { limit_key = key })
      assert(q:claim { types = { "send" } })
    end
    site = web.start(db)
    site:shows("/workers", "module live 3 all send")
    site:shows(
      "/schedules",
      "nightly 0 2 * * * Europe/Vienna report no worker default an operator never in "
    )
    site:shows("/limits", "send type 5 at once 3 0 in total")
    site:shows("/limits", "send type 100 starts in 1 h 40 min 3 0 in total")
    site:shows(
      "/limits",
      "a default queue 3 at once 2 0 1 Limit… b default queue 3 at once 1 0 1"
    )
    assert.matches(" %d+ %a+ %d+ 0[23]:00 ", site:text("/schedules"))
  end)

  it("escape users' text wherever it appears", function()
    local text = [[<i x='"&>]]
    local settings = { queue = text, limit_key = text, serial_key = text, max_attempts = 1 }
    local id = q:enqueue(text, { [text] = text }, settings)
    local function run(task)
      task:spawn(text, text .. "2", { text }, { queue = text })
      task:log(text)
      task:fail(text)
    end
    q:work({ [text] = run }, { drain = true })
    assert(q:claim { types = { text .. "2" } })
    q:enqueue(text, {}, { limit_key = text })
    q:schedule(text, "@daily", text)
    q:set_limit { type = text, concurrency = 1, limit_key = text }
    site = web.start(db)
    local filtered = url.build("/tasks", { type = text, queue = text, error = text })
    local paths =
      "/ /queues /types /tenants /tasks /failures /workers /schedules /limits /tasks/%s %s"
    for path in paths:format(id, filtered):gmatch("%S+") do
      site:shows(path, text)
      assert.not_matches("<i x", site:body(path), 1, true)
    end
    assert.not_matches("<i>", site:get("/tasks?status=<i>").body)
  end)

  it("answer bad input with its cause", function()
    site = web.start(db)
    local unknown = "00000000-0000-0000-0000-000000000000"
    for path, expected in pairs {
      ["/tasks/" .. unknown] = "404 .*There is no task 0",
      ["/tasks/%ff"] = "404 .*There is no task",
      ["/api/tasks/7"] = '404 {"error":"there is no task 7',
      ["/tasks?parent_id=7"] = "400 .*not a task",
      ["/tasks?status=lost"] = "400 .*status must be one of",
      ["/tasks?type=%00"] = "400 .*type must be UTF%-8",
      ["/tasks?before=7"] = "400 .*before must be",
      ["/tasks?created_after=2026-13-45T00:00:00Z"] = "400 ",
      ["/tasks?find=%ff"] = "303 ",
      ["/tasks?%ff=%ff"] = "400 .*unknown option",
      ["/tasks/0123abcd"] = "404 .*There is no task",
      ["/?range=%ff&did=retry&n=x"] = "200 .*Overview",
    } do
      local response = site:get(path)
      assert.matches("^" .. expected, response.status .. " " .. response.body)
    end
    assert.matches("Select at least one task", site:post("/retry", "").body)
    assert.matches("is not a task", site:post("/cancel", "id=7").body)
    assert.equal(400, site:post("/pause", "queue=%ff").status)
  end)
end)
