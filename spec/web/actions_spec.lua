local database = require "spec.support.database"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local url = require "moonq.internal.web.url"
local web = require "spec.support.web"

local ACTIONS = { "retry", "cancel", "rerun", "reschedule", "delete" }

describe("the dashboard's actions", function()
  local db, q, site

  setup(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
  end)

  local function add(count, type, status)
    local sql = "insert into moonq.tasks (type, status) select $2, $3 from generate_series(1, $1)"
    q:query(sql, count, type, status)
  end

  local function stored()
    return db:psql [[
      select string_agg(row, ', ' order by row) from (
        select concat_ws(' ', type, queue, status, count(*)) as row from moonq.tasks
        group by type, queue, status
      ) t]]
  end

  local function confirm(path, question, form)
    site:shows(path, question)
    return site:text(site:submit(path, form).headers.location)
  end

  it("count all that match, ask, and then change just those", function()
    add(70, "send", "error")
    add(3, "other", "error")
    assert.matches("Retried 70 tasks", confirm("/confirm/retry?type=send", "Retry 70 tasks?"))
    local move = "to_queue=slow+&to_priority=-3&to_run_at="
    local path = "/confirm/reschedule?type=send"
    assert.matches("Rescheduled 70 tasks", confirm(path, "Reschedule 70 tasks?", move))
    assert.equal("other default error 3, send slow pending 70", stored())
    assert.equal(-3, q:list({ type = "send" })[1].priority)
    assert.matches("Cancelled 70 tasks", confirm("/confirm/cancel?queue=slow", "Cancel 70 tasks?"))
    assert.matches("copy of 3 tasks", confirm("/confirm/rerun?type=other", "Rerun 3 tasks?"))
    site:shows("/confirm/rerun?type=other", "Nothing to rerun")
    assert.matches("Deleted 70", confirm("/confirm/delete?status=cancelled", "Delete 70 tasks?"))
    assert.equal("other default error 3, other default pending 3", stored())
  end)

  it("leave alone a task that was enqueued after the question", function()
    add(2, "send", "pending")
    local address = site:link("/confirm/cancel?type=send", "/cancel%?")
    add(1, "send", "pending")
    assert.equal("2\n", site:post(address, "").body)
  end)

  it("are done once however often they are confirmed, and say the same each time", function()
    add(2, "send", "done")
    for _, name in ipairs { "rerun", "delete" } do
      local address = site:link("/confirm/" .. name .. "?status=done", "/" .. name .. "%?")
      local first, second = site:post(address, ""), site:post(address, "")
      assert.same({ "2\n", first.headers.location }, { second.body, second.headers.location })
    end
    assert.equal("send default pending 2", stored())
  end)

  it("refuse a question that has lapsed, or is another action's", function()
    add(1, "send", "pending")
    local address = site:link("/confirm/cancel?type=send", "/cancel%?")
    assert.equal(404, site:post(address:gsub("cancel", "delete"), "").status)
    assert.equal(404, site:get("/confirm" .. address).status)
    q:query("delete from moonq._actions")
    assert.matches("has lapsed", site:post(address, "").body)
    assert.equal("send default pending 1", stored())
  end)

  it("say why they did nothing", function()
    local id = q:enqueue("send")
    local address = site:link("/confirm/cancel?type=send", "/cancel%?")
    q:cancel(id)
    site:shows(
      site:post(address, "").headers.location,
      "Cancelled 0 tasks. 1 task is left as it is"
    )
    site:shows(site:post("/cancel", "id=" .. id).headers.location, "with the status pending")
  end)

  it("show a sample and what follows, and lose an undo only when asked to", function()
    local id = q:enqueue("order", { item = "bamboo" })
    q:enqueue("thanks", {}, { after = { id } })
    local function order(task)
      task:step("charge", tostring, { undo = "refund" })
      task:wait_signal("packed")
    end
    q:work({ order = order }, { drain = true })
    local question = site:text("/confirm/cancel?type=order")
    assert.matches("1 undo runs as a result. 1 other task is cancelled.*bamboo", question)

    site:shows("/confirm/delete?type=order", "Nothing to delete")
    assert.equal("0\n", site:post("/delete", "id=" .. id).body)
    local forced = site:link("/confirm/delete?type=order", "/confirm/delete%?force")
    local result = confirm(forced, "1 undo that is owed will never run")
    assert.matches("Deleted 1 task. 1 undo that is owed will never run", result)
  end)

  it("delete by part of a value only when asked to", function()
    q:enqueue("ann", { to = "ann@shop.test" })
    q:enqueue("joann", { to = "joann@shop.test" })
    local path = "/confirm/delete?payload=ann%40shop.test"
    site:shows(path, "only part of a value, such as: joann@shop.test")
    assert.not_matches("<button class", site:body(path))
    assert.equal(400, site:post("/delete", "payload=ann%40shop.test").status)
    confirm(site:link(path, "/confirm/delete%?value"), "Delete 1 task?")
    assert.equal("joann default pending 1", stored())
    assert.equal("1\n", site:post("/delete", "payload=ann%40shop.test&force=true").body)
  end)

  it("keep a form that has a mistake, and take now and seconds as times", function()
    local id = q:enqueue("send", {}, { delay = "1h" })
    local path = "/confirm/reschedule?type=send"
    local refused = site:submit(path, "to_queue=slow&to_run_at=soon")
    assert.equal(400, refused.status)
    assert.matches('run_at must be.*value="slow".*value="soon"', refused.body)
    site:submit(path, "to_run_at=4102444800")
    assert.matches("^2100%-01%-01", q:get(id).run_at)
    site:submit(path, "to_run_at=now")
    assert.same({ id }, flow.drain(q, "send"))
  end)

  it("are recorded under the name that came with the token", function()
    add(2, "named", "pending")
    local as_ann = { Authorization = "Basic YW5uOnNlc2FtZQ==" }
    web.start(db, "--token", "sesame"):post("/cancel", "type=named", as_ann)
    local sql = "select actor, action, tasks from moonq.actions where subject = 'type=named'"
    assert.equal("ann|cancel|2", db:psql(sql))
  end)

  it("count a parent's children, and offer to retry them with it", function()
    local parent = q:enqueue("order")
    q:query(
      "insert into moonq.tasks (type, parent_id) select 'part', $1 from generate_series(1, 14)",
      parent
    )
    local page = "/tasks/" .. parent
    local path = site:link(page, "/confirm/cancel")
    assert.matches("Cancelled 15 tasks", confirm(path, "Cancel 15 tasks?"))
    path = site:link(page, "/confirm/retry")
    assert.matches("Retried 15 tasks", confirm(path, "14 descendants failed", "children=true"))
    assert.equal("order default pending 1, part default pending 14", stored())
  end)

  it("go from a task's page to its copy, or to the list once it is deleted", function()
    add(1, "send", "done")
    local page = "/tasks/" .. q:list()[1].id
    local location = site:submit(site:link(page, "/confirm/rerun")).headers.location
    assert.matches("/tasks/" .. q:list()[1].id, location, 1, true)
    assert.matches("^/tasks%?", site:submit(site:link(page, "/confirm/delete")).headers.location)
    assert.equal("send default pending 1", stored())
  end)

  it("refuse a filter that is unknown, blank or missing, rather than widen it", function()
    add(1, "send", "error")
    for form, message in pairs {
      ["status=error&typ=other"] = 'unknown option "typ"',
      ["status=error&type="] = '"type" is blank',
      ["status=error&type=+"] = '"type" is blank',
      ["status=error&id="] = '"id" is blank',
      ["status=error&id=" .. q:list()[1].id] = "not both",
      ["status=error&question=7"] = "question must be",
      [""] = "Select at least one task",
    } do
      local response = site:post("/delete", form)
      assert.equal(400, response.status, form)
      assert.matches(message, web.words(response.body), 1, true)
    end
    assert.equal(400, site:post("/reschedule", "type=send").status)
    assert.equal(400, site:post("/reschedule", "type=send&to_run_at=soon").status)
    assert.equal(400, site:post("/reschedule", "type=send&to_priority=1.5").status)
    assert.equal(400, site:post("/cancel", "status=error").status)
    assert.equal(404, site:get("/confirm/pause?type=send").status)
    assert.equal("send default error 1", stored())
  end)

  it("need a POST from the dashboard's own pages, the token, and the admin role", function()
    add(1, "send", "error")
    add(1, "send", "pending")
    local role = db:create_role()
    db:psql(("select moonq.grant('%s', 'reader')"):format(role))
    local as_reader = web.start { url = db:url_with { user = role } }
    local read_only, guarded = web.start(db, "--read-only"), web.start(db, "--token", "sesame")
    for _, name in ipairs(ACTIONS) do
      local path, form = "/" .. name, "type=send&to_priority=1"
      assert.equal(405, site:get(path .. "?" .. form).status)
      assert.equal(403, site:post(path, form, { Origin = "http://example.com" }).status)
      assert.equal(401, guarded:post(path, form).status)
      assert.equal(403, as_reader:post(path, form).status)
      assert.equal(403, read_only:post(path, form).status)
      assert.equal(403, read_only:get("/confirm" .. path .. "?type=send").status)
    end
    assert.not_matches("/confirm/", read_only:body("/tasks?type=send"))
    assert.equal("send default error 1, send default pending 1", stored())

    db:psql(("select moonq.grant('%s', 'admin')"):format(role))
    for _, name in ipairs { "rerun", "retry", "reschedule", "cancel", "delete" } do
      assert.matches("^[1-3]\n", as_reader:post("/" .. name, "type=send&to_priority=1").body)
    end
  end)

  it("name the queue that they paused", function()
    local location = site:post(url.build("/pause", { queue = "<a b>" }), "").headers.location
    site:shows(location, "Paused the queue “<a b>”.")
  end)
end)
