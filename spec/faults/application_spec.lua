-- What an application does to the database that it shares with the queue.
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"
local source = require "moonq.internal.queue.source"

local function refuse(s, event, condition)
  s.db:psql(([[
    create function public.refuse() returns trigger language plpgsql as 'begin raise ''no''; end';
    create trigger refuse after %s on moonq.tasks for each row when (%s)
    execute function public.refuse()]]):format(event, condition))
end

describe("a task that the application", function()
  local s

  before_each(function()
    s = scene.new()
    s:enqueue_series("feed", 9)
  end)

  it("has a foreign key to is kept, and the others are pruned", function()
    s.db:psql [[
      create table public.orders (task uuid references moonq.tasks);
      insert into public.orders select id from moonq.tasks where payload = '4';
      update moonq.tasks set status = 'done', finished_at = now() - interval '1 year']]
    flow.sweep(s.q)
    assert.same({ 4 }, s:value "select array(select payload::int from moonq.tasks)")
  end)

  it("won't let be claimed is on record, and the others run", function()
    refuse(s, "update", "new.status = 'running' and new.payload = '4'")
    assert.equal(8, #flow.drain(s.q, "feed"))
    assert.equal("claim: no", s:value "select chore || ': ' || message from moonq._refusals")
  end)

  it("silently keeps from being claimed is given to nobody, and the others run", function()
    s.db:psql [[
      create function public.skip() returns trigger language plpgsql as 'begin return null; end';
      create trigger skip before update on moonq.tasks for each row when (new.payload = '4')
      execute function public.skip()]]
    assert.equal(8, #flow.drain(s.q, "feed"))
    assert.equal("a trigger skipped the update", s:value "select message from moonq._refusals")
  end)

  it("won't let be rescued waits, and the others of its worker are rescued", function()
    s.q:claim_many { types = { "feed" }, count = 9 }
    refuse(s, "update", "new.status <> 'running' and new.payload = '4'")
    flow.lose_workers(s.q)
    assert.equal("pending 1: 8, running 1: 1", s:tally())
    s.db:psql "drop trigger refuse on moonq.tasks; update moonq._refusals set retry_at = now()"
    flow.sweep(s.q)
    assert.equal("pending 1: 9", s:tally())
  end)

  it("won't let expire stops no other expiry, and no later chore", function()
    refuse(s, "update", "new.status = 'error' and new.payload = '4'")
    s.db:psql "update moonq.tasks set expires_at = now(); select moonq.set_retention(error => '0')"
    flow.sweep(s.q)
    assert.equal("pending 0: 1", s:tally())
  end)
end)

describe("TRUNCATE", function()
  it("stops a running task before its line's next one starts", function()
    local s = scene.new()
    s:enqueue("feed", {}, { serial_key = "panda" })
    s:start {
      feed = scene.HELD,
      next = [[return function(task) return not io.open("/proc/" .. task.payload .. "/cwd") end]],
    }
    local runner = s:await_notes("began")[1]
    local both = s:transaction "truncate moonq.tasks"
    local id = both:enqueue("next", runner, { serial_key = "panda" })
    both:query "commit"
    assert.is_true(s:await(id, "done").result)
  end)
end)

describe("a locked table", function()
  it("makes a host replace its backends, and never have more than four", function()
    local s = scene.new()
    local worker = s:start({ feed = scene.EMPTY }, "--lease", "2s", "--poll", "0.1s")
    local lock = s:transaction "lock moonq.tasks, moonq._workers"
    local own = lock:query("select pg_backend_pid() as pid")[1].pid
    local waiting = [[
      select pid from pg_stat_activity where datname = current_database() and pid <> $1
        and wait_event_type = 'Lock']]
    local seen, count, most = {}, 0, 0
    eventually(function()
      local backends = s.q:query(waiting, own)
      for _, backend in ipairs(backends) do
        count, seen[backend.pid] = count + (seen[backend.pid] and 0 or 1), true
      end
      most = math.max(most, #backends)
      return count > 5
    end)
    lock:query "commit"
    assert.is_true(most <= 4)
    s:await(s:enqueue "feed", "done")
    assert.is_true(worker:running())
  end)
end)

describe("two-phase commit", function()
  local server

  setup(function()
    server = cluster.start { settings = { max_prepared_transactions = 2 } }
  end)

  it("works while a host is idle, which other producers can still wake", function()
    local s = scene.new(database.create { cluster = server })
    local worker = s:start({ feed = scene.EMPTY }, "--poll", "60s")
    s:await_idle(1)
    s:transaction("select moonq.enqueue('feed', serial_key => 'k')"):query "prepare transaction 'a'"
    s:await(s:enqueue "feed", "done")
    worker:signal "TERM"
    worker:wait()

    s:start({ feed = scene.EMPTY }, "--poll", "0.2s")
    s.q:query "commit prepared 'a'"
    assert.equal("done 1: 2", s:settle())
  end)

  describe("of an outcome that frees a task", function()
    local s

    -- A new connection with a transaction open, and a task that has another waiting for it.
    local function begin_with_task(how)
      local q = host.connect(s.db)
      q:set_limit { type = how, concurrency = how == "limit" and 1 or nil }
      local options = { serial_key = how == "line" and "k" or nil }
      local first = q:enqueue(how, {}, options)
      options.after = how == "dependency" and { first } or nil
      q:enqueue(how, {}, options)
      local task = q:claim { types = how }
      assert.is_nil(q:claim { types = how })
      q:query "begin"
      return q, task
    end

    before_each(function()
      s = scene.new(database.create { cluster = server })
      host.connect(s.db):query "select moonq._arm(null, null, null)"
    end)

    it("works while a worker is idle", function()
      for how, outcome in pairs { line = "complete", dependency = "complete", limit = "fail" } do
        local q, task = begin_with_task(how)
        task[outcome](task, "noted")
        q:query "prepare transaction 'outcome'"
        s.q:query "commit prepared 'outcome'"
        assert.not_equal(task.id, s.q:claim({ types = how }).id)
      end
    end)

    it("is allowed for, and yet a plain commit wakes the workers", function()
      local q, task = begin_with_task "limit"
      local db = source.borrow(host.connect(s.db))
      local _ <close> = db:listen "moonq_wake"
      task:complete()
      q:query "commit"
      assert.matches("^%-?%d+ 0$", db:notification(20))
      assert.equal("awaited", db:notification(20))
    end)
  end)
end)

describe("an idle_session_timeout", function()
  it("is no trouble to a host or its handlers", function()
    local s = scene.new()
    s.db:psql(("alter database %s set idle_session_timeout = '200ms'"):format(s.db.name))
    local worker = s:start {
      feed = [[return function(task)
      task.db:query "select 1"
      moonq.sleep(0.5)
      task.db:query "select 1"
    end]],
    }
    assert.equal(1, s:await(s:enqueue "feed", "done").attempt)
    assert.not_matches("warn", worker.stderr)
  end)

  for _, request in ipairs { "_claim", "_complete", "_sweep" } do
    it("is no trouble when it strikes with a " .. request .. " on its way", function()
      local s = scene.new()
      s.db:psql(("alter database %s set idle_session_timeout = '200ms'"):format(s.db.name))
      local link = proxy.start(s.db)
      link:hold("moonq%." .. request)
      local id = s:enqueue "feed"
      local worker = s:via(link):start { feed = scene.EMPTY }
      eventually(function()
        return link:held() > 1 -- the second comes only after the server has closed the first
      end)
      link:deliver()
      assert.equal(1, s:await(id, "done").attempt)
      assert.not_matches("warn", worker.stderr)
    end)
  end
end)
