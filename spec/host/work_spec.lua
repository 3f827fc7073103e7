local eventually = require "spec.support.eventually"
local scene = require "spec.support.scene"

local ECHO = "return function(task) return task.payload end"

local s
before_each(function()
  s = scene.new()
end)

describe("hosts", function()
  it("drain 20,000 tasks, four at a time, and run each once", function()
    s:enqueue_series("feed", 20000)
    local workers = {}
    for i = 1, 4 do
      local feed = [[return function(task) hold "go" note("ran", task.payload) end]]
      workers[i] = s:spawn({ feed = feed }, "--drain", "--concurrency", 2)
    end
    s:await_value(4, "select count(distinct _worker) from moonq.tasks")
    s:open "go"
    for _, worker in ipairs(workers) do
      assert.equal(0, worker:wait(120), tostring(worker))
    end
    assert.equal("done 1: 20000", s:tally())
    local ran = s:notes "ran"
    table.sort(ran)
    assert.equal(20000, #ran)
    for number, payload in ipairs(ran) do
      assert(number == payload, number .. " did not run once")
    end
  end)

  it("run as many tasks at once as --concurrency says, and no more", function()
    s:enqueue_series("feed", 7)
    s:start({ feed = scene.HELD }, "--concurrency", 5)
    s:await_notes("began", 5)
    assert.equal("pending 0: 2, running 1: 5", s:tally())
    s:open "end"
    assert.equal("done 1: 7", s:settle())
  end)

  it("start an INSERT from psql, and a future task at its time, without a poll", function()
    s:start({ feed = ECHO }, "--poll", "60s")
    s:await_idle(1)
    local id = s.db:psql [[
      insert into moonq.tasks (payload) values ('{"action": "feed", "animal": "panda"}')
      returning id]]
    assert.same({ action = "feed", animal = "panda" }, s:await(id, "done").result)
    s:await(s:enqueue("feed", {}, { delay = 0.4 }), "done")
    assert.is_true(s:value "select bool_and(started_at >= run_at) from moonq.tasks")
  end)

  it("serve only the queues of --queue, and drain what is due in those", function()
    for _, queue in ipairs { "mail", "video", "default" } do
      s:enqueue("feed", queue, { queue = queue })
    end
    s:enqueue("feed", "later", { queue = "mail", delay = "1h" })
    s:drain({ feed = "return function(task) note('ran', task.queue) end" }, "--queue", "mail,video")
    assert.equal("done 1: 2, pending 0: 2", s:tally())
    local ran = s:notes "ran"
    table.sort(ran)
    assert.same({ "mail", "video" }, ran)
  end)

  it("drain what their tasks enqueue, and wait for what runs elsewhere", function()
    local handlers = {
      feed = [[return function(task) note "began" hold "end" task.db:enqueue "wash" end]],
    }
    s:enqueue "feed"
    s:start(handlers)
    s:await_notes "began"
    handlers.wash = scene.EMPTY
    local drainer = s:start(handlers, "--drain")
    s:await_idle(2)
    s:open "end"
    assert.equal(0, drainer:wait())
    assert.equal("done 1: 2", s:tally())
  end)
end)

describe("an attempt", function()
  it("that fails is recorded with its traceback and log, and retried after its backoff", function()
    local id = s:enqueue "feed"
    s:start({
      feed = [[return { max_attempts = 3, backoff = function(n) return n / 5 end,
        run = function(task) task:log("attempt", task.attempt)
        error "the panda is asleep"
      end }]],
    }, "--poll", "60s")
    assert.matches("feed.lua:3: the panda is asleep", s:await(id, "error").error)
    local last = s:failures(id)[3]
    assert.same({ 3, "error", "attempt 3" }, { last.attempt, last.kind, last.log })
    assert.matches("feed.lua:3", last.traceback)
    assert.is_true(s:value [[
      select bool_and(gap >= (attempt - 1) * interval '0.2 s') from (
        select attempt, failed_at - lag(failed_at) over (order by attempt) as gap
        from moonq.failures
      ) gaps]])
  end)

  it("may fail for good, snooze at no cost, or be put off by the default backoff", function()
    local failed, _, raised = s:enqueue "fail", s:enqueue "snooze", s:enqueue "raise"
    s.q:query("update moonq.tasks set attempt = 9 where id = $1", raised)
    s:drain {
      fail = "return function(task) pcall(task.fail, task, 'no such panda') end",
      snooze = "return function(task) task:snooze '1h' end",
      raise = "return function() return nil, 'not now' end",
    }
    assert.equal("error 1: 1, pending 0: 1, pending 10: 1", s:tally())
    assert.equal("no such panda", s.q:get(failed).user_message)
    local sql = "select extract(epoch from run_at - now())::float8 from moonq.tasks where id = $1"
    assert.near(512, s:value(sql, raised), 150)
  end)

  it("hands over 16 MB both ways, and fails for a result that is larger or not JSON", function()
    local size = (16 << 20) - 2
    local echo = s:enqueue("echo", ("x"):rep(size))
    local large, odd = s:enqueue("large", {}, { max_attempts = 1 }), s:enqueue "odd"
    s:drain({
      echo = ECHO,
      large = "return function() return ('x'):rep(16 << 20) end",
      odd = "return { max_attempts = 1, run = function() return { meal = { print } } end }",
    }, "--lease", "60s")
    assert.is_true(s:value("select result = payload from moonq.tasks where id = $1", echo))
    assert.matches("16 MB", s.q:get(large).error)
    assert.matches("result.meal", s.q:get(odd).error)
  end)

  it("fails alone, and for good, on a stored payload that Lua can't take", function()
    s.db:psql [[
      insert into moonq.tasks (type, payload)
      values ('echo', (repeat('[', 500) || repeat(']', 500))::jsonb), ('echo', '1')]]
    s:drain { echo = ECHO }
    assert.equal("done 1: 1, error 1: 1", s:tally())
    assert.matches("payload.*200", s:failures()[1].message)
  end)
end)

describe("a transactional handler", function()
  it("commits its writes with done, or not at all, and shows its progress meanwhile", function()
    s.db:psql "create table meals (attempt int)"
    local id = s:enqueue "feed"
    s:start {
      feed = [[return { transactional = true, backoff = 0, run = function(task)
        task.db:query("insert into meals values ($1)", task.attempt)
        assert(task.attempt > 1)
        task:progress(0.5, "chewing")
        hold "end"
        return "fed"
      end }]],
    }
    s:await_value("0.5 chewing", "select progress || ' ' || user_message from moonq.tasks")
    assert.equal(0, s:value "select count(*) from meals")
    s:open "end"
    assert.equal("fed", s:await(id, "done").result)
    assert.equal("2|t", s.db:psql "select m.attempt, m.xmin = t.xmin from meals m, moonq.tasks t")
  end)

  it("is the only kind that holds a transaction while it runs", function()
    s:enqueue "feed"
    s:start { feed = [[return function(task) task.db:query "select" note "began" hold "end" end]] }
    s:await_notes "began"
    s:await_value(
      0,
      [[
      select count(*) from pg_stat_activity
      where datname = current_database() and xact_start is not null and pid <> pg_backend_pid()]]
    )
  end)
end)

describe("progress in a tight loop", function()
  it("makes at most ten writes a second, and the last one shows", function()
    s.db:psql [[
      create sequence writes;
      alter table moonq.tasks add check (nextval('public.writes') > 0)]]
    local id = s:enqueue "count"
    s:start {
      count = [[return function(task)
        for i = 1, 100000 do task:progress(i / 100000, "item " .. i) end
        hold "end"
      end]],
    }
    eventually(function()
      return assert.equal("item 100000", s.q:get(id).user_message)
    end)
    assert.is_true(
      s:value [[
      select last_value < 5 + 10 * extract(epoch from now() - started_at) from writes, moonq.tasks]]
    )
  end)
end)
