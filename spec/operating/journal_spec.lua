local cli = require "spec.support.cli"
local flow = require "spec.support.flow"
local process = require "spec.support.process"

describe("the view moonq.actions", function()
  local q, db, moonq
  before_each(function()
    q, db = flow.start()
    moonq = cli.on(db)
  end)

  local function entries()
    local lines = db:psql("select action, subject, tasks from moonq.actions order by at")
    return { lines:match(("([^\n]*)\n?"):rep(select(2, lines:gsub("\n", "")) + 1)) }
  end

  it("has each pause, resume, limit, weight and signal from the command line", function()
    local id = q:enqueue("order")
    moonq.ok("pause", "mail")
    moonq.ok("pause", "mail")
    moonq.ok("resume", "mail")
    moonq.ok("limit", "--type", "order", "--rate", "5/s", "--limit-key", "acme")
    moonq.ok("limit", "--type", "order", "--remove", "--limit-key", "acme")
    moonq.ok("weight", "acme", 3)
    moonq.ok("signal", id, "approved", '"by ann"')
    q:pause("by the application")
    assert.same({
      "pause|queue=mail|",
      "resume|queue=mail|",
      "limit|limit_key=acme rate=5/s type=order|",
      "limit|limit_key=acme remove=true type=order|",
      "weight|limit_key=acme weight=3|",
      "signal|id=" .. id .. " name=approved|1",
    }, entries())
  end)

  it("has each action with its count, but no text that may be a customer's", function()
    local id = q:enqueue("mail", { to = "ann" }, { meta = { user = 7 }, limit_key = "acme" })
    q:enqueue("mail", { to = "ann" }, { limit_key = "acme" })
    moonq.ok("reschedule", "--value=ann", "--queue=default", "--to-queue=slow")
    moonq.ok("cancel", "--meta=user=7", "--payload=an", "--limit-key=acme")
    moonq.ok("retry", id, "--children")
    moonq.ok("cancel", "--all", "--dry-run")
    moonq.ok("delete", "--meta=user=7", "--type=mail")
    assert.same({
      "reschedule|queue=default to_queue=slow value=(withheld)|2",
      "cancel|limit_key=acme meta=(withheld) payload=(withheld)|1",
      "retry|children=true id=" .. id .. "|1",
      "delete|meta=(withheld) type=(withheld)|1",
    }, entries())
  end)

  it("names the database's role and the system's user, for a producer too", function()
    local role = db:create_role()
    q:query("select moonq.grant($1, 'producer')", role)
    cli.on({ url = db:url_with { user = role } }).ok("signal", q:enqueue("order"), "approved")
    local user = process.output { "id", "-un" }
    assert.equal(role .. "|" .. user, db:psql("select role, actor from moonq.actions"))
  end)

  it("keeps a row for 90 days", function()
    moonq.ok("pause", "old")
    q:query("update moonq._journal set at = at - interval '2 days'")
    moonq.ok("pause", "recent")
    q:query("update moonq._journal set at = at - interval '89 days'")
    assert.same({ "pause|queue=recent|" }, entries())
    q:query(
      "insert into moonq.tasks (type, status, finished_at) values ('a', 'done', '2001-01-01')"
    )
    flow.sweep(q)
    assert.equal(1, flow.count(q, "moonq._journal"))
  end)
end)
