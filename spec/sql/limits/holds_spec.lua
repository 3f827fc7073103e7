local cli = require "spec.support.cli"
local flow = require "spec.support.flow"
local scene = require "spec.support.scene"
local shift = require "spec.support.shift"

describe("a snooze with a hold", function()
  local q, db

  before_each(function()
    q, db = flow.start()
  end)

  local function enqueue(tenant, task_type)
    return q:enqueue(task_type or "call", {}, { limit_key = tenant })
  end

  local function hold(what, duration)
    local task = flow.claim(q, "call")
    task:snooze(duration or "1h", { hold = what })
    return task.id
  end

  it("keeps the whole type from starting until it ends, and no other type", function()
    local ids = { enqueue("a"), enqueue("b"), enqueue(), enqueue("a", "other") }
    hold("type")
    assert.same({}, flow.drain(q, "call"))
    assert.same({ ids[4] }, flow.drain(q, "other"))
    shift(q, "59 minutes")
    assert.same({}, flow.drain(q, "call"))
    shift(q, "2 minutes")
    assert.same({ ids[2], ids[3], ids[1] }, flow.drain(q, "call"))
  end)

  for name, tenant in pairs { ["one tenant"] = "a", ["the tasks without a limit_key"] = false } do
    it("on " .. name .. " lets the others start", function()
      local ids = { enqueue(tenant or nil), enqueue(tenant or nil), enqueue("b") }
      hold("tenant")
      assert.same({ ids[3] }, flow.drain(q, "call"))
      shift(q, "61 minutes")
      assert.same({ ids[2], ids[1] }, flow.drain(q, "call"))
    end)
  end

  it("is not shortened by a later one", function()
    local ids = { enqueue(), enqueue(), enqueue() }
    local first, second = flow.claim(q, "call"), flow.claim(q, "call")
    first:snooze("1h", { hold = "type" })
    second:snooze("1m", { hold = "type" })
    shift(q, "30 minutes")
    assert.same({}, flow.drain(q, "call"))
    assert.equal("pending pending pending", flow.statuses(q, ids))
  end)

  it("never waits for another that is being written", function()
    local ids = { enqueue(), enqueue(), enqueue(), enqueue() }
    local claims = { flow.claim(q, "call"), flow.claim(q, "call") }
    claims[1]:snooze("1m", { hold = "type" })
    local other = flow.connect(db)
    other:query("begin; select from moonq._limits for update")
    q:query("set lock_timeout = '5s'")
    claims[2]:snooze("1h", { hold = "type" })
    other:query("commit")
    shift(q, "30 minutes")
    assert.same({}, flow.drain(q, "call"))
    shift(q, "31 minutes")
    assert.equal(#ids, #flow.drain(q, "call"))
  end)

  it("leaves the type's limits in force, and is not listed among them", function()
    q:set_limit { type = "call", concurrency = 1, per_key = true }
    enqueue("a")
    enqueue("a")
    hold("tenant")
    assert.equal(1, flow.count(q, "moonq.limits where kind = 'limit'"))
    shift(q, "61 minutes")
    assert.is_not_nil(q:claim { types = { "call" } })
    assert.is_nil(q:claim { types = { "call" } })
  end)

  it("is explained, outlasts its task, and is ended by `moonq resume --type`", function()
    enqueue("a")
    local id = enqueue("a")
    q:cancel(hold("tenant"))
    local served = "select moonq._beat(1, 'w', true, '{call}', null, 1, null, 60)"
    q:query(served)
    local why = q:query("select * from moonq.explain($1)", id)[1]
    assert.equal("held", why.reason)
    assert.matches('The type "call", for the tenant "a", is held until 20', why.message, 1, true)
    assert.same({}, flow.drain(q, "call"))
    local later = q:enqueue("call", {}, { delay = "1d" })
    assert.equal("held", q:explain_backlog({ queue = "default" })[1].reason)
    q:cancel(later)

    assert.matches("Ended the holds", cli.on(db).ok("resume", "--type", "call"))
    assert.same({ id }, flow.drain(q, "call"))
    assert.is_false(q:resume { type = "call" })
  end)

  it("has no effect if its task was cancelled first", function()
    local ids = { enqueue(), enqueue() }
    local task = flow.claim(q, "call")
    q:cancel(ids[1])
    assert.error(function()
      task:snooze("1h", { hold = "type" })
    end)
    assert.same({ ids[2] }, flow.drain(q, "call"))
  end)

  it("is pruned a minute after it has ended, and not before", function()
    enqueue()
    hold("type")
    for minutes, left in ipairs { 1, 0 } do
      shift(q, minutes == 1 and "60 minutes" or "2 minutes")
      q:query("select moonq._prune(null, 100)")
      assert.equal(left, flow.count(q, "moonq._limits"))
    end
  end)

  it("refuses anything else as a hold, and resume refuses a queue with a type", function()
    enqueue()
    local task = flow.claim(q, "call")
    assert.error_matches(function()
      task:snooze("1h", { hold = "queue" })
    end, "hold")
    assert.error_matches(function()
      q:query("select moonq.resume('default', 'call')")
    end, "a queue or a type")
  end)
end)

describe("in a host, a hold", function()
  local s

  before_each(function()
    s = scene.new()
  end)

  local function add(count)
    local sql = "insert into moonq.tasks (type, payload) select 'call', to_jsonb(n)"
    s.q:query(sql .. " from generate_series(1, $1::int) n", count)
  end

  for kind, handler in pairs {
    plain = 'return function(task) task:snooze("1h", { hold = "type" }) end',
    cooperative = [[return { cooperative = true,
      run = function(task) task:snooze("1h", { hold = "type" }) end }]],
    batch = [[return { batch = { size = 2 }, run = function(tasks)
      for _, task in ipairs(tasks) do task:snooze("1h", { hold = "type" }) end
    end }]],
  } do
    it("is set by a " .. kind .. " handler, and doesn't keep --drain", function()
      add(1)
      s:drain { call = handler }
      add(5)
      s:drain { call = handler }
      assert.equal(1, flow.count(s.q, "moonq.tasks where started_at is not null"))
    end)
  end

  it("that another worker sets takes back the tasks that wait for their batch", function()
    local first = s:enqueue("call")
    local elsewhere = flow.claim(s.q, "call")
    s:start { call = 'return { batch = { size = 10, wait = "1h" }, run = function() end }' }
    flow.until_count(1, s.q, "moonq.workers where listening")
    local gathered = s:enqueue("call")
    s:await(gathered, "running")
    elsewhere:snooze("1h", { hold = "type" })
    assert.equal(0, s:await(gathered, "pending").attempt)
    assert.equal("pending", flow.statuses(s.q, { first }))
  end)
end)
