local claimer = require "spec.support.claimer"
local flow = require "spec.support.flow"

local q, db

before_each(function()
  q, db = flow.start()
end)

local function limit(arguments)
  q:query(("select moonq.set_limit(%s)"):format(arguments))
end

local ENQUEUE = [[insert into moonq.tasks (type, queue, limit_key, payload)
  select $2, $3, nullif(tenant, '-'), to_jsonb(tenant) from regexp_split_to_table($1, '') tenant]]

-- One task for each letter, which is its tenant and its payload; "-" has no tenant.
local function enqueue(tenants, type, queue)
  q:query(ENQUEUE, tenants, type or "call", queue or "default")
end

local function assert_starts(expected)
  local tasks, letters = flow.claim_all(q, "call", "mail"), ""
  for _, task in ipairs(tasks) do
    letters = letters .. task.payload
  end
  assert.equal(expected, letters)
  return tasks
end

describe("a limit on concurrency", function()
  it("of a type spans its queues, and spares other types", function()
    limit("type => 'call', concurrency => 2")
    enqueue("a")
    enqueue("bc", "call", "other")
    enqueue("m", "mail")
    assert_starts("abm")[1]:complete()
    assert_starts("c")
  end)

  it("counts the tasks that were running when it was set", function()
    enqueue("ab")
    local running = assert_starts("ab")
    limit("queue => 'default', concurrency => 2")
    enqueue("cd")
    assert_starts("")
    running[1]:complete()
    assert_starts("c")
  end)

  it("holds while it is being declared again, as when a host starts during a claim", function()
    limit("type => 'call', concurrency => 2, per_key => true")
    limit("type => 'mail', concurrency => 1")
    assert_starts("")
    enqueue("aaaa")
    enqueue("m", "mail")
    -- The second claim has seen the old limit when it has to wait for the first.
    local first = claimer.new(db, { types = { "mail" } })
    assert.same({ "m" }, first:begin(1))
    local second = claimer.new(db):race(4)
    assert.is_true(second:running())
    limit("type => 'call', concurrency => 2, per_key => true")
    first:commit()
    assert.equal(0, second:wait())
    assert.equal(2, flow.count(q, "moonq.tasks where type = 'call' and status = 'running'"))
  end)

  it("of a queue spans its types, and spares other queues", function()
    limit("queue => 'default', concurrency => 2")
    enqueue("a")
    enqueue("mn", "mail")
    enqueue("b", "call", "other")
    assert_starts("amb")[1]:complete()
    assert_starts("n")
  end)

  it("has a slot back when a task fails, is to be retried, cancelled or deleted", function()
    limit("type => 'call', concurrency => 1, per_key => true")
    enqueue("aaaaa")
    assert_starts("a")[1]:fail("no")
    local retried = assert_starts("a")[1]
    retried:retry("later")
    q:cancel(retried.id)
    q:cancel(assert_starts("a")[1].id)
    q:query("delete from moonq.tasks where id = $1", assert_starts("a")[1].id)
    assert_starts("a")
  end)

  it("has a dead worker's slot back, and its late outcome frees no other", function()
    limit("type => 'call', concurrency => 1")
    enqueue("ab")
    local frozen = assert_starts("a")[1]
    flow.lose_workers(q)
    assert_starts("a")
    assert.is_false(pcall(frozen.complete, frozen))
    assert_starts("")
  end)

  it("can be raised, lowered to 0 and removed", function()
    limit("type => 'call', concurrency => 1, per_key => true")
    enqueue("aaaaa")
    assert_starts("a")
    limit("type => 'call', concurrency => 3, per_key => true")
    local running = assert_starts("aa")
    limit("type => 'call', concurrency => 0, per_key => true")
    running[1]:complete()
    assert_starts("")
    limit("type => 'call', per_key => true")
    assert_starts("aa")
  end)
end)

describe("a limit for each key", function()
  for _, scope in ipairs { "type => 'call'", "queue => 'default'" } do
    it(("on %s counts tenants apart, and tasks without one together"):format(scope), function()
      limit(scope .. ", concurrency => 2, per_key => true")
      enqueue("aaa---bab")
      local tasks = assert_starts("aa--bb")
      tasks[3]:complete()
      assert_starts("-")
    end)
  end

  it("lets B run at once behind 1,000 of A, at no cost to A's attempts", function()
    limit("type => 'call', concurrency => 1, per_key => true")
    enqueue(("a"):rep(1001) .. "b")
    assert_starts("ab")
    assert.equal(2, flow.value(q, "select sum(attempt) from moonq.tasks"))
  end)

  it("gives a tenant its tasks back in order", function()
    limit("type => 'call', concurrency => 1, per_key => true")
    local ids = {}
    for index = 1, 5 do
      ids[index] = q:enqueue("call", "a", { limit_key = "a" })
    end
    assert_starts("a")[1]:complete()
    assert.same({ table.unpack(ids, 2) }, flow.drain(q, "call"))
  end)

  it("gives way to a tenant's override, which the total still bounds", function()
    limit("type => 'call', concurrency => 1, per_key => true")
    limit("type => 'call', concurrency => 3, limit_key => 'b'")
    limit("type => 'call', concurrency => 0, limit_key => 'c'")
    limit("type => 'call', concurrency => 9, limit_key => 'd'")
    limit("queue => 'default', concurrency => 6")
    enqueue("aabbbbcdddd")
    assert_starts("abbbdd")
  end)

  it("on the rate still holds for a tenant whose concurrency is overridden", function()
    limit("type => 'call', concurrency => 1, rate => '2/h', per_key => true")
    limit("type => 'call', concurrency => 5, limit_key => 'b'")
    enqueue("aabbb")
    assert_starts("abb")
  end)
end)

describe("a limit on the rate", function()
  it("counts every start, in a batch or alone, finished or not", function()
    limit("queue => 'default', rate => '5/h'")
    enqueue("abcdefg")
    for _, task in ipairs(q:claim_many { types = { "call" }, count = 3 }) do
      task:complete()
    end
    flow.sweep(q)
    assert_starts("de")
  end)

  for _, per_key in ipairs { "false", "true" } do
    it(("lets more start as its window moves on, with per_key %s"):format(per_key), function()
      limit("type => 'call', rate => '2/100ms', per_key => " .. per_key)
      enqueue("aaaaaa")
      for _ = 1, 6 do
        q:claim({ types = { "call" }, wait = 10 }):complete()
      end
      assert.equal(
        4,
        flow.count(
          q,
          [[(
        select started_at - lag(started_at, 2) over (order by started_at) as gap from moonq.tasks
      ) t where gap >= '100 ms']]
        )
      )
    end)
  end
end)

it("a bad limit is refused", function()
  for arguments, message in pairs {
    ["concurrency => 1"] = "give exactly one",
    ["type => 'a', queue => 'b', concurrency => 1"] = "give exactly one",
    ["type => 'a', concurrency => -1"] = "concurrency must be 0 or more",
    ["type => 'a', rate => '100'"] = 'rate must be like "100/m"',
    ["type => 'a', rate => '1/0s'"] = 'rate must be like "100/m"',
    ["type => 'a', rate => '1/fortnight'"] = 'rate must be like "100/m"',
    ["type => 'a', rate => '1/s', limit_key => 'k', per_key => false"] = "is per_key",
  } do
    flow.refuses(message, q, ("select moonq.set_limit(%s)"):format(arguments))
  end
end)
