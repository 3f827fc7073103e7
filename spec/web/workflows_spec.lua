local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local web = require "spec.support.web"

describe("a workflow in the dashboard", function()
  local db, q, site

  before_each(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
  end)

  after_each(function()
    assert.equal("", site.process.stderr)
  end)

  local function run(order)
    q:work({ order = order }, { drain = true })
  end

  local function decide(task)
    return { task:wait_any("decision", { signals = { "approved", "rejected" }, timeout = "3d" }) }
  end

  local function form(id, name)
    return site:link("/tasks/" .. id, '/signal%?[^"]*name=' .. name)
  end

  it("is listed under each signal that it waits for, and takes one answer", function()
    local id = q:enqueue_many({ { type = "order" }, { type = "order" } })[1]
    run(decide)
    assert.matches(
      "approved order 2 .* in 3 d .*rejected order 2 ",
      site:shows("/signals", "order")
    )
    assert.equal(2, #site:ids(site:link("/signals", '/tasks%?[^"]*rejected')))
    local approve, reject = form(id, "approved"), form(id, "rejected")

    local refused = site:post(reject, "value=too+dear")
    assert.equal(400, refused.status)
    assert.matches('not sent.*value="too dear"', refused.body)
    assert.equal("1\n", site:post(reject, 'value={"cents":9007199254740993}').body)
    assert.equal("0\n", site:post(approve, "value=").body)
    run(decide)
    assert.same({ "rejected", { cents = 9007199254740993 } }, q:get(id).result)
    assert.equal("0\n", site:post(approve, "value=").body)
    assert.equal(
      "signal|id=" .. id .. " name=rejected|1",
      db:psql("select action, subject, tasks from moonq.actions")
    )
    assert.not_matches(
      "<form class",
      web.start(db, "--read-only"):body("/tasks/" .. q:list({ status = "waiting" })[1].id)
    )
  end)

  it("takes no answer that was meant for an earlier wait of the same name", function()
    local id = q:enqueue("order")
    local function loop(task)
      decide(task)
      task:restart {}
    end
    run(loop)
    local first = form(id, "approved")
    assert.equal("1\n", site:post(first, "").body)
    run(loop)
    assert.equal("0\n", site:post(first, "").body)
    assert.equal("0\n", site:post("/signal", "name=other&id=" .. id).body)
    assert.equal("1\n", site:post(form(id, "approved"), "").body)
  end)

  it("takes only one of two answers that come at once", function()
    local id = q:enqueue("order")
    run(decide)
    local answer = ("select moonq._answer('%s', null, 'approved', null);\n"):format(id)
    q:query("begin")
    q:query(answer)
    local second = db:session()
    second:write("set default_transaction_isolation = 'read committed';\n" .. answer)
    eventually(function()
      return db:psql [[
        select count(*) from pg_stat_activity
        where datname = current_database() and wait_event_type = 'Lock']] == "1"
    end)
    q:query("commit")
    second:wait_for("f\n")
    assert.equal("1", db:psql("select count(*) from moonq._signals"))
  end)

  it("shows where it is after many steps, and no deadline once it is cancelled", function()
    local id = q:enqueue("order")
    run(function(task)
      for n = 1, 204 do
        task:step("turn " .. n, function() end)
      end
      decide(task)
    end)
    local page = "/tasks/" .. id
    local text = site:shows(page, "It is now at the step decision")
    assert.matches("Steps 6 to 205 of 205 Earlier .* turn 6 .* decision .* ends in 3 d", text)
    text =
      site:shows(site:link(page, page:gsub("%-", "%%-") .. "%?later"), "Steps 1 to 5 of 205 Later")
    assert.matches("now at the step decision.* turn 1 .* turn 5 ", text)
    q:cancel(id)
    text = site:shows(page, "It stopped at the step decision")
    assert.matches("decision wait_any never", text)
    assert.not_matches("ends in", text)
  end)

  it("offers to cancel the children that it left unfinished when it failed", function()
    local id = q:enqueue("order")
    run(function(task)
      task:spawn("label", "print", {})
      task:fail("no stock")
    end)
    site:submit(site:link("/tasks/" .. id, '/confirm/cancel%?[^"]*parent_id'))
    assert.equal("cancelled", q:list({ parent_id = id })[1].status)
    assert.not_matches("Cancel the unfinished", site:text("/tasks/" .. id))
  end)
end)
