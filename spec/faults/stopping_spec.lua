local cli = require "spec.support.cli"
local process = require "spec.support.process"
local scene = require "spec.support.scene"

local s
before_each(function()
  s = scene.new()
end)

describe("cancel", function()
  it("stops a running task, rolls it back, and frees its slot", function()
    s.db:psql "create table meals ()"
    local id = s:enqueue "feed"
    s:start({
      feed = [[return { transactional = true, run = function(task)
        task.db:query "insert into meals default values"
        note "began"
        while true do end
      end }]],
      other = scene.EMPTY,
    }, "--concurrency", 1)
    local runner = s:await_notes("began")[1]
    s.q:cancel(id)
    s:await(s:enqueue "other", "done")
    assert.is_false(process.alive(runner))
    assert.equal("cancelled", s.q:get(id).status)
    assert.equal("", s:kinds())
    assert.equal(0, s:value "select count(*) from meals")
  end)

  it("keeps a prefetched task from starting", function()
    s:enqueue_series("feed", 1050)
    s:drain({
      feed = [=[return function(task)
        note "ran"
        if task.payload % 100 == 0 and not cancelled then
          cancelled = task.db:query([[
            select moonq.cancel(id) from moonq.tasks
            where payload::int = $1 and status = 'running']], task.payload + 1)[1]
          while #task.db:query "select from moonq._stopping" > 0 do moonq.sleep(0.001) end
        end
      end]=],
    }, "--concurrency", 1)
    assert.matches("^cancelled %d: %d, done 1: " .. #s:notes "ran" .. "$", s:tally())
  end)
end)

describe("a shutdown", function()
  it("claims no more, and lets running tasks finish", function()
    local id, worker = s:enqueue "feed", s:start { feed = scene.HELD }
    local runner = s:await_notes("began")[1]
    process.kill(runner, "TERM") -- as systemd does to the whole unit
    worker:signal "TERM"
    worker:wait_for "stopping"
    s:enqueue "feed"
    s:open "end"
    assert.equal(0, worker:wait())
    assert.equal(1, s.q:get(id).result)
    assert.equal("done 1: 1, pending 0: 1", s:tally())
    assert.equal(0, s:value "select count(*) from moonq._workers")
  end)

  local function releases(worker, signals)
    s:enqueue("feed", {}, { max_attempts = 1 })
    local runner = s:await_notes("began")[1]
    for _, signal in ipairs(signals) do
      worker:signal(signal)
      worker:wait_for "stopping"
    end
    assert.equal(0, worker:wait())
    assert.is_false(process.alive(runner))
    assert.equal("pending 0: 1", s:tally())
    assert.equal("", s:kinds())
  end

  it("releases what outlasts the grace period, at no cost", function()
    releases(s:start({ feed = scene.HELD }, "--grace", "0.2s"), { "TERM" })
  end)

  it("releases at once on a second signal", function()
    releases(s:start({ feed = scene.HELD }, "--grace", "1h"), { "INT", "INT" })
  end)

  it("is clean at any moment of a backlog, and runs no task twice", function()
    s:enqueue_series("feed", 20000)
    local feed = [[return function()
      note "ran"
      count = (count or 0) + 1
      if count == %d then require("luv").kill(require("luv").os_getppid(), "sigterm") end
    end]]
    for round = 1, 8 do
      local worker = s:spawn({ feed = feed:format(round * 150) }, "--concurrency", 1)
      assert.equal(0, worker:wait(), tostring(worker))
      assert.matches(("^done 1: %d, pending 0: %%d+$"):format(#s:notes "ran"), s:tally())
    end
  end)

  it("gives back a claim that lands after the signal", function()
    s.db:psql [[
      create function dawdle() returns trigger language plpgsql
      as 'begin perform pg_advisory_xact_lock(7); return new; end';
      create trigger dawdle before update on moonq.tasks for each row execute function dawdle()]]
    local lock = s:transaction "select pg_advisory_xact_lock(7)"
    s:enqueue "feed"
    local worker = s:start { feed = scene.HELD }
    s:await_value(
      1,
      [[
      select count(*) from pg_stat_activity
      where datname = current_database() and wait_event = 'advisory']]
    )
    worker:signal "TERM"
    worker:wait_for "stopping"
    lock:query "commit"
    assert.equal(0, worker:wait(), tostring(worker))
    assert.equal("pending 0: 1", s:tally())
  end)

  it("reports no trouble when giving up the lease refuses a claim on its way", function()
    local SESSIONS = [[
      select count(*) from pg_stat_activity
      where datname = current_database() and query like ]]
    local worker = s:start({ feed = scene.EMPTY }, "--poll", "0.05s")
    local producer = s:transaction "lock table moonq._reviews; select moonq.enqueue('feed')"
    s:await_value(1, SESSIONS .. "'call moonq._claim%' and wait_event = 'relation'")
    local lease = s:transaction "select from moonq._workers for key share"
    worker:signal "TERM"
    s:await_value(1, SESSIONS .. "'%moonq._leave(%' and wait_event = 'transactionid'")

    worker:signal "STOP" -- so that it gets both replies at once
    lease:query "commit"
    s:await_value(0, "select count(*) from moonq._workers")
    producer:query "commit"
    s:await_value(0, SESSIONS .. "'call moonq._claim%' and state = 'active'")
    worker:signal "CONT"
    assert.equal(0, worker:wait(), tostring(worker))
    assert.not_matches("database_trouble", worker.stderr)
    assert.equal("pending 0: 1", s:tally())
  end)
end)

describe("a type that the host has no handler for", function()
  it("is untouched, and shown as unserved", function()
    s:enqueue "new_type"
    s:start { feed = scene.EMPTY }
    s:await(s:enqueue "feed", "done")
    assert.equal("done 1: 1, pending 0: 1", s:tally())
    assert.matches("new_type[^\n]*nobody serves it", cli.on(s.db).ok "status")
  end)
end)

describe("a stderr that nobody reads", function()
  it("holds up neither the tasks nor the shutdown", function()
    local fifo = s.directory .. "/fifo"
    local source = [[return function(task) for _ = 1, 20 do task:log(("x"):rep(8000)) end end]]
    local directory = require("spec.support.host").directory { chatty = source }
    process.output { "mkfifo", fifo }
    s:enqueue_series("chatty", 100)
    local script = 'exec "$0" work "$1" --drain --database "$2" 2<>"$3"'
    local worker = process.run { "sh", "-c", script, process.MOONQ, directory, s.db.url, fifo }
    assert.equal(0, worker.code)
    assert.equal("done 1: 100", s:tally())
  end)
end)
