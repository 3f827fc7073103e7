local actions = require "moonq.internal.operating.actions"
local cli = require "spec.support.cli"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local process = require "spec.support.process"

local q, db, moonq

before_each(function()
  q, db = flow.start()
  moonq = cli.on(db)
end)

local function lines_of_dump_with(word)
  local dump = process.output { os.getenv("PG_BINDIR") .. "/pg_dump", "--data-only", db.url }
  local found, table_name = {}, nil
  for line in dump:gmatch("[^\n]+") do
    table_name = line:match("^COPY (%S+)") or table_name
    found[#found + 1] = line:lower():find(word, 1, true) and table_name .. ": " .. line or nil
  end
  return table.concat(found, "\n")
end

local HANDLERS = {
  _moonq = "return { on_failure = 'report' }",
  order = [[return {
    fair = true, on_error = "apologise",
    limits = { { concurrency = 1, per_key = true }, { rate = "3/h", per_key = true } },
    run = function(task)
      local to = task:step("look up", function() return task.payload.to end)
      task:spawn("mail", "mail", { "Dear " .. to }, { unique_key = "mail " .. to })
      if task.payload.fails then task:fail("no mailbox " .. to) end
    end }]],
  mail = "return function() end",
  call = 'return function(task) task:snooze("1d", { hold = "tenant" }) end',
}

-- Every key and text of a customer has its name in it.
local function serve(name)
  local to = name .. "@shop.test"
  local function enqueue(payload, settings, task_type)
    payload.to, settings.limit_key, settings.meta = to, name .. " inc", { customer = name }
    return q:enqueue(task_type or "order", payload, settings)
  end
  enqueue({}, { unique_key = "first of " .. name, serial_key = "cart of " .. name })
  enqueue({ fails = true }, { serial_key = "cart of " .. name })
  for _ = 1, 3 do
    enqueue({}, {}) -- the rate holds the last two back
  end
  enqueue({}, { delay = "1d", debounce_key = "later for " .. name })
  enqueue({}, {}, "call")
end

describe("erasing a customer", function()
  for _, filter in ipairs {
    "--value=Zelda@shop.test",
    "--limit-key=zelda inc",
    "--meta=customer=zelda",
  } do
    it(("by %s leaves no trace of it in a dump, and spares the others"):format(filter), function()
      serve("zelda")
      serve("link")
      local worker = host.start(db, HANDLERS)
      flow.until_count(6, q, "moonq.tasks where type = 'order' and finished_at is not null")
      flow.until_count(2, q, "moonq.tasks where type = 'mail' and status = 'done'")
      flow.until_count(2, q, "moonq._limits where scope = 'hold'")
      worker:signal("TERM")
      worker:wait()

      moonq.ok("rerun", "--type=mail")
      moonq.ok("cancel", "--type=none", "--limit-key=zelda inc", "--serial-key=cart of zelda")
      moonq.ok("retry", "--type=none", "--error=no mailbox zelda")
      moonq.ok("weight", "zelda inc", 1)
      actions.ask(q._source, "cancel", { limit_key = "zelda inc", payload = "zelda@" })
      local before = lines_of_dump_with("zelda")
      for name in ("_turns _buckets _starts _keys _steps _journal _actions"):gmatch("%S+") do
        assert.matches("moonq." .. name .. ":", before, 1, true)
      end

      local others = lines_of_dump_with("link")
      moonq.ok("delete", filter)
      assert.equal("", lines_of_dump_with("zelda"))
      assert.equal(others, lines_of_dump_with("link"))
    end)
  end

  it("reaches the children and the key of a task that is past its retention", function()
    local function parent(task)
      task:spawn("later", "child", { "for zelda" }, { delay = "30d" })
    end
    q:enqueue("parent", {}, { limit_key = "zelda", unique_key = "zelda's" })
    q:work({ parent = parent }, { drain = true })
    q:set_retention { done = 0 }
    moonq.ok("prune")
    moonq.ok("delete", "--limit-key=zelda")
    assert.equal("", lines_of_dump_with("zelda"))
  end)

  it("keeps the rate of a tenant that still has a task", function()
    q:set_limit { type = "a", rate = "1/h", per_key = true }
    q:enqueue("a", { "first" }, { limit_key = "acme" })
    q:enqueue("a", { "second" }, { limit_key = "acme" })
    assert.equal(1, #flow.drain(q, "a"))
    assert.equal("Deleted 1 task.", moonq.ok("delete", "--value=first"))
    assert.same({}, flow.drain(q, "a"))
    q:set_limit { type = "a", per_key = true }
    assert.equal(1, #flow.drain(q, "a"))
  end)

  it(
    "says that the tenant's weight and limit stay, since those may be holding back a flood",
    function()
      q:set_weight("zelda", 2)
      q:set_limit { type = "a", concurrency = 0, limit_key = "zelda" }
      q:enqueue("a", {}, { limit_key = "zelda" })
      moonq.fails(0, "2 limits, weights or schedules still name", "delete", "--limit-key=zelda")
      moonq.ok("weight", "zelda", 1)
      moonq.ok("limit", "--type=a", "--limit-key=zelda", "--remove")
      assert.equal("Deleted 0 tasks.", moonq.ok("delete", "--limit-key=zelda"))
      assert.equal("", lines_of_dump_with("zelda"))
    end
  )

  it("waits for a claim that is writing the tenant's counts", function()
    flow.read_committed(q, db)
    q:set_limit { type = "a", rate = "5/h", per_key = true }
    q:enqueue("a", {}, { limit_key = "zelda" })
    local claim = flow.connect(db)
    claim:query("begin")
    claim:query("select moonq._lock_limits()")
    local id = actions.ask(q._source, "delete", { limit_key = "zelda" })
    local erasing = flow.blocked(q, db, ("select moonq._advance('%s', 'me', '{}')"):format(id))
    claim:query([[select moonq._record_starts('type ''a'' ''zelda''', 1, '1h')]])
    claim:query("commit")
    assert.equal(0, erasing:wait())
    assert.equal("", lines_of_dump_with("zelda"))
  end)

  it("by a text that is part of another value is refused, and shows that value", function()
    local ann = q:enqueue("order", { to = "ann@shop.test" })
    local joann = q:enqueue("order", { to = "joann@shop.test" })
    local refused = moonq.fails(1, "\n  joann@shop.test\n", "delete", "--payload=ann@shop.test")
    assert.matches("nothing was deleted.*%-%-value.*%-%-force", refused.stderr)
    moonq.fails(0, "joann@shop.test", "cancel", "--payload=ann@shop.test", "--dry-run")
    assert.equal("Deleted 1 task.", moonq.ok("delete", "--value=ann@shop.test"))
    assert.equal("gone pending", flow.statuses(q, { ann, joann }))
    moonq.fails(1, 'to": "joann@', "delete", '--payload=to": "jo')
    assert.equal("Deleted 1 task.", moonq.ok("delete", "--payload=ann@shop.test", "--force"))
  end)

  it("says that another's dependants are cancelled, before and after", function()
    local first = q:enqueue("a", {}, { limit_key = "zelda" })
    q:enqueue("a", {}, { limit_key = "zelda", after = { first } })
    local second = q:enqueue("a", {}, { limit_key = "link", after = { first } })
    local third = q:enqueue("a", {}, { after = { second } })
    local unharmed = q:enqueue("a", {}, { after = { first }, if_dependency_fails = "run" })
    moonq.fails(0, "2 other tasks are cancelled", "delete", "--limit-key=zelda", "--dry-run")
    moonq.fails(0, "2 other tasks are cancelled", "delete", "--limit-key=zelda")
    flow.sweep(q)
    assert.equal("cancelled cancelled pending", flow.statuses(q, { second, third, unharmed }))
  end)
end)
