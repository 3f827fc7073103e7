local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local free_port = require "spec.support.free_port"
local host = require "spec.support.host"
local module = require "spec.support.module"
local moonq = require "moonq"
local pgbouncer = require "spec.support.pgbouncer"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"

local note, notes, raises, value = module.note, module.notes, module.raises, module.value

describe("a connection", function()
  local t = module.fixture()

  local function through_proxy()
    local link = proxy.start(t.db)
    return host.connect(link), link
  end

  local function terminate(q)
    t.other:query("select pg_terminate_backend($1, 10000)", value(q, "select pg_backend_pid()"))
  end

  it("goes by DATABASE_URL, and else by libpq's variables", function()
    local script = [[print(require("moonq").connect():query("select current_database() d")[1].d)]]
    local env = { PGHOST = "127.0.0.1", PGPORT = t.db.port, PGUSER = "postgres" }
    env.PGDATABASE, env.DATABASE_URL = "postgres", t.db.url
    assert.equal(t.db.name, process.output { process.LUA, "-e", script, env = env })
    env.DATABASE_URL = false
    assert.equal("postgres", process.output { process.LUA, "-e", script, env = env })
  end)

  it("is nil and a message when there is no database, with no password in it", function()
    local live, dead = t.db.port, free_port()
    for _, url in ipairs {
      ("postgresql://postgres:hunter2@127.0.0.1:%d/zoo"):format(dead),
      ("postgresql://nobody:hunter2@127.0.0.1:%d/zoo"):format(live),
      ("postgresql://postgres:hunter2@127.0.0.1:%d/zoo?sslmode=what"):format(live),
      ("postgresql://postgres:hunter2%%zz@127.0.0.1:%d/zoo"):format(live),
      ("postgresql://postgres:a@hunter2@127.0.0.1:%d/zoo"):format(live),
      ("postgresql://127.0.0.1:%d/hunter2@127.0.0.1/zoo"):format(live),
      ("postgress://postgres:hunter2@127.0.0.1:%d/zoo"):format(live),
      ("host=127.0.0.1 port=%d password=a hunter2"):format(live),
      ("host=127.0.0.1 port=%d password='hunter2"):format(live),
    } do
      local q, message = moonq.connect(url)
      assert.is_nil(q)
      assert.matches("database", message)
      assert.not_matches("hunter2", message)
    end
  end)

  it("raises for an argument that is wrong", function()
    raises("invalid", "the database must be a string", moonq.connect, {})
    raises("invalid", '"timeout"?', moonq.connect, t.db.url, { timout = 1 })
    raises("invalid", "above 0", moonq.connect, t.db.url, { timeout = 0 })
  end)

  it("recovers unnoticed if it was lost between two calls", function()
    terminate(t.q)
    assert.truthy(t.q:get(t.q:enqueue("feed")))
  end)

  it("never goes on with the rest of a transaction that was lost", function()
    raises("connection", "transaction is undone", t.q.transaction, t.q, function(tx)
      note(tx, "first half")
      terminate(tx)
      raises("connection", "transaction is undone", note, tx, "second half")
      raises("connection", "transaction is undone", tx.enqueue, tx, "feed")
    end)
    t.q:query("begin")
    terminate(t.q)
    raises("connection", "transaction is undone", note, t.q, "second half")
    assert.same({ {}, {} }, { notes(t.q), t.q:list() })
  end)

  it("never repeats a statement whose reply was lost", function()
    local q, link = through_proxy()
    link:lose_reply("_enqueue_many")
    raises("connection", "lost the connection", q.enqueue, q, "feed")
    link:lose_reply("insert into moonq.tasks")
    raises("connection", "lost", q.query, q, "insert into moonq.tasks (type) values ($1)", "feed")
    raises("connection", "lost the connection", q.transaction, q, function(tx)
      tx:enqueue("feed")
      link:lose_reply("commit")
    end)
    assert.equal(3, #q:list())
  end)

  it("gives back, at no cost, a claim whose reply was lost", function()
    local q, link = through_proxy()
    local id = q:enqueue("feed", {}, { max_attempts = 1 })
    link:lose_reply("_claim")
    raises("connection", "lost the connection", q.claim, q, { types = "feed" })
    assert.equal("running", t.q:get(id).status)
    assert.equal(1, q:claim({ types = "feed" }).attempt)
  end)

  it("records an outcome once, when it is repeated after a lost reply", function()
    local q, link = through_proxy()
    q:enqueue("feed")
    local task = q:claim { types = "feed" }
    link:lose_reply("_settle")
    raises("connection", "lost the connection", task.retry, task, "no food")
    task:retry("no food")
    assert.equal(1, value(q, "select count(*) from moonq.failures"))
  end)

  it("lets q:work commit a transactional handler once, though the reply is lost", function()
    local q, link = through_proxy()
    local id = q:enqueue("feed")
    local function run(task)
      note(task.db, "attempt " .. task.attempt)
      link:lose_reply("_commit")
    end
    q:work({ feed = { transactional = true, backoff = 0, run = run } }, { drain = true })
    link:wait_for_lost_reply()
    assert.same({ "done", { "attempt 1" } }, { q:get(id).status, notes(q) })
    assert.same({}, q:query("select from moonq.failures"))
  end)

  it("gives up on a server that has gone silent, and recovers", function()
    local link = proxy.start(t.db)
    local q <close> = eventually(function()
      return moonq.connect(link.url, { timeout = 0.3 })
    end)
    link:swallow()
    raises("timeout", "did not answer in time", q.enqueue, q, "feed")
    raises("connection", "did not answer in time", q.enqueue, q, "feed")
    link:restore()
    link:drop()
    assert.same(
      {},
      eventually(function()
        return q:list()
      end)
    )
  end)

  it("recovers after an error that interrupts its wait, as Ctrl-C does", function()
    local interrupted = stub(require "moonq.internal.async.loop", "ready", error)
    local ok = pcall(t.q.query, t.q, "select pg_sleep(1)")
    interrupted:revert()
    assert.is_false(ok)
    assert.equal(1, value(t.q, "select 1"))
  end)

  it("is refused to a second fiber while one waits on it", function()
    local loop, answer = require "moonq.internal.async.loop", nil
    t.other:transaction(function(tx)
      tx:query("lock notes")
      loop.spawn(function()
        answer = t.q:query("select from notes")
      end)
      loop.pass()
      raises("invalid", "in use by another coroutine", t.q.list, t.q)
    end)
    repeat
      loop.pass()
    until answer
  end)

  it("leaves a server that has become read-only", function()
    t.q:query("set default_transaction_read_only = on")
    assert.equal("25006", raises("sql", "read-only", t.q.enqueue, t.q, "feed").sqlstate)
    assert.truthy(t.q:enqueue("feed"))
  end)

  -- Uses most of the module, and returns what must not depend on the session.
  local function exercise(q)
    local first = q:enqueue(
      "feed",
      { 0.1 + 0.2 },
      { run_at = "2026-03-04T05:06:07Z", serial_key = "s" }
    )
    local second = q:enqueue("feed", { 2 }, { after = first, serial_key = "s", unique_key = "u" })
    local task = q:claim { types = "feed", wait = 10 }
    task:progress(0.5)
    task:complete(task.payload)
    local function feed(own)
      own:sleep("nap", 0)
      return own:transaction("once", function(tx)
        return tx:get(first).result
      end)
    end
    q:work({ feed = feed }, { drain = true })
    return { task.scheduled_at, q:get(first).run_at, q:wait(second, 10).result, q:stats()[1].done }
  end
  local EXERCISED = { "2026-03-04T05:06:07Z", "2026-03-04T05:06:07Z", { 0.1 + 0.2 }, 2 }

  for _, level in ipairs { "repeatable%5C%20read", "serializable" } do
    it("works the same with odd settings, and " .. level:gsub("%%5C%%20", " "), function()
      local settings = table.concat({
        "?options=--TimeZone%3DPacific/Chatham",
        "DateStyle%3DSQL,DMY",
        "IntervalStyle%3Dsql_standard",
        "search_path%3Dnowhere",
        "extra_float_digits%3D-3",
        "client_encoding%3DLATIN1",
        "default_transaction_isolation%3D" .. level,
      }, "%20--")
      local q = host.connect { url = t.db.url .. settings }
      assert.equal("Pacific/Chatham", value(q, "show timezone"))
      assert.equal(1, value(q, "select length($1)", "😀"))
      assert.same(EXERCISED, exercise(q))
    end)
  end

  it("works the same through PgBouncer in transaction mode", function()
    local q = host.connect(pgbouncer.start(t.db, { default_pool_size = 1 }))
    assert.same(EXERCISED, exercise(q))
    q:enqueue("wash", {}, { delay = 0.1 })
    assert.truthy(q:claim { types = "wash", wait = 20 })
    assert.same({}, q:query("select pg_listening_channels()"))
  end)
end)

describe("the schema", function()
  it("is asked for by name, and ten processes can create it at once", function()
    local db = database.create { empty = true }
    local q = host.connect(db)
    raises("schema", "moonq migrate", q.enqueue, q, "feed")
    raises("schema", "moonq migrate", q.get, q, module.NO_TASK)
    raises("schema", "moonq migrate", q.claim, q, { types = "feed" })
    q:query("select pg_advisory_lock(1)")
    local script = [[
      local q = assert(require("moonq").connect(%q))
      q:query("set default_transaction_isolation = serializable; select pg_advisory_lock_shared(1)")
      q:migrate()
      q:enqueue("feed")]]
    local migrators = {}
    for i = 1, 10 do
      migrators[i] = process.spawn { process.LUA, "-e", script:format(db.url) }
    end
    local waiting = [[
      select count(*) from pg_stat_activity
      where datname = current_database() and wait_event = 'advisory']]
    eventually(function()
      return value(q, waiting) == 10
    end)
    q:query("select pg_advisory_unlock(1)")
    for _, migrator in ipairs(migrators) do
      assert(migrator:wait() == 0, migrator)
    end
    assert.equal(10, #q:list())
  end)

  it("may be newer than the module, unless it is marked as breaking", function()
    local db = database.create()
    db:psql("insert into moonq._migrations values (9999, false)")
    host.connect(db):migrate()
    assert.is_nil(host.connect(db):claim { types = "feed" })
    db:psql("update moonq._migrations set breaking = true where version = 9999")
    local q = host.connect(db)
    raises("schema", "upgrade", q.claim, q, { types = "feed" })
  end)
end)
