local actions = require "moonq.internal.operating.actions"
local cli = require "spec.support.cli"
local flow = require "spec.support.flow"

local q, db, moonq

before_each(function()
  q, db = flow.start()
  flow.read_committed(q, db)
  moonq = cli.on(db)
end)

local function add(count, status)
  local sql = "insert into moonq.tasks (id, type, status) "
    .. "select gen_random_uuid(), 'a', $2 from generate_series(1, $1::int)"
  q:query(sql, count, status)
end

local function add_child(parent, status)
  local sql =
    "insert into moonq.tasks (type, status, parent_id) values ('child', $2, $1) returning id"
  return flow.value(q, sql, parent, status)
end

local function ask(...)
  return actions.ask(q._source, ...)
end

local function finish(id, choices)
  local done
  repeat
    done = actions.advance(q._source, id, "me", choices)
  until done.is_finished
  return done.tally
end

local function stored()
  return db:psql [[
    select string_agg(row, ', ' order by row) from (
      select concat_ws(' ', type, status, count(*)) as row from moonq.tasks group by type, status
    ) t]]
end

describe("a stored action", function()
  it("takes no task that came to match after its question, whatever the ids", function()
    add(5, "error")
    add(7, "pending")
    local id, forecast = ask("delete", { status = "error" })
    q:query("update moonq.tasks set status = 'error'")
    add(8, "error")
    assert.same({ 5, 5 }, { forecast.total, finish(id).changed })
    assert.equal("a error 15", stored())
  end)

  it("takes each task once, though it matches again, and not its own follow-ups", function()
    flow.declare(db, { a = "return { on_cancel = 'tidy', run = print }" })
    add(600, "pending")
    local id = ask("cancel", {})
    assert.equal(500, actions.advance(q._source, id).reached)
    q:query("select moonq.retry(id) from moonq.tasks where status = 'cancelled'")
    assert.equal(600, finish(id).changed)
    assert.equal("a cancelled 100, a pending 500, tidy pending 600", stored())
  end)

  it("is done once if it is confirmed twice at once, and both are told so", function()
    add(1, "done")
    local id, first = ask("rerun", { ids = { q:list()[1].id } }), flow.connect(db)
    local confirm = ("select tally -> 'changed' from moonq._advance('%s', 'me', '{}')"):format(id)
    first:query("begin")
    first:query(confirm)
    local second = flow.blocked(q, db, confirm)
    first:query("commit")
    assert.equal(0, second:wait())
    assert.equal("1", second.stdout:match("%d+"))
    assert.equal(1, finish(id).changed)
    assert.equal("a done 1, a pending 1", stored())
    assert.equal("rerun|1", db:psql("select action, tasks from moonq.actions"))
  end)

  it("keeps the choices of its first confirmation, and takes no force from one", function()
    add(501, "pending")
    local id = ask("reschedule", { type = "a" })
    actions.advance(q._source, id, "me", { priority = 1, force = true })
    finish(id, { priority = 2 })
    assert.equal(501, flow.count(q, "moonq.tasks where priority = 1"))
    assert.equal("to_priority=1 type=a|501", db:psql("select subject, tasks from moonq.actions"))
  end)

  it("says how many had changed by their turn, but not those that it took along", function()
    add(1, "pending")
    local parent = q:list()[1].id
    add(500, "pending")
    local finished = q:list()[1].id
    add_child(parent, "pending")
    local id = ask("cancel", {})
    q:cancel(finished)
    local tally = finish(id)
    assert.same({ 501, 1 }, { tally.changed, tally.stale })
  end)

  it("deletes and retries no descendant that its question didn't count", function()
    add(2, "error")
    local grown, other = q:list()[1].id, q:list()[2].id
    local counted = add_child(grown, "error")
    local retry = ask("retry", { ids = { grown } }, { children = true })
    local delete = ask("delete", { type = "a" })
    local late = add_child(counted, "error")
    local tally = finish(delete)
    assert.same({ 1, 1 }, { tally.changed, tally.grown })
    assert.equal(2, finish(retry).changed)
    assert.equal("pending pending error gone", flow.statuses(q, { grown, counted, late, other }))
  end)

  it("lapses after a day, and leaves nothing behind", function()
    add(1, "pending")
    add_child(q:list()[1].id, "pending")
    local id = ask("cancel", {})
    q:query("update moonq._actions set asked_at = asked_at - interval '25 hours'")
    ask("retry", {})
    flow.refuses("has lapsed", q, "select moonq._advance($1, 'me', '{}')", id)
    assert.equal(
      0,
      flow.count(q, "moonq._action_batches") + flow.count(q, "moonq._action_relatives")
    )
  end)
end)

describe("with orders that have been charged,", function()
  local function order(task)
    task:step("charge", function()
      return 1
    end, { undo = "refund" })
    task:wait_signal("packed")
  end

  local ids
  before_each(function()
    ids = {}
    for i = 1, 3 do
      ids[i] = q:enqueue("order", {}, { limit_key = "acme" })
    end
    q:work({ order = order }, { drain = true })
  end)

  local function says(code, output, remark, ...)
    assert.equal(output .. "\n", moonq.fails(code, remark, ...).stdout)
  end

  it("a cancel that is repeated leaves the refunds, and their children, alone", function()
    says(0, "Would cancel 3 tasks.", "3 undos run", "cancel", "--limit-key=acme", "--dry-run")
    says(0, "Cancelled 3 tasks.", "3 undos run", "cancel", "--limit-key=acme")
    add_child(q:list({ type = "refund" })[1].id, "pending")
    says(0, "Cancelled 0 tasks.", "4 undos are passed over", "cancel", "--all")
    says(0, "Cancelled 4 tasks.", "3 undos that are owed will never run", "cancel", "--type=refund")
  end)

  it("a rerun by filter does not refund again", function()
    q:cancel(ids[1])
    flow.drain(q, "refund")
    says(0, "Reran 1 task.", "1 undo is passed over", "rerun", "--limit-key=acme")
    assert.equal("order cancelled 1, order pending 1, order waiting 2, refund done 1", stored())
  end)

  it("a delete refuses to lose a refund, unless it is forced", function()
    q:enqueue("mail", {}, { limit_key = "acme" })
    says(1, "Deleted 1 task.", "3 tasks are left as they are", "delete", "--limit-key=acme")
    says(1, "Deleted 0 tasks.", "--force", "delete", ids[1])
    flow.refuses("would lose an undo", q, "select moonq.delete($1)", ids[1])
    assert.is_true(q:delete(ids[1], { force = true }))
    assert.is_true(flow.value(q, "select moonq.delete($1, force => true)", ids[2]))
    says(0, "Deleted 1 task.", "1 undo that is owed will never run", "delete", "--all", "--force")
  end)

  it("a delete needs no force once the order has succeeded or its refund has", function()
    q:signal(ids[1], "packed")
    q:work({ order = order }, { drain = true })
    assert.is_true(q:delete(ids[1]))

    q:cancel(ids[2])
    local refund = q:list({ type = "refund" })[1].id
    local function assert_refused()
      for _, id in ipairs { ids[2], refund } do
        flow.refuses("would lose an undo", q, "select moonq.delete($1)", id)
      end
    end
    assert_refused()
    flow.claim(q, "refund"):fail("no")
    assert_refused()
    q:retry(refund)
    flow.drain(q, "refund")
    assert.equal("Deleted 2 tasks.", moonq.ok("delete", ids[2]))
  end)

  it("a delete refuses an order that was charged after its question", function()
    local late = q:enqueue("order")
    local id, forecast = ask("delete", { ids = { late } })
    q:work({ order = order }, { drain = true })
    assert.same({ 1, 1 }, { forecast.total, finish(id).owes_undo })
    assert.equal("waiting", flow.statuses(q, { late }))
  end)
end)

describe("a clean-up", function()
  it("passes over what unfinished work needs or descends from, even with force", function()
    local function done()
      return flow.value(
        q,
        "insert into moonq.tasks (type, status) values ('a', 'done') returning id"
      )
    end
    local grandparent, dependency, spare = done(), done(), done()
    local parent = add_child(grandparent, "done")
    local reminder = add_child(parent, "pending")
    local awaited = add_child(q:enqueue("workflow"), "done")
    q:enqueue("dependant", {}, { after = { dependency } })
    local spare_child = add_child(spare, "error")

    local said =
      moonq.fails(0, "4 tasks are left as they are", "delete", "--status=done", "--force")
    assert.equal("Deleted 2 tasks.\n", said.stdout)
    assert.equal(
      "done done pending done done gone gone",
      flow.statuses(q, { grandparent, parent, reminder, awaited, dependency, spare, spare_child })
    )
  end)
end)
