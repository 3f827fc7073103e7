local host = require "spec.support.host"
local module = require "spec.support.module"
local process = require "spec.support.process"

local note, notes, raises, value = module.note, module.notes, module.raises, module.value

describe("q:work", function()
  local t = module.fixture()

  local function drain(feed)
    return t.q:work({ feed = feed }, { drain = true })
  end

  local function run_once(feed)
    local id = t.q:enqueue("feed", {}, { max_attempts = 1 })
    drain(feed)
    return t.q:get(id)
  end

  it("runs each due task of its types once, and retries the one that raises", function()
    local items, runs = { { type = "wash" }, { type = "feed", delay = "1h" } }, {}
    for i = 1, 10 do
      table.insert(items, { type = "feed", payload = i })
    end
    t.q:enqueue_many(items)
    local function run(task)
      runs[task.payload] = task.attempt
      assert(task.payload ~= 9 or task.attempt == 2)
    end
    assert.equal(11, drain { run = run, backoff = 0 })
    assert.same({ 1, 1, 1, 1, 1, 1, 1, 1, 2, 1 }, runs)
    assert.same({ 10, 2 }, { #t.q:list { status = "done" }, #t.q:list { status = "pending" } })
  end)

  it("takes a directory of handlers, and only the queues that it is given", function()
    local directory =
      host.directory { ["zoo/feed"] = "return function(task) return task.queue end" }
    local id = t.q:enqueue("zoo.feed", {}, { queue = "a" })
    t.q:enqueue("zoo.feed", {}, { queue = "b" })
    assert.equal(1, t.q:work(directory, { drain = true, queues = "a" }))
    assert.equal("a", t.q:get(id).result)
  end)

  it("asks should_stop between tasks, and leaves the rest once that says so", function()
    t.q:enqueue_many { { type = "feed" }, { type = "feed" }, { type = "feed" } }
    local runs = 0
    local function feed()
      runs = runs + 1
    end
    local function should_stop()
      return runs == 2
    end
    assert.equal(2, t.q:work({ feed = feed }, { should_stop = should_stop }))
    assert.same({ 2, 1 }, { #t.q:list { status = "done" }, #t.q:list { status = "pending" } })
  end)

  it("goes on asking should_stop while it is idle, and lets that use the queue", function()
    local asked = 0
    local function should_stop()
      asked = asked + t.q:query("select 1 as one")[1].one
      return asked == 3
    end
    assert.equal(0, t.q:work({ feed = print }, { should_stop = should_stop }))
    assert.equal(3, asked)
  end)

  it("says what is wrong with its handlers or options", function()
    raises("invalid", "must be a function", t.q.work, t.q, { feed = print }, { should_stop = true })
    raises("invalid", "there are no handlers", t.q.work, t.q, {})
    raises("invalid", 'handler "feed": unknown option "timout"', drain, { run = print, timout = 1 })
    raises("invalid", "timeout must be seconds above 0", drain, { run = print, timeout = 0 })
    raises("invalid", "on_error leads back", drain, { run = print, on_error = "feed" })
    raises("invalid", '"drain"?', t.q.work, t.q, { feed = print }, { drian = true })
    raises("sql", 'handler "feed"', drain, { run = print, cron = "often" })
  end)

  it("records an error with its traceback and log", function()
    run_once(function(task)
      task:log("opening", 2, "doors")
      error { reason = "locked" }
    end)
    local failure = t.q:query("select * from moonq.failures")[1]
    assert.same({ '{"reason":"locked"}', "opening 2 doors" }, { failure.message, failure.log })
    assert.matches("work_spec.lua:%d+", failure.traceback)
  end)

  it("takes nil and a message, or a stray yield, for an error", function()
    local function refuse()
      return nil, "not today"
    end
    assert.equal("not today", run_once(refuse).error)
    assert.matches("yielded", run_once(coroutine.yield).error)
  end)

  it("follows the handler's max_attempts, backoff and on_error", function()
    local id, asked, told = t.q:enqueue("feed"), {}, nil
    local feed = { max_attempts = 3, on_error = "tell", run = error }
    function feed.backoff(attempt)
      asked[attempt] = true
      return 0
    end
    local function tell(task)
      told = task.payload.id
    end
    assert.equal(4, t.q:work({ feed = feed, tell = tell }, { drain = true }))
    assert.same({ { true, true, true }, id }, { asked, told })
  end)

  it("commits a transactional handler's writes with done, and shows its progress first", function()
    local function run(task)
      note(task.db, "fed")
      task:progress(0.5)
      return { notes = notes(t.other), progress = t.other:get(task.id).progress }
    end
    assert.same(
      { notes = {}, progress = 0.5 },
      run_once({ transactional = true, run = run }).result
    )
    assert.same({ "fed" }, notes(t.other))
  end)

  it("commits none of them after an error, a failed statement or a cancel", function()
    for _, mishap in ipairs {
      error,
      function(task)
        pcall(note, task.db, "fed")
      end,
      function(task)
        t.other:cancel(task.id)
      end,
    } do
      local function run(task)
        note(task.db, "fed")
        mishap(task)
      end
      assert.not_equal("done", run_once({ transactional = true, run = run }).status)
      assert.same({}, notes(t.other))
    end
  end)

  it("fails a task that leaves a transaction open, rather than lose its writes", function()
    local task = run_once(function(task)
      task.db:query("begin")
      note(task.db, "fed")
    end)
    assert.matches("left a transaction open", task.error)
    assert.same({}, notes(t.other))
  end)

  it("keeps a task's session for it, and gives the next task a clean one", function()
    local STATE = [[
      select current_setting('search_path') as path, current_user::text as role,
        to_regclass('pg_temp.scraps') is not null as scraps,
        (select count(*) from pg_listening_channels()) as channels,
        (select count(*) from pg_prepared_statements) as statements,
        (select count(*) from pg_locks
          where locktype = 'advisory' and pid = pg_backend_pid()) as locks]]
    local MESS = [[
      set search_path = nowhere; create temp table scraps (); listen gossip;
      prepare leftover as select 1; select pg_advisory_lock(1);]]
    local function look(task)
      return task.db:query(STATE)[1]
    end
    local clean = run_once(look).result
    for _, more in ipairs { "", "set role " .. t.db:create_role() } do
      local messy = run_once(function(task)
        task.db:query(MESS .. more)
        return look(task)
      end).result
      assert.same({ "nowhere", true, 1 }, { messy.path, messy.scraps, messy.locks })
      assert.same(clean, run_once(look).result)
    end
  end)

  it("runs task.db apart from the claiming connection, and ends it with the attempt", function()
    local kept
    local task = run_once(function(task)
      kept = task
      task.db:close()
      return value(task.db, "select pg_backend_pid()")
    end)
    assert.equal("done", task.status)
    assert.not_equal(value(t.q, "select pg_backend_pid()"), task.result)
    raises("invalid", "after its attempt had ended", notes, kept.db)
    raises("invalid", "has ended", kept.log, kept, "late")
  end)

  it("keeps an outcome through a lost connection", function()
    local pid = value(t.q, "select pg_backend_pid()")
    local task = run_once(function()
      return value(t.other, "select pg_terminate_backend($1, 10000)", pid)
    end)
    assert.same({ "done", true }, { task.status, task.result })
  end)

  it("serves tasks as they come, unless it is told to drain", function()
    local script = [[require("moonq").connect(%q):work { feed = function() return "fed" end }]]
    process.spawn { process.LUA, "-e", script:format(t.db.url) }
    for _ = 1, 2 do
      assert.equal("fed", t.q:wait(t.q:enqueue("feed"), 20).result)
    end
  end)
end)
