local flow = require "spec.support.flow"
local host = require "spec.support.host"

local q, db

before_each(function()
  q, db = flow.start()
end)

local function reindex(on, version, options)
  options = options or {}
  options.debounce_key = "doc"
  return on:enqueue("reindex", { version = version }, options)
end

local function minutes_to_go()
  return flow.value(
    q,
    "select round(extract(epoch from run_at - now()) / 60)::int from moonq.tasks"
  )
end

describe("a repeat of a debounce key", function()
  it("replaces the payload and time of the task", function()
    local id = reindex(q, 1, { delay = "10m" })
    assert.equal(id, reindex(q, 2, { delay = "30m" }))
    assert.equal(30, minutes_to_go())
    assert.equal(id, reindex(q, 3))
    assert.same({ version = 3 }, flow.claim(q, "reindex").payload)
  end)

  it("puts it off no further than max_delay after the first call", function()
    reindex(q, 1, { delay = "10m", max_delay = "20m" })
    reindex(q, 2, { delay = "50m", max_delay = "90m" })
    assert.equal(20, minutes_to_go())
  end)

  it("is not lost to the expiry of an earlier call", function()
    local id =
      flow.value(q, "select moonq.enqueue('reindex', debounce_key => 'doc', expires_at => now())")
    assert.equal(id, reindex(q, 2))
    flow.sweep(q)
    assert.same({ id }, flow.drain(q, "reindex"))
  end)

  it("keeps the task from starting until it commits", function()
    reindex(q, 1)
    flow.connect(db):transaction(function(tx)
      reindex(tx, 2)
      assert.is_nil(flow.claim(q, "reindex"))
    end)
    assert.same({ version = 2 }, flow.claim(q, "reindex").payload)
  end)

  it("keeps it from starting also when it is held back for the commit", function()
    flow.read_committed(q, db)
    reindex(q, 1)
    flow.connect(db):transaction(function(tx)
      tx:query("select moonq.enqueue('other', debounce_key => 'k') from generate_series(1, 12)")
      for version = 2, 14 do
        reindex(tx, version)
      end
      assert.is_nil(flow.claim(q, "reindex"))
    end)
    assert.same({ version = 14 }, flow.claim(q, "reindex").payload)
  end)

  it("waits for a transaction that has the key, and has yet to use it", function()
    flow.read_committed(q, db)
    reindex(q, 1)
    local repeater
    flow.connect(db):transaction(function(tx)
      tx:query("select moonq._lock_key('debounce', 'reindex', 'doc')")
      repeater = flow.blocked(q, db, "select moonq.enqueue('reindex', debounce_key => 'doc')")
    end)
    assert.equal(0, repeater:wait(), tostring(repeater))
  end)

  it("still finds an overdue task after pruning", function()
    local id = reindex(q, 1)
    flow.sweep(q)
    assert.equal(id, reindex(q, 2))
  end)

  it("makes a new task if the first was cancelled", function()
    q:cancel(reindex(q, 1))
    assert.same({ reindex(q, 2) }, flow.drain(q, "reindex"))
  end)

  for fate, give_back in pairs {
    retried = function(task)
      task:retry("again")
      flow.make_due(q, task.id)
    end,
    rescued = function()
      flow.lose_workers(q)
    end,
  } do
    it(("makes a twin of a running task, and both run if that is %s"):format(fate), function()
      reindex(q, 1)
      local first = flow.claim(q, "reindex")
      local twin = reindex(q, 2)
      give_back(first)
      assert.equal(twin, reindex(q, 3))
      local versions = {}
      for _, task in ipairs(flow.claim_all(q, "reindex")) do
        versions[task.id] = task.payload.version
      end
      assert.same({ [first.id] = 1, [twin] = 3 }, versions)
    end)
  end
end)

describe("once max_delay is over, a repeat", function()
  local first

  before_each(function()
    first = reindex(q, 1, { max_delay = 0 })
  end)

  it("does not keep the task from starting, and makes a new one", function()
    local second
    flow.connect(db):transaction(function(tx)
      second = reindex(tx, 2, { max_delay = 0 })
      assert.equal(first, flow.claim(q, "reindex").id)
    end)
    local task = flow.claim(q, "reindex")
    assert.same({ second, 2 }, { task.id, task.payload.version })
  end)

  it("makes no third task until the first has started", function()
    local second = reindex(q, 2, { max_delay = 0 })
    assert.equal(second, reindex(q, 3, { max_delay = 0 }))
    assert.equal(first, flow.claim(q, "reindex").id)
    assert.same({ second, reindex(q, 4, { max_delay = 0 }) }, flow.drain(q, "reindex"))
  end)

  it("still replaces a task that its own transaction made", function()
    q:cancel(first)
    q:transaction(function(tx)
      assert.equal(reindex(tx, 2, { max_delay = 0 }), reindex(tx, 3, { max_delay = 0 }))
    end)
  end)
end)

it("under four producers, each of ten debounce keys runs after its last call", function()
  flow.read_committed(q, db)
  db:psql("create table calls (key int, id uuid); create table runs (key int, seen int)")
  host.start(db, {
    reindex = [[return function(task)
      task.db:query("insert into runs select $1, count(*) from calls where key = $1", task.payload)
    end]],
  })
  local producers = {}
  for index = 1, 4 do
    producers[index] = db:session()
    producers[index]:write([[do $$ begin for i in 1..200 loop
      insert into calls (key, id)
      values (i % 10, moonq.enqueue('reindex', to_jsonb(i % 10), debounce_key => (i % 10)::text));
      commit;
      perform pg_sleep(0.002);
    end loop; end $$;]])
    producers[index]:close_stdin()
  end
  for _, producer in ipairs(producers) do
    assert.equal(0, producer:wait(), tostring(producer))
  end
  flow.until_count(800, q, "calls join moonq.tasks using (id) where status = 'done'")
  assert.equal(10, flow.value(q, "select count(distinct key) from runs where seen = 80"))
end)
