local scene = require "spec.support.scene"

local s
before_each(function()
  s = scene.new()
end)

describe("with a backlog of quick tasks", function()
  -- The backlog lasts until the spec ends: each task goes to the back of the queue again.
  local QUICK = [[return function(task)
    if task.payload == "last" then return end
    if task.payload == "slow" then note "slow" hold "end" return end
    note("ran", task.payload)
    task:snooze(0)
  end]]

  it("a task that commits late, behind the cursor, still runs", function()
    local late = s:transaction "select moonq.enqueue('quick', '\"last\"')"
    s:enqueue_series("quick", 3000)
    s:start({ quick = QUICK }, "--concurrency", 2)
    s:await_notes("ran", 3000)
    late:query "commit"
    s:await_value(1, "select count(*) from moonq.tasks where status = 'done'")
  end)

  it("no task waits behind a slow one while a slot is free", function()
    s:enqueue_series("quick", 500)
    s:enqueue("quick", "slow")
    s:enqueue_series("quick", 500)
    s:start({ quick = QUICK:gsub("task:snooze%(0%)", "") }, "--concurrency", 2)
    s:await_value(1000, "select count(*) from moonq.tasks where status = 'done'")
    assert.equal("done 1: 1000, running 1: 1", s:tally())
  end)

  it("tasks that were prefetched behind a slow one go to another host", function()
    s:enqueue_series("quick", 500)
    s:enqueue("quick", "slow")
    s:enqueue_series("quick", 500)
    local handlers = { quick = QUICK:gsub("task:snooze%(0%)", "") }
    s:start(handlers, "--concurrency", 1)
    s:await_notes "slow"
    s:start(handlers, "--concurrency", 1)
    s:await_value(1000, "select count(*) from moonq.tasks where status = 'done'")
    assert.equal("done 1: 1000, running 1: 1", s:tally())
  end)

  it("an urgent task overtakes them, though its type is not known to be quick", function()
    s:enqueue_series("quick", 10000)
    s:start({
      quick = [[return function(task)
        note("ran", task.payload)
        if task.payload == 100 then task.db:enqueue("urgent", {}, { priority = 1 }) end
        moonq.sleep(0.001)
      end]],
      urgent = [[return function() note("ran", "urgent") note "urgent" end]],
    }, "--concurrency", 1, "--poll", "60s")
    s:await_notes "urgent"
    local before = table.concat(s:notes "ran", " "):match "(%d+) urgent"
    assert.is_true(tonumber(before) < 5000, "it came after task " .. before)
  end)

  it("a killed host costs no unstarted task its last attempt", function()
    s:enqueue_series("quick", 200)
    s:enqueue("quick", "kill")
    s:enqueue_series("quick", 5)
    s.db:psql [[
      insert into moonq.tasks (type, max_attempts) select 'quick', 1 from generate_series(1, 50)]]
    local handlers = {
      quick = [[return function(task)
        if task.payload == "kill" and task.attempt == 1 then
          require("luv").kill(require("luv").os_getppid(), "sigkill")
          hold "never"
        end
      end]],
    }
    assert.equal(137, s:spawn(handlers, "--concurrency", 1, "--lease", "2s"):wait())
    s:drain(handlers)
    assert.matches("^done 1: %d+, done 2: %d+$", s:tally())
  end)
end)
