local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local uv = require "luv"

-- Notes the size of each batch, runs `each` for each task, and then inserts their payloads.
local function handler(settings, each)
  return ([[return { %s, run = function(batch)
    note("ran", #batch)
    local numbers = {}
    for i, task in ipairs(batch) do numbers[i] = task.payload end
    batch.db:query("insert into writes select unnest($1::int[])", numbers)
    for _, task in ipairs(batch) do %s end
  end }]]):format(settings, each or "")
end

describe("a host's batches", function()
  local s

  before_each(function()
    s = scene.new()
    s.q:query("create table writes (n integer)")
  end)

  -- Whether the tasks that are done, and only they, have each written once.
  local function assert_exactly_once()
    local written = "select array(select n from writes order by 1)"
    local done =
      "select array(select payload::int from moonq.tasks where status = 'done' order by 1)"
    assert.same(s:value(done), s:value(written))
  end

  it("are filled from a backlog whatever the concurrency, and take one slot each", function()
    s:enqueue_series("bulk", 600)
    local each = [[if task == batch[1] then hold "end" end]]
    s:start({ bulk = handler("batch = { size = 200, wait = '1h' }", each) }, "--concurrency", "2")
    assert.same({ 200, 200 }, s:await_notes("ran", 2))
    assert.equal("pending 0: 200, running 1: 400", s:tally())
    s:open "end"
    assert.equal("done 1: 600", s:settle())
  end)

  it(
    "wait until they are full, or their first task has waited, and hold no slot meanwhile",
    function()
      local handlers = {
        bulk = handler "batch = { size = 3, wait = '1h' }",
        soon = handler "batch = { size = 3, wait = '300ms' }",
      }
      local worker = s:start(handlers, "--concurrency", "1")
      s:await(s:enqueue("bulk", 1), "running")
      local soon = s:await(s:enqueue("soon", 0), "done")
      local waited = "select finished_at - run_at >= '300ms' from moonq.tasks where id = $1"
      assert.is_true(s:value(waited, soon.id))
      local cancelled = s:await(s:enqueue("bulk", 2), "running").id
      s.q:cancel(cancelled)
      worker:wait_for("discarded type=bulk id=" .. cancelled:gsub("%-", "%%-"))
      s:enqueue("bulk", 3)
      s:await(s:enqueue("bulk", 4), "done")
      assert.same({ 1, 3 }, s:notes "ran")

      local last = s:await(s:enqueue("bulk", 5), "running").id
      worker:signal "TERM"
      assert.equal(0, worker:wait())
      assert.equal(0, s:await(last, "pending").attempt)
    end
  )

  it("are split after an error, a crash, a timeout or a memory failure, and write once", function()
    local settings = [[
      batch = { size = 40 }, transactional = true, max_attempts = 1,
      timeout = 0.4, memory = "16MB"]]
    local each = [[
      if task.payload == 3 then error "poison" end
      if task.payload == 12 then os.exit(1) end
      if task.payload == 13 then task:fail "No." end
      if task.payload == 25 then local _ = ("x"):rep(64 << 20) end
      while task.payload == 38 do moonq.sleep(1) end]]
    s:enqueue_series("bulk", 40)
    s:drain({ bulk = handler(settings, each) }, "--concurrency", "2")
    assert.equal("done 1: 35, error 1: 5", s:tally())
    local failures = s:value [[
      select string_agg(payload::text || ' ' || kind, ', ' order by payload)
      from moonq.failures join moonq.tasks t on t.id = task_id]]
    assert.equal("3 error, 12 crash, 13 error, 25 memory, 38 timeout", failures)
    assert_exactly_once()
  end)

  it("keep the outcomes that were given before a crash", function()
    s:enqueue_series("bulk", 4)
    local each =
      [[if task.payload == 4 then os.exit(1) end note("sent", task.payload) task:complete(7)]]
    s:drain { bulk = handler("batch = {}, max_attempts = 1", each) }
    assert.same({ 1, 2, 3 }, s:notes "sent")
    assert.equal(3, s:value "select count(*) from moonq.tasks where result = '7'")
  end)

  it("write once through a cancel and a killed host", function()
    s:enqueue_series("bulk", 5)
    local each = [[
      task:progress(0.5)
      if task == batch[#batch] then hold(task.attempt .. " of " .. #batch) end]]
    local handlers = { bulk = handler("batch = {}, transactional = true", each) }
    local worker = s:start(handlers, "--lease", "1s")
    s:await_value(5, "select count(*) from moonq.tasks where progress = 0.5")
    s.q:cancel(s:value "select id from moonq.tasks where payload = '2'")
    s:open "1 of 5"
    assert.same({ 5, 4 }, s:await_notes("ran", 2))
    worker:signal "KILL"
    s:open "1 of 1"
    s:open "1 of 2"
    s:start(handlers)
    assert.equal("cancelled 1: 1, done 1: 4", s:settle())
    assert.same({ 5, 4, 2, 2 }, s:notes "ran")
    assert.equal("lost lost lost lost", s:kinds())
    assert_exactly_once()
  end)

  it("don't run again when a crash follows the commit", function()
    s.q:query [[
      create function note_commit() returns trigger language plpgsql as
        'begin perform pg_advisory_xact_lock(1); return null; end';
      create constraint trigger note_commit after insert on writes initially deferred
        for each row execute function note_commit()]]
    local lock = s:transaction "select pg_advisory_xact_lock(1)"
    s:enqueue_series("bulk", 4)
    local worker = s:start { bulk = handler("batch = {}, transactional = true", [[note "began"]]) }
    s:await_value(1, "select count(*) from pg_locks where objid = 1 and not granted")
    local runner = s:notes("began")[1]
    uv.kill(runner, "sigstop")
    lock:query "commit"
    assert.equal("done 1: 4", s:settle())
    uv.kill(runner, "sigkill")
    worker:wait_for "split type=bulk tasks=4 kind=crash"
    worker:wait_for(("released.*"):rep(4))
    assert.same({ 4 }, s:notes "ran")
    assert_exactly_once()
  end)

  it("are full when a limit or a last attempt keeps tasks from being prefetched", function()
    s:enqueue_series("bulk", 90)
    local settings = "batch = { size = 30 }, max_attempts = 1, limits = { { concurrency = 500 } }"
    s:drain({ bulk = handler(settings) }, "--concurrency", "1")
    assert.same({ 30, 30, 30 }, s:notes "ran")
  end)

  it("run again on the new code when they fail after a reload", function()
    s:enqueue_series("bulk", 4)
    local worker = s:start { bulk = handler("batch = {}", [[hold "end" error "old"]]) }
    s:await_notes "ran"
    scratch.write(worker.directory .. "/bulk.lua", s:source(handler "batch = {}"))
    worker:signal "HUP"
    worker:wait_for "reloaded"
    s:open "end"
    assert.equal("done 1: 4", s:settle())
    assert.same({ 4, 4 }, s:notes "ran")
  end)

  it("are stopped once all of their tasks are cancelled", function()
    s:enqueue_series("bulk", 2)
    s:start { bulk = handler("batch = {}", [[note "began" hold "never"]]) }
    local runner = s:await_notes("began")[1]
    s.q:query "select moonq.cancel(id) from moonq.tasks"
    s:await_death(runner)
    assert.same({ 2 }, s:notes "ran")
  end)
end)
