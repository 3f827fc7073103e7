local cli = require "spec.support.cli"
local scene = require "spec.support.scene"

local ECHO = "return { max_attempts = 1, run = function(task) return task.payload end }"

local s
before_each(function()
  s = scene.new()
end)

describe("an outcome", function()
  it("that the database refuses becomes a failure, and spares the rest of its batch", function()
    s.db:psql "alter table moonq.tasks add constraint no_sevens check (result <> '7')"
    s:enqueue_series("echo", 300)
    s:drain { echo = ECHO }
    assert.equal("done 1: 299, error 1: 1", s:tally())
    assert.matches("could not be recorded.*no_sevens", s:failures()[1].message)
  end)

  it("that was refused is recorded while more are being refused", function()
    s.db:psql "alter table moonq.tasks add constraint no_results check (result is null)"
    local id = s:enqueue "chain"
    s:start {
      chain = [[return { max_attempts = 1, run = function(task)
        moonq.sleep(0.02)
        return task.db:enqueue "chain"
      end }]],
    }
    assert.matches("no_results", s:await(id, "error").error)
  end)

  it("that meets a locked row waits for it alone", function()
    local id = s:enqueue "feed"
    local worker = s:start { feed = scene.HELD }
    s:await_notes "began"
    local lock = s:transaction("select from moonq.tasks where id = $1 for update", id)
    s:open "end"
    worker:wait_for "unrecorded"
    s:enqueue_series("feed", 50)
    s:await_value(50, "select count(*) from moonq.tasks where status = 'done'")
    lock:query "commit"
    assert.equal("done 1: 51", s:settle())
    assert.equal(51, #s:notes "began")
  end)

  it("that is only progress, and meets a locked row, holds up no other task's", function()
    local ids = { s:enqueue "feed", s:enqueue "feed" }
    s:start {
      feed = [[return function(task)
        for n = 1, math.huge do
          task:progress(0.5, n)
          require("moonq").sleep(0.01)
        end
      end]],
    }
    local function await_more(id)
      local reported = ("(select user_message::int from moonq.tasks where id = '%s')"):format(id)
      local before = s:value("select " .. reported) or 0
      s:await_value(true, ("select %s > %d"):format(reported, before + 50))
    end
    await_more(ids[1])
    local lock = s:transaction("select from moonq.tasks where id = $1 for update", ids[1])
    await_more(ids[2])
    lock:query "commit"
    await_more(ids[1])
  end)

  it("that a broken trigger keeps out is kept, and the host stops claiming meanwhile", function()
    s.db:psql [[
      create function audit() returns trigger language plpgsql
      as 'begin insert into public.audit default values; return new; end';
      create trigger audit before update on moonq.tasks
      for each row when (new.status = 'done') execute function audit()]]
    s:enqueue_series("feed", 20000)
    local worker = s:start { feed = scene.EMPTY }
    s:await_value(
      true,
      [[
      select count(*) > 4000 and max(started_at) < now() - interval '1 s'
      from moonq.tasks where status = 'running']]
    )
    assert.is_true(s:value "select count(*) > 5000 from moonq.tasks where status = 'pending'")
    worker:wait_for "unrecorded[^\n]*public.audit"
    s.db:psql "create table audit ()"
    assert.equal("done 1: 20000", s:settle(60))
  end)
end)

describe("large results", function()
  it("don't pile up in the host while the database is slow to take them", function()
    s.db:psql [[
      create function dawdle() returns trigger language plpgsql
      as 'begin perform pg_sleep(600); return new; end';
      create trigger dawdle before update on moonq.tasks
      for each row when (new.status = 'done') execute function dawdle()]]
    s:enqueue_series("large", 200)
    s:start({ large = "return function() moonq.sleep(0.02) return ('x'):rep(1e6) end" })
    s:await_value(true, "select max(started_at) < now() - interval '1 s' from moonq.tasks")
    assert.is_true(s:value "select count(*) < 60 from moonq.tasks where status = 'running'")
  end)
end)

describe("a claim that the database refuses", function()
  it("is reported once, and tried again until it works", function()
    s.db:psql [[
      create sequence tries;
      create function broken() returns trigger language plpgsql as $$ begin
        if nextval('public.tries') <= 5 then raise undefined_column; end if;
        return null;
      end $$;
      create trigger broken after update on moonq.tasks for each row execute function broken()]]
    s:enqueue "feed"
    local worker = s:drain { feed = scene.EMPTY }
    assert.equal("done 1: 1", s:tally())
    assert.equal(1, select(2, worker.stderr:gsub("database_trouble", "")))
  end)

  it("for one task's sake is reported as that task's, and tried again too", function()
    s.db:psql "alter table moonq.tasks add constraint never check (status <> 'running')"
    local id = s:enqueue "feed"
    s:start({ feed = scene.EMPTY }):wait_for("refuses to claim " .. id:gsub("%-", "%%-"))
    s.db:psql "alter table moonq.tasks drop constraint never"
    assert.equal(1, s:await(id, "done").attempt)
  end)
end)

describe("the schema", function()
  local NEWER = "insert into moonq._migrations select max(version) + 1, $1 from moonq._migrations"

  it("may be newer than the host", function()
    s.q:query(NEWER, false)
    s.q:query "alter table moonq.tasks add column novelty int"
    s:enqueue "feed"
    s:drain { feed = scene.EMPTY }
    assert.equal("done 1: 1", s:tally())
  end)

  it("stops the host after its running tasks, if it changes in a breaking way", function()
    s:enqueue "feed"
    local worker = s:start { feed = scene.HELD }
    s:await_notes "began"
    s.q:query(NEWER, true)
    worker:wait_for "upgrade moonq"
    s:open "end"
    assert.equal(1, worker:wait())
    assert.equal("done 1: 1", s:tally())
    local another = s:spawn { feed = scene.EMPTY }
    assert.equal(1, another:wait())
    assert.matches("upgrade", another.stderr)
  end)

  it("can be migrated, and its functions replaced, under load", function()
    local VERSION = "select xmin::text from pg_proc where oid = 'moonq._claim'::regproc"
    local worker = s:start { feed = "return function(task) note 'ran' task:snooze(0) end" }
    s:enqueue_series("feed", 100)
    s:await_notes("ran", 200)
    cli.on(s.db).ok "migrate"
    local before = s:value(VERSION)
    s.q:query "comment on table moonq._migrations is 'the fingerprint of other functions'"
    cli.on(s.db).ok "migrate"
    assert.not_equal(before, s:value(VERSION))
    s:await_notes("ran", #s:notes "ran" + 200)
    worker:signal "TERM"
    assert.equal(0, worker:wait())
    assert.equal("pending 0: 100", s:tally())
  end)

  it("keeps names as data: long queues that differ in the last byte, and a 9 kB payload", function()
    local served, other = ("q'"):rep(35) .. "a", ("q'"):rep(35) .. "b"
    s:start({ echo = ECHO }, "--queue", served, "--poll", "60s")
    s:await_idle(1)
    s:enqueue("echo", {}, { queue = other })
    local id = s:enqueue("echo", ("x"):rep(9000), { queue = served })
    assert.equal(9000, #s:await(id, "done").result)
    assert.equal("done 1: 1, pending 0: 1", s:tally())
  end)
end)

describe("a flood", function()
  local READ = [[
    select sum(seq_tup_read + idx_tup_fetch)::bigint
    from pg_stat_user_tables where relname = 'tasks']]

  it("after statistics were taken on an empty table is claimed without scanning it", function()
    s.db:psql "alter table moonq.tasks set (autovacuum_enabled = off); analyze moonq.tasks"
    local worker = s:start({ feed = scene.HELD }, "--concurrency", 3, "--poll", "0.01s")
    s:await_idle(1)
    s:enqueue_series("feed", 100000)
    s:await_notes("began", 3)
    worker:signal "TERM"
    worker:wait_for "stopping"
    s:open "end"
    assert.equal(0, worker:wait())
    s:await_value(1, "select count(*) from pg_stat_activity where datname = current_database()")
    assert.is_true(s:value(READ) < 20000, s:value(READ) .. " rows were read")
    assert.equal("done 1: 3, pending 0: 99997", s:tally())
  end)

  it("of expired and outdated tasks is cleared in batches, while the lease is kept", function()
    s.db:psql [[
      insert into moonq.tasks (type, expires_at)
      select 'late', now() from generate_series(1, 10000);
      insert into moonq.tasks (type, status, finished_at)
      select 'old', 'done', now() - interval '1 year' from generate_series(1, 20000)]]
    s:enqueue "feed"
    s:start({ feed = scene.HELD }, "--lease", "3s")
    local LEFT = [[
      select count(*) from moonq.tasks where type = 'old' or type = 'late' and status <> 'error']]
    local left = s:value(LEFT)
    while left > 0 do
      s:await_value(true, ("select (%s) < %d"):format(LEFT, left))
      left = s:value(LEFT)
    end
    s:open "end"
    assert.equal("done 1: 1, error 0: 10000", s:settle())
    assert.is_true(s:value "select count(distinct finished_at) > 10 from moonq.tasks")
  end)
end)
