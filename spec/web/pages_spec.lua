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
    site:shows("/", "No worker is running , with 1,201 tasks due")
    site:shows("/", "Due 1,201 the oldest for 3 h Later 1 ")
    assert(q:claim { types = { "send" } })
    site:shows("/", "No worker serves resize in media.")
    site:post("/pause", "queue=media")
    site:shows("/queues", "media paused 1 3 h 1 0 0 0 0 0 Resume resize no worker")
    site:shows("/queues", "charge 0 – 0 0 0 1 0 0")
  end)

  it("count all tasks when there are too many queues to list", function()
    q:query("insert into moonq.tasks (type, queue) select 'send', 'q' || generate_series(1, 1000)")
    site = web.start(db)
    site:shows("/", "Due 1,000 ")
    site:shows("/queues", "(all the smaller ones) 800 ")
    site:shows("/", "Not shown: 188 queues")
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
      "Progress 100% Message Half way",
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
    assert.equal("/tasks/" .. id, site:get("/tasks?id=+" .. id).headers.location)
  end)

  it("say why a task is not running, and leave a huge payload to the JSON", function()
    local first = q:enqueue("send", { text = ("long "):rep(200000) })
    local second = q:enqueue("send", {}, { after = { first } })
    site = web.start(db)
    site:shows("/tasks/" .. second, "It waits for other tasks: " .. first:sub(-8))
    site:shows("/tasks/" .. first, "No worker serves this type")
    q:pause("default")
    assert.is_true(#site:shows("/tasks/" .. first, "Its queue is paused") < 30000)
    assert.equal(1000000, #json.decode(site:body("/api/tasks/" .. first)).payload.text)
  end)

  it("retry and cancel, and say when that changed nothing", function()
    local a, b = q:enqueue("send"), q:enqueue("send")
    site = web.start(db)
    local function press(action, form)
      return site:text(site:post(action, form).headers.location)
    end
    assert.matches("Nothing was retried", press("/retry", "id=" .. a))
    assert.matches("Cancelled 2 tasks", press("/cancel", ("id=%s&id=%s"):format(a, b)))
    assert.matches("Retried 1 task%.", press("/retry", "id=" .. a))
    assert.same({ "pending", "cancelled" }, { q:get(a).status, q:get(b).status })
  end)

  it("show workers, schedules, and limits with their use", function()
    q:set_limit { type = "send", concurrency = 5, rate = "100/h" }
    q:set_limit { queue = "default", concurrency = 3, per_key = true }
    q:schedule("nightly", "0 2 * * *", "report", {}, "Europe/Vienna")
    for _, key in ipairs { "a", "a", "b" } do
      q:enqueue("send", {}, { limit_key = key })
      assert(q:claim { types = { "send" } })
    end
    site = web.start(db)
    site:shows("/workers", "module live 3 all send")
    site:shows("/schedules", "nightly 0 2 * * * Europe/Vienna report default an operator never in ")
    site:shows("/limits", "send type 5 at once 3 in total")
    site:shows("/limits", "send type 100 starts in 1 h 3 in total")
    site:shows("/limits", "default queue 3 at once 2 by the busiest key")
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
    q:schedule(text, "@daily", text)
    q:set_limit { type = text, concurrency = 1, limit_key = text }
    site = web.start(db)
    local filtered = url.build("/tasks", { type = text, queue = text, error = text })
    local paths = "/ /queues /tasks /failures /workers /schedules /limits /tasks/%s %s"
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
      ["/tasks?id=7"] = "400 .*not a task",
      ["/tasks?status=lost"] = "400 .*status must be one of",
      ["/tasks?type=%00"] = "400 .*type must be UTF%-8",
      ["/tasks?after=7"] = "400 .*damaged",
      ["/tasks?after=%5B%22x%22,0%5D"] = "400 .*damaged",
      ["/tasks?after=%5Bfalse,0%5D"] = "400 .*damaged",
      ["/tasks?status=done&after=%5B%7B%7D,0%5D"] = "400 .*damaged",
      ["/?range=%ff&did=retry&n=x"] = "200 .*Overview",
    } do
      local response = site:get(path)
      assert.matches("^" .. expected, response.status .. " " .. response.body)
    end
    assert.matches("Select at least one task", site:post("/retry", "").body)
    assert.matches("must be a task", site:post("/cancel", "id=7").body)
    assert.equal(400, site:post("/pause", "queue=%ff").status)
  end)
end)
