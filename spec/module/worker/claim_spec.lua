local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local module = require "spec.support.module"

local note, notes, raises, value = module.note, module.notes, module.raises, module.value

describe("a claim by hand", function()
  local t = module.fixture()

  local function claim(q, lease)
    return (q or t.q):claim { types = "feed", lease = lease }
  end

  local function enqueue_and_claim(settings)
    t.q:enqueue("feed", {}, settings)
    return claim()
  end

  local function failures()
    return t.q:query("select attempt, kind, message, log, traceback from moonq.failures")
  end

  it("has counted its attempt, and holds no transaction", function()
    local id = t.q:enqueue("feed", { animal = "panda" }, { queue = "zoo", run_at = 86400.5 })
    local task = claim()
    assert.same(
      { id, "feed", "zoo", 1, 20 },
      { task.id, task.type, task.queue, task.attempt, task.max_attempts }
    )
    assert.same(
      { { animal = "panda" }, "1970-01-02T00:00:00.500000Z" },
      { task.payload, task.scheduled_at }
    )
    local sql = "select status, attempt from moonq.tasks for update nowait"
    assert.same({ { status = "running", attempt = 1 } }, t.other:query(sql))
    assert.is_nil(claim(t.other))
  end)

  it("takes only due tasks of its types and queues, the most urgent first", function()
    t.q:enqueue_many {
      { type = "feed", payload = 3 },
      { type = "wash", payload = 4 },
      { type = "wash", payload = 2, run_at = 0 },
      { type = "feed", payload = 1, priority = 1 },
      { type = "feed", delay = "1h" },
      { type = "feed", queue = "elsewhere" },
      { type = "weigh" },
    }
    local order = {}
    for i, task in
      ipairs(t.q:claim_many { types = { "feed", "wash" }, queues = "default", count = 9 })
    do
      order[i] = task.payload
    end
    assert.same({ 1, 2, 3, 4 }, order)
  end)

  it("goes on past tasks that somebody has locked", function()
    local ids = t.q:enqueue_many { { type = "feed" }, { type = "feed" }, { type = "wash" } }
    t.other:transaction(function(tx)
      tx:query("select from moonq.tasks where type = 'feed' for update")
      assert.equal(ids[3], t.q:claim({ types = { "feed", "wash" } }).id)
      assert.is_nil(t.q:claim { types = { "feed", "wash" } })
    end)
  end)

  it("goes on past a locked task that would fill a reply", function()
    t.q:query [[
      select moonq.enqueue('feed', jsonb_agg(md5(n::text))) from generate_series(1, 150000) n]]
    local small = t.q:enqueue("feed")
    t.other:transaction(function(tx)
      tx:query("select from moonq.tasks where id <> $1 for update", small)
      assert.equal(small, claim().id)
    end)
  end)

  it("returns though locked tasks fill more priorities than one look takes in", function()
    t.q:query [[
      insert into moonq.tasks (type, priority)
      select type, n from generate_series(1, 40) n, unnest('{feed,wash}'::text[]) type]]
    t.other:transaction(function(tx)
      tx:query("select from moonq.tasks for update")
      assert.is_nil(t.q:claim { types = { "feed", "wash" } })
    end)
  end)

  it("goes on past a tenant that is at its limit", function()
    t.q:set_limit { type = "feed", concurrency = 1, per_key = true }
    local a, b = { type = "feed", limit_key = "a" }, { type = "feed", limit_key = "b" }
    local ids = t.q:enqueue_many { a, a, a, b }
    assert.same({ ids[1], ids[4] }, { claim().id, claim().id })
    assert.is_nil(claim())
  end)

  it("is woken by a notification while it waits, and leaves nothing in its session", function()
    module.when_idle(t.q, function()
      t.other:query("insert into moonq.tasks (type) values ('feed')")
    end)
    assert.truthy(t.q:claim { types = "feed", wait = 60 })
    assert.same({}, t.q:query("select pg_listening_channels()"))
    assert.same(
      {},
      t.q:query("select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()")
    )
  end)

  it("waits for a task that falls due, and gives nil if none does", function()
    assert.is_nil(t.q:claim { types = "feed", wait = "50ms" })
    local id = t.q:enqueue("feed", {}, { delay = 0.1 })
    assert.equal(id, t.q:claim({ types = "feed", wait = 20 }).id)
  end)

  it("checks its options, and refuses to be part of a transaction", function()
    raises("invalid", "types must be a list", t.q.claim, t.q)
    raises("invalid", '(did you mean "types"?)', t.q.claim, t.q, { type = "feed" })
    raises("invalid", "lease must be", claim, t.q, 0)
    raises("invalid", "count must be", t.q.claim_many, t.q, { types = "feed" })
    raises("invalid", "inside a transaction", t.q.transaction, t.q, claim)
    local task = enqueue_and_claim()
    raises("invalid", "with a colon", task.complete, { fed = true })
    raises("invalid", "from 0 to 1", task.progress, task, 50)
    raises("invalid", "task.db cannot claim", claim, task.db)
  end)

  it("completes once, and its lease ends with the last of its tasks", function()
    t.q:enqueue_many { { type = "feed" }, { type = "feed" } }
    local first, second = table.unpack(t.q:claim_many { types = "feed", count = 2 })
    first:complete { fed = true }
    raises("fenced", first.id, first.fail, first, "too late")
    raises("fenced", first.id, first.heartbeat, first)
    second:heartbeat()
    second:complete()
    local done = t.q:get(first.id)
    assert.same({ "done", { fed = true }, 1 }, { done.status, done.result, done.progress })
    assert.equal(0, value(t.q, "select count(*) from moonq._workers"))
  end)

  it("retries with a record of the failure, until its attempts run out", function()
    local task = enqueue_and_claim { max_attempts = 2 }
    task:log("looked for", { food = "bamboo" })
    task:retry("no\0food", 0)
    local failure = failures()[1]
    assert.same(
      { 1, "error", "no\u{FFFD}food" },
      { failure.attempt, failure.kind, failure.message }
    )
    assert.equal('looked for {"food":"bamboo"}', failure.log)
    assert.matches("claim_spec.lua", failure.traceback)
    claim():retry("still none")
    assert.same({ "error", "still none" }, { t.q:get(task.id).status, t.q:get(task.id).error })
  end)

  it("backs off unless it is given a delay", function()
    enqueue_and_claim():retry("no food")
    local sql = "select run_at > failed_at from moonq.tasks, moonq.failures"
    assert.is_true(value(t.q, sql))
  end)

  it("fails for good with a message for the user", function()
    local task = enqueue_and_claim()
    task:fail("No such animal.")
    local failed = t.q:get(task.id)
    assert.same({ "error", "No such animal." }, { failed.status, failed.user_message })
  end)

  it("snoozes at no cost", function()
    enqueue_and_claim({ max_attempts = 1 }):snooze(0)
    local again = claim()
    assert.equal(1, again.attempt)
    again:snooze("1h")
    assert.is_nil(claim())
    assert.same({}, failures())
  end)

  it("shows each of a few reports at once, but writes few of a tight loop's", function()
    local task, now = enqueue_and_claim(), require("moonq.core").now
    task:progress(0.25, "Cooking")
    task:progress(0.5)
    local seen = t.other:get(task.id)
    assert.same({ 0.5, "Cooking" }, { seen.progress, seen.user_message })
    local started, versions = now(), {}
    for i = 1, 300 do
      task:progress(i / 300, "Portion " .. i)
      versions[value(t.other, "select xmin from moonq.tasks")] = true
    end
    local writes = 0
    for _ in pairs(versions) do
      writes = writes + 1
    end
    assert.is_true(writes <= 12 + 10 * (now() - started))
    task:complete()
    assert.equal("Portion 300", t.q:get(task.id).user_message)
  end)

  it("completes together with the caller's transaction, or not at all", function()
    local task = enqueue_and_claim()
    local function serve(...)
      local results = table.pack(...)
      t.q:transaction(function(tx)
        note(tx, "served")
        task:complete()
        return table.unpack(results, 1, results.n)
      end)
      return { t.other:get(task.id).status, notes(t.other) }
    end
    assert.same({ "running", {} }, serve(nil, "changed my mind"))
    assert.same({ "done", { "served" } }, serve())
  end)

  it("refuses to complete inside a transaction on task.db, whose writes would be lost", function()
    local task = enqueue_and_claim()
    raises("invalid", "use q:transaction", task.db.transaction, task.db, function(tx)
      note(tx, "served")
      task:complete()
    end)
    task.db:query("begin")
    raises("invalid", "use q:transaction", task.complete, task)
    task:retry("left open")
    assert.same({ "pending", {} }, { t.q:get(task.id).status, notes(t.q) })
    raises("invalid", "after its attempt had ended", notes, task.db)
  end)

  it("is rescued once its lease lapses, and can write nothing afterwards", function()
    local id = t.q:enqueue("feed")
    local stale = claim()
    t.q:query("update moonq._workers set lease = '0.1 s', expires_at = now()")
    local fresh = host.connect(t.db):claim { types = "feed", wait = 20 }
    assert.same({ id, 2, "lost" }, { fresh.id, fresh.attempt, failures()[1].kind })
    raises("fenced", id, stale.heartbeat, stale)
    raises("fenced", id, stale.progress, stale, 0.5, "stale")
    raises("fenced", id, t.q.transaction, t.q, function(tx)
      note(tx, "stale")
      stale:complete()
    end)
    raises("fenced", id, stale.fail, stale, "stale")
    local task = t.q:get(id)
    assert.same({ "running", 0, {} }, { task.status, task.progress, notes(t.q) })
    fresh:complete()
  end)

  it("pushes its lease on with each heartbeat", function()
    local task, sql =
      enqueue_and_claim(), "select extract(epoch from expires_at)::float8 from moonq._workers"
    local before = value(t.q, sql)
    task:heartbeat()
    assert.is_true(value(t.q, sql) > before)
  end)

  it("ends in error if its lease lapses on the last attempt", function()
    local id = t.q:enqueue("feed", {}, { max_attempts = 1 })
    claim(t.q, 1)
    eventually(function()
      assert.is_nil(claim())
      return t.q:get(id).status == "error"
    end)
  end)

  it("learns of a cancel from its next write", function()
    local task = enqueue_and_claim()
    t.other:cancel(task.id)
    raises("fenced", "cancelled", task.heartbeat, task)
    raises("fenced", "cancelled", task.complete, task)
    assert.equal("cancelled", t.q:get(task.id).status)
  end)
end)
