-- No outcome waits for another, or for a chore.
local scene = require "spec.support.scene"

-- The trigger keeps its statement busy until the gate has a row.
local GATED_TRIGGER = [[
  create table public.gate (id integer primary key);
  create function public.dawdle() returns trigger language plpgsql as $$ begin
    while not exists (select from public.gate) loop perform pg_sleep(0.01); end loop;
    return null;
  end $$;
  create constraint trigger dawdle after update on moonq.tasks %s for each row when (%s)
  execute function public.dawdle()]]

local TOGETHER = [[return { cooperative = true, run = function() note "began" hold "end" end }]]

local HOSTS_BACKENDS = [[
  select count(*) from pg_stat_activity
  where datname = current_database() and application_name = 'moonq' and pid <> pg_backend_pid()]]

local s

before_each(function()
  s = scene.new()
end)

-- The long lease gives a request 30 s, so nothing here is ended by the host's own timeout.
local function start()
  return s:start({ feed = TOGETHER }, "--concurrency", 50, "--lease", "1m")
end

local function end_together(count)
  s:await_notes("began", count)
  s:open "end"
end

local function await_dawdling()
  s:await_value(
    true,
    [[
    select count(*) > 0 from pg_stat_activity
    where datname = current_database() and wait_event = 'PgSleep']]
  )
end

local function await_done(count)
  s:await_value(count, "select count(*) from moonq.tasks where status = 'done'", 20)
end

describe("an outcome that a trigger makes slow", function()
  it("holds up neither those of its own write nor later ones, and is written in the end", function()
    s.db:psql(GATED_TRIGGER:format("", "new.status = 'done' and new.payload in ('7', '23')"))
    s:enqueue_series("feed", 40)
    local worker = start()
    end_together(40)
    await_done(38)
    await_dawdling()
    s:await(s:enqueue "feed", "done")
    assert.is_true(s:value(HOSTS_BACKENDS) <= 5)

    s.q:query "insert into public.gate values (1)"
    assert.equal("done 1: 41", s:settle())
    assert.not_matches("warn", worker.stderr)
  end)

  it(
    "is named in the log if it outlasts a request's timeout, and is tried until it fits",
    function()
      s.db:psql(GATED_TRIGGER:format("", "new.status = 'done' and new.payload = '1'"))
      s:enqueue_series("feed", 1)
      s:start({ feed = scene.EMPTY }, "--lease", "6s"):wait_for "unrecorded type=feed[^\n]*in time"
      s:await(s:enqueue "feed", "done")
      s.q:query "insert into public.gate values (1)"
      assert.equal("done 1: 2", s:settle())
    end
  )

  it("holds up no later one if the trigger is deferred", function()
    s.db:psql(
      GATED_TRIGGER:format("initially deferred", "new.status = 'done' and new.payload = '1'")
    )
    s:enqueue_series("feed", 1)
    start()
    end_together(1)
    await_dawdling()
    s:enqueue "feed"
    await_done(1)
  end)
end)

it("outcomes whose rows are locked hold up no others, and each is logged once", function()
  s:enqueue_series("feed", 40)
  local worker = start()
  s:await_notes("began", 40)
  local lock = s:transaction "select from moonq.tasks where payload::int % 4 = 0 for update"
  s:open "end"
  await_done(30)
  worker:wait_for(("unrecorded.-"):rep(10))
  lock:query "commit"
  assert.equal("done 1: 40", s:settle())
  assert.equal(10, select(2, worker.stderr:gsub("unrecorded", "")))
end)

describe("a chore that a trigger makes slow", function()
  it("holds up no outcome, and the connection that went round it is closed afterwards", function()
    s.db:psql(GATED_TRIGGER:format("", "new.type = 'late'"))
    local late = s:enqueue("late", {}, { expires_at = os.time() - 10 })
    s:open "end"
    start()
    await_dawdling()
    s:enqueue "feed"
    await_done(1)
    assert.equal(5, s:value(HOSTS_BACKENDS))

    s.q:query "insert into public.gate values (1)"
    s:await(late, "error")
    s:await_value(4, HOSTS_BACKENDS)
  end)

  it("is done in smaller batches once it has outlasted a request's timeout", function()
    s.db:psql [[
      create function public.dawdle() returns trigger language plpgsql as
        'begin perform pg_sleep(600) from changed having count(*) > 50; return null; end';
      create trigger dawdle after update on moonq.tasks referencing new table as changed
      for each statement execute function public.dawdle();
      insert into moonq.tasks (type, expires_at) select 'late', now() from generate_series(1, 60)]]
    s:start({ feed = scene.EMPTY }, "--lease", "3s")
    assert.equal("error 0: 60", s:settle())
  end)
end)
