-- Who is told of a new task. These hosts poll once an hour, so only a notification starts one.
local cleanup = require "spec.support.cleanup"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local hurry = require "spec.support.hurry"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local source = require "moonq.internal.queue.source"

local s
before_each(function()
  s = scene.new()
end)

describe("no wake-up is missed", function()
  local function start_hosts(count)
    local workers = {}
    for i = 1, count do
      workers[i] = s:start(
        { ["type" .. i] = scene.EMPTY, ["held" .. i] = scene.HELD },
        "--poll",
        "1h",
        "--concurrency",
        1
      )
      s:await_idle(i)
    end
    return workers
  end

  it("by six idle hosts that serve different types", function()
    start_hosts(6)
    for round = 1, 120 do
      s:await(s:enqueue("type" .. round * 5 % 6 + 1), "done")
    end
  end)

  it("by an idle host, when those that had asked for wake-ups get busy or die", function()
    local workers = start_hosts(5)
    for i = 1, 4 do
      s:enqueue("held" .. i)
    end
    s:await_notes("began", 4)
    s:await(s:enqueue "type5", "done")
    s:open "end"
    s:settle()
    for i = 2, 5 do
      workers[i]:signal "KILL"
    end
    s:await(s:enqueue "type1", "done")
  end)

  it("when a producer has set its constraints immediate", function()
    start_hosts(1)
    s.db:psql "begin; set constraints all immediate; select moonq.enqueue('type1'); commit"
    assert.equal("done 1: 1", s:settle())
  end)

  it("when the session that adds the task is the first idle worker's own", function()
    local leader = source.borrow(host.connect(s.db))
    leader:query "select moonq._arm('{other}', null, null)"
    s:start({ feed = scene.EMPTY }, "--poll", "1h")
    s:await_leaders(2)
    for _ = 1, 3 do
      s:await(leader:query("select moonq.enqueue('feed') as id")[1].id, "done")
    end
  end)

  it("at the end of a flood of single commits", function()
    start_hosts(2)
    s.db:psql(("select moonq.enqueue('type1');\n"):rep(1000) .. "select moonq.enqueue('type2')")
    assert.equal("done 1: 1001", s:settle())
  end)
end)

describe("among hosts that serve the same tasks", function()
  local BUSY_HOSTS = "select count(distinct _worker) from moonq.tasks where status = 'running'"

  local function start_hosts(count, concurrency)
    local workers = {}
    for i = 1, count do
      workers[i] = s:start({ feed = scene.HELD }, "--poll", "1h", "--concurrency", concurrency)
      s:await_idle(i)
    end
    return workers
  end

  local function start_one_by_one(count)
    for nth = 1, count do
      s:enqueue "feed"
      s:await_notes("began", nth)
    end
  end

  it("a burst that is too much for one reaches them all", function()
    start_hosts(4, 2)
    s:enqueue_series("feed", 8)
    s:await_notes("began", 8)
  end)

  it("single tasks go on to the next when one is full", function()
    start_hosts(4, 1)
    start_one_by_one(4)
  end)

  it("slow tasks don't all go to one, though it has room", function()
    start_hosts(2, 50)
    local db = source.borrow(host.connect(s.db))
    local _ <close> = db:listen "moonq_wake"
    -- A host with few tasks may win the lead back, but ever more rarely.
    for count = 1, 25 do
      s:enqueue "feed"
      s:await_notes("began", count)
      if s:value(BUSY_HOSTS) == 2 then
        break
      end
      repeat
      until assert(db:notification(20)):find "^vacancy"
      s:await_idle(2)
    end
    assert.equal(2, s:value(BUSY_HOSTS))
  end)

  it("an idle one keeps the lead, on the same connection", function()
    hurry.checks()
    hurry.constant(s.db, "_leader_timeout", "6s")
    start_hosts(1, 1)
    local KEPT = [[
      select count(*) from pg_stat_activity a join pg_locks using (pid)
      where datname = current_database() and objid::int < 0 and locktype = 'advisory'
        and query_start > backend_start + '7 s']]
    s:await_value(1, KEPT)
  end)

  it("a leader's session ends after 12 s without a statement", function()
    local leader = source.borrow(host.connect(s.db))
    leader:query "select moonq._arm('{feed}', null, null)"
    assert.equal("12s", flow.value(leader, "show idle_session_timeout"))
  end)

  it("another takes over from one that is frozen, which works again once it thaws", function()
    hurry.checks()
    hurry.constant(s.db, "_leader_timeout", "4s")
    local frozen = start_hosts(2, 1)[1]
    frozen:signal "STOP"
    cleanup.defer(function()
      frozen:signal "CONT"
    end)
    s:enqueue "feed"
    s:await_value(1, BUSY_HOSTS)
    frozen:signal "CONT"
    s:await(s:enqueue "feed", "running")
  end)

  it("another takes over from one that can't reconnect for its claims", function()
    local role = s.db:create_role()
    s.db:psql(("alter role %s superuser"):format(role))
    s:via({ url = s.db:url_with { user = role } }):start({ feed = scene.HELD }, "--poll", "1h")
    s:await_idle(1)
    s:start({ feed = scene.HELD }, "--poll", "1h")
    s:await_idle(2)
    s.db:psql(
      ([[
      alter role %s nologin;
      select pg_terminate_backend(pid) from pg_stat_activity
      where usename = '%s' and query !~ '_arm' and query ~ '_claim|^notify']]):format(
        role,
        role
      )
    )
    s:await(s:enqueue "feed", "running")
  end)

  describe("a request for the lead that fails halfway leaves no lock", function()
    before_each(function()
      s.db:psql [[
        create sequence public.calls;
        create or replace function moonq._flag(type text) returns integer language plpgsql as $$
        begin
          assert nextval('public.calls') > 1;
          return 1024;
        end $$]]
    end)

    it("in a host", function()
      start_hosts(2, 1)
      start_one_by_one(2)
    end)

    it("in a worker that uses the module", function()
      local q = host.connect(s.db)
      assert.is_false(pcall(q.claim, q, { types = "feed", wait = 20 }))
      s:await_leaders(0)
    end)
  end)

  for _, signal in ipairs { "TERM", "KILL" } do
    it("another takes over from one that gets a " .. signal, function()
      local first = start_hosts(2, 1)[1]
      first:signal(signal)
      first:wait()
      s:await(s:enqueue "feed", "running")
    end)
  end
end)

it("waiting for a task leaves the application's idle_session_timeout as it was", function()
  local q = host.connect(s.db)
  q:query "set idle_session_timeout = '3h'"
  q:claim { types = "feed", wait = 0.05 }
  assert.equal("3h", q:query("show idle_session_timeout")[1].idle_session_timeout)
end)

it("a host that has reloaded is told of its new types", function()
  local directory = host.directory { feed = scene.EMPTY }
  local worker = host.start(s.db, directory, "--poll", "1h")
  s:await_idle(1)
  scratch.write(directory .. "/wash.lua", scene.EMPTY)
  worker:signal "HUP"
  for _ = 1, 3 do
    s:await(s:enqueue "wash", "done")
  end
end)

describe("a commit notifies", function()
  -- Notifications keep their order, so whatever `sql` sends comes before the last one.
  local function notifies(sql)
    local db = source.borrow(host.connect(s.db))
    local _ <close> = db:listen "moonq_wake"
    s.q:query(sql)
    s.q:query "notify moonq_wake, 'last'"
    return assert(db:notification(20)) ~= "last"
  end

  before_each(function()
    flow.read_committed(s.q, s.db)
    s:start({ feed = scene.EMPTY }, "--poll", "1h")
    s:await_idle(1)
  end)

  it("for a type that an idle host serves", function()
    assert.is_true(notifies "select moonq.enqueue('unserved'), moonq.enqueue('feed')")
  end)

  it("not for a type that nobody serves, however its task comes to be pending", function()
    assert.is_false(notifies "insert into moonq.tasks (type) values ('unserved'), ('other')")
    assert.is_false(notifies "select moonq.enqueue('unserved', serial_key => 'k', delay => '1h')")
    assert.is_false(notifies "select moonq.enqueue('unserved', limit_key => 'acme')")
  end)

  it("not for a task that has to wait for another", function()
    assert.is_false(notifies "select moonq.enqueue('feed', after => array[moonq.enqueue('other')])")
  end)

  it("for a served type behind hundreds of other lanes", function()
    s.q:query [[
      insert into moonq.tasks (type) select 'other' || n from generate_series(1, 300) n;
      insert into moonq.tasks (type) values ('feed')]]
    s:await_value("done", "select status from moonq.tasks where type = 'feed'")
  end)
end)

it("serializable producers don't fail each other while a host is idle", function()
  s:start({ feed = scene.EMPTY }, "--poll", "1h")
  s:await_idle(1)
  local ENQUEUE = [[
    set transaction isolation level serializable;
    select moonq.enqueue('feed');
    set constraints all immediate]]
  for _, producer in ipairs { s:transaction(ENQUEUE), s:transaction(ENQUEUE) } do
    producer:query "commit"
  end
  assert.equal("done 1: 2", s:settle())
end)
