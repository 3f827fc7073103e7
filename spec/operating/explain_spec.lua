local cli = require "spec.support.cli"
local flow = require "spec.support.flow"

local SEED = tonumber(os.getenv("SEED")) or 16
local DRAIN = { drain = true }

describe("explain", function()
  local q, db, moonq
  before_each(function()
    q, db = flow.start()
    moonq = cli.on(db)
  end)

  local function serve(types)
    q:query("select moonq._beat(1, 'h1', true, $1, null, 1, true, 600)", types)
  end

  local function check(id, reason, text, blocker)
    local why = q:explain(id)
    assert.same({ reason, blocker }, { why.reason, why.blocker }, why.message)
    assert.matches(text, why.message, 1, true)
  end

  local function pick(list)
    return list[math.random(#list)]
  end

  local function maybe(value)
    return math.random(4) == 1 and value or nil
  end

  local function stir(ids, running)
    local type, queue, tenant = pick { "a", "b", "c" }, pick { "x", "y" }, pick { "t", "u" }
    for _ = 1, 2 do
      ids[#ids + 1] = q:enqueue(pick { "a", "b", "a", "b", "c" }, {}, {
        queue = pick { "x", "y" },
        priority = maybe(1),
        limit_key = pick { "t", "u", false } or nil,
        serial_key = maybe(pick { "r", "s" }),
        delay = maybe(maybe("1h")),
        after = ids[1] and maybe { pick(ids) },
      })
    end
    local most = pick { 0, 1, 2, 2, false, false } or nil
    pick({
      function()
        q:set_limit { type = type, concurrency = most, per_key = maybe(true) }
      end,
      function()
        q:set_limit { queue = queue, concurrency = most, limit_key = tenant }
      end,
      function()
        q:set_limit { type = type, rate = most and most .. "/h", per_key = true }
      end,
      function()
        q[pick { "pause", "resume", "resume" }](q, queue)
      end,
      function()
        q:reschedule(pick(ids), { queue = queue, run_at = 0 })
      end,
    })()
    for _ = 1, math.min(math.random(0, 3), #running) do
      local task = table.remove(running, math.random(#running))
      if math.random(5) == 1 then
        task:retry("again", "1h")
      else
        task:complete()
      end
    end
  end

  it("calls a task due exactly when the scheduler then starts one", function()
    math.randomseed(SEED)
    serve { "a", "b" }
    local ids, running, seen = {}, {}, {}
    local sql = [[
      select t.id, e.*, (select status from moonq.tasks where id = blocker) as blocker_status
      from moonq.tasks t, moonq.explain(t.id) e where status in ('pending', 'waiting')]]
    for round = 1, 40 do
      stir(ids, running)
      repeat
        local due, context = {}, ("seed %d, round %d"):format(SEED, round)
        for _, why in ipairs(q:query(sql)) do
          due[why.id], seen[why.reason] = why.reason == "due" or nil, true
          if why.reason == "line" or why.reason == "tasks" then
            assert.matches(why.blocker_status, "pending waiting running", 1, true, context)
          end
        end
        local task = flow.claim(q, "a", "b")
        assert.is_true(task and due[task.id] or not task and not next(due), context)
        running[#running + 1] = task
      until not task
    end
    for reason in ("due scheduled retrying unserved paused limit line tasks"):gmatch("%S+") do
      assert.is_true(seen[reason], reason)
    end
  end)

  it("names the limit, the line or the task that holds a task back", function()
    local first = q:enqueue("a", {}, { serial_key = "s", limit_key = "acme" })
    local behind = q:enqueue("a", {}, { serial_key = "s" })
    local after = q:enqueue("a", {}, { after = { first } })
    local held = q:enqueue("a", {}, { limit_key = "acme" })
    check(first, "unserved", 'serves the type "a" in the queue "default"')
    q:set_limit { type = "a", concurrency = 1, per_key = true }
    serve { "a" }
    local task = flow.claim(q, "a")
    check(first, "running", "It is running on ")
    check(held, "limit", 'for the tenant "acme", is at its limit of 1 running', first)
    check(after, "tasks", "1 other task to finish", first)
    task:retry("refused", "1h")
    check(first, "retrying", "Attempt 1 failed")
    check(behind, "line", '"s", behind a task that failed, and will be retried', first)
    q:set_limit { queue = "default", rate = "1/90m" }
    flow.claim(q, "a"):snooze("1h")
    check(held, "sleeping", "put off until")
    q:cancel(first)
    check(after, "cancelled", "a task that it comes after", first)
    check(behind, "limit", 'The queue "default" has used its rate of 1/90m.')
    assert.is_nil(q:explain("00000000-0000-0000-0000-000000000000"))
  end)

  it("says what a workflow waits for, in show and watch too", function()
    local ids = q:enqueue_many { { type = "nap" }, { type = "ask" }, { type = "try" } }
    q:work({
      nap = function(task)
        task:sleep("rest", "1h")
      end,
      ask = function(task)
        task:wait_signal("approved")
      end,
      try = function(task)
        task:step("call", error, { max_attempts = 3, backoff = "1h" })
      end,
    }, DRAIN)
    check(ids[1], "sleeping", 'in the step "rest" until 2')
    check(ids[2], "signal", 'the signal "approved".')
    check(ids[3], "retrying", 'The step "call" failed')
    assert.matches('\nwhy +It waits for the signal "approved"', moonq.ok("show", ids[2]))
    assert.equal("sleeping", moonq.json("show", ids[1]).explanation.reason)
    assert.equal('signal: It waits for the signal "approved".', moonq.ok("explain", ids[2]))
    moonq.spawn("watch", ids[2]):wait_for('waiting +0%% +It waits for the signal "approved"')
  end)

  it("names the failed undo that a retried task waits for", function()
    local id = q:enqueue("order")
    q:work({
      order = function(task)
        task:step("charge", tostring, { undo = "refund" })
        task:fail("no stock")
      end,
      refund = function(task)
        task:fail("the bank is down")
      end,
    }, DRAIN)
    q:retry(id)
    check(id, "tasks", '"refund" of its step "charge", which failed', q:steps(id)[1].undo_id)
  end)

  it("tells of the tenant with the most tasks, of those that wait for their limits", function()
    serve { "a" }
    q:set_limit { type = "a", concurrency = 0, per_key = true }
    q:query [[
      insert into moonq.tasks (type, limit_key, run_at)
      select 'a', 'small ' || generate_series(1, 60), now() - interval '1 hour'
      union all
      select 'a', 'zebra', now() from generate_series(1, 30)]]
    assert.matches('the tenant "zebra"', q:explain_backlog({ queue = "default" })[1].message)
  end)

  it("gives each reason for the backlog of a queue, a tenant or a serial key", function()
    serve { "a" }
    q:set_limit { type = "a", concurrency = 1, per_key = true }
    local holder = q:enqueue("a", {}, { limit_key = "acme", serial_key = "s" })
    local task = flow.claim(q, "a")
    local held = q:enqueue("a", {}, { limit_key = "acme", priority = -1 })
    q:enqueue_many {
      { type = "a", limit_key = "acme", priority = -1 },
      { type = "a", limit_key = "aardvark", priority = -1 },
      { type = "a", limit_key = "zoo", serial_key = "s" },
      { type = "a", limit_key = "zoo", priority = 3, delay = "1h" },
      { type = "b", limit_key = "zoo", queue = "other" },
    }
    local function reasons(backlog)
      local list = {}
      for i, why in ipairs(q:explain_backlog(backlog)) do
        list[i] = why.reason
      end
      return table.concat(list, " ")
    end
    assert.equal("limit due line scheduled", reasons { queue = "default" })
    assert.equal("unserved line scheduled", reasons { limit_key = "zoo" })
    assert.equal("unserved", reasons { limit_key = "zoo", queue = "other" })
    local why = moonq.json("explain", "--limit-key", "acme")
    assert.same(
      { 1, "limit", held, holder },
      { #why, why[1].reason, why[1].task_id, why[1].blocker }
    )
    task:retry("refused", "1h")
    assert.equal("retrying", reasons { serial_key = "s" })
    assert.equal("There is no backlog.", moonq.ok("explain", "--queue", "empty"))
    moonq.fails(2, "give a task's id", "explain")
  end)
end)
