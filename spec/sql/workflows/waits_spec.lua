-- Waiting for the first of several things, and awaiting with a timeout.
local cli = require "spec.support.cli"
local flow = require "spec.support.flow"
local moonq = require "moonq"
local sandbox = require "spec.support.sandbox"
local scene = require "spec.support.scene"
local testing = require "moonq.testing"

local q

-- It ends with the value of the signal "end", or fails if that is false.
local function child(task)
  return task:wait_signal("end") or task:fail("declined")
end

local function start(run)
  local id = q:enqueue("flow", {}, { max_attempts = 1 })
  testing.drain { flow = run, child = child }
  return id
end

-- Ends a child while no worker serves the workflow.
local function finish(id, value)
  q:signal(id, "end", value)
  testing.drain { child = child }
end

local function resume(id, run)
  testing.drain { flow = run, child = child }
  local task = q:get(id)
  return task.result or task.error or task.status
end

local function explained(id)
  local why = q:explain(id)
  return { why.reason, (why.message:gsub("%d+%-%d+%-%d+T[%d:]+Z", "TIME")), why.blocker }
end

local function refusal(run)
  return q:get(start(run)).error
end

describe("in a workflow,", function()
  local a, b, bystander

  -- Healing would make up for a review that is missing, so another session holds its lock.
  setup(function()
    local url
    q, url = sandbox.database { child = child }
    bystander = assert(moonq.connect(url))
    bystander:query("select pg_advisory_lock(moonq._lock_space(), 8)")
  end)

  teardown(function()
    bystander:close()
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
    a, b = q:enqueue("child"), q:enqueue("child")
  end)

  describe("wait_any", function()
    -- The sleep makes it replay the answer.
    local function any(task)
      local wanted = { signals = { "reply", "stop" }, tasks = { a, b }, timeout = "1h" }
      local which, value, why = task:wait_any("next", wanted)
      task:sleep("replay", "1m")
      return { which = which, value = value, why = why }
    end

    local function answer(id)
      resume(id, any)
      testing.advance("1m")
      return resume(id, any)
    end

    it("gives the oldest signal, and leaves the others and the tasks alone", function()
      local id = start(any)
      assert.equal("waiting", resume(id, any))
      q:signal(id, "other")
      assert.equal(0, testing.drain())
      q:signal(id, "stop", false)
      q:signal(id, "reply", "hello")
      assert.same({ which = "stop", value = false }, answer(id))
      assert.equal(2, flow.count(q, "moonq._signals"))
      assert.equal("waiting waiting", flow.statuses(q, { a, b }))
    end)

    it("gives the task that ended first, although a worker saw everything at once", function()
      local id = start(any)
      finish(b, "paid")
      q:signal(id, "reply")
      finish(a, "late")
      testing.advance("2h")
      assert.same({ which = b, value = "paid" }, answer(id))
    end)

    it("gives a signal that was sent before a task ended", function()
      local id = start(any)
      q:signal(id, "reply", moonq.null)
      finish(a, "paid")
      assert.same({ which = "reply", value = moonq.null }, answer(id))
    end)

    it("gives the timeout if everything came after it", function()
      local id = start(any)
      testing.advance("61m")
      q:signal(id, "reply")
      finish(a, "paid")
      assert.same({ value = "timeout" }, answer(id))
      assert.is_true(q:steps(id)[1].timed_out)
    end)

    it("is woken by its timeout", function()
      local id = start(any)
      testing.advance("59m")
      assert.equal(0, testing.drain())
      testing.advance("1m")
      assert.same({ value = "timeout" }, answer(id))
    end)

    it("gives what await would of a task that has failed, or is gone", function()
      local id = start(any)
      finish(a, false)
      assert.same({ which = a, why = "task " .. a .. " failed: declined" }, answer(id))
      a = q:enqueue("child")
      id = start(any)
      q:delete(b)
      assert.same({ which = b, why = "task " .. b .. " does not exist" }, answer(id))
    end)

    it("keeps its answer after the task is gone", function()
      local id = start(any)
      finish(a, "paid")
      resume(id, any)
      q:query("delete from moonq.tasks where id = $1", a)
      assert.same({ which = a, value = "paid" }, answer(id))
    end)

    it("asks again about a failure that the task went no further than", function()
      local function run(task)
        local _, value, why = task:wait_any("next", { tasks = { a } })
        return value or task:fail(why)
      end
      local id = start(run)
      finish(a, false)
      assert.matches("declined", resume(id, run))
      q:query("delete from moonq._steps where task_id = $1", a)
      assert(q:retry(a) and q:retry(id))
      resume(id, run)
      assert.equal("waiting", q:get(id).status)
      finish(a, "paid")
      assert.equal("paid", resume(id, run))
    end)

    it("does not make a later await wait for the tasks that lost", function()
      local function run(task)
        task:wait_any("next", { signals = "reply", tasks = { a, b } })
        return task:await(b)
      end
      local id = start(run)
      q:signal(id, "reply")
      assert.equal("waiting", resume(id, run))
      finish(b, "paid")
      assert.equal("paid", resume(id, run))
    end)

    it("shows what it waits for, and then what came", function()
      local id = start(any)
      local message = 'It waits for the signal "reply" or "stop", or for the first of 2 other tasks'
        .. " to finish until TIME."
      assert.same({ "signal", message, a }, explained(id))
      local step = q:steps(id)[1]
      assert.same(
        { "wait_any", { "reply", "stop" }, { a, b } },
        { step.kind, step.signals, step.awaited }
      )
      finish(b, "paid")
      resume(id, any)
      step = q:steps(id)[1]
      assert.same({ { b }, "paid", false }, { step.awaited, step.value, step.timed_out })
    end)

    it("refuses bad input at the call, with its file and line", function()
      for expected, wanted in pairs {
        ["there is nothing to wait for"] = { signals = {}, timeout = 1 },
        ['unknown option "signal"'] = { signal = "go" },
        ["tasks must be a list"] = { tasks = { "7" } },
        ["timeout must be seconds"] = { signals = "go", timeout = "soon" },
        ["options must be a table"] = "go",
        ['"' .. a .. '" is among both'] = { signals = a, tasks = a },
      } do
        local message = refusal(function(task)
          task:wait_any("next", wanted)
        end)
        assert.matches("waits_spec.lua:%d+: wait_any: " .. expected:gsub("%-", "%%-"), message)
      end
      local message = refusal(function(task)
        task:wait_any("next", { tasks = task.id })
      end)
      assert.matches("waits_spec.lua:%d+: wait_any: a task cannot await itself", message)
    end)
  end)

  describe("an await with a timeout", function()
    local function all(task)
      local results, why = task:await_all({ a, b }, "1h")
      return { results or why, (task:await(b)), (task:await(a)) }
    end

    it("gives the results as soon as they have all come", function()
      local id = start(all)
      finish(a, 1)
      assert.equal("waiting", q:get(id).status)
      finish(b, 2)
      assert.same({ { 1, 2 }, 2, 1 }, resume(id, all))
      assert.equal(0, flow.count(q, "moonq._reviews where kind = 'timeout'"))
    end)

    it("gives the results that came in time, however late a worker looks", function()
      local id = start(all)
      finish(a, 1)
      finish(b, 2)
      testing.advance("1d")
      assert.same({ { 1, 2 }, 2, 1 }, resume(id, all))
    end)

    it("times out if one came too late, although no worker looked in between", function()
      local id = start(all)
      finish(a, 1)
      testing.advance("61m")
      finish(b, 2)
      assert.same({ "timeout", 2, 1 }, resume(id, all))
    end)

    it("is woken by its timeout, keeps that answer, and lets the tasks run on", function()
      local function run(task)
        local _, why = task:await(a, "1h")
        return { why, task:await(b), (task:await(a, 0)) }
      end
      local id = start(run)
      local message = "It waits for 1 other task to finish. It waits no longer than until TIME."
      assert.same({ "tasks", message, a }, explained(id))
      testing.advance("1h")
      assert.equal(1, testing.drain())
      finish(a, 1)
      finish(b, 2)
      assert.same({ "timeout", 2, 1 }, resume(id, run))
    end)

    it("does not make a later await wait for the task that it gave up on", function()
      local function run(task)
        task:await(a, "1h")
        return task:await(b)
      end
      local id = start(run)
      testing.advance("1h")
      testing.drain()
      finish(b, 2)
      assert.equal(2, resume(id, run))
    end)

    it("keeps its deadline when it is woken early", function()
      local id = start(all)
      testing.advance("59m")
      assert(q:cancel(id) and q:retry(id))
      testing.drain()
      testing.advance("1m")
      testing.drain()
      assert.is_true(q:steps(id)[1].timed_out)
    end)

    it("refuses a bad one at the call, with its file and line", function()
      local message = refusal(function(task)
        task:await(a, { timeout = 1 })
      end)
      assert.matches("waits_spec.lua:%d+: await: the timeout must be seconds", message)
    end)
  end)

  it("every call refuses an argument that it would ignore", function()
    -- stylua: ignore
    local counts = {
      await = 2, await_all = 2, fail = 1, heartbeat = 0, patched = 1, progress = 2, restart = 1,
      sleep = 2, spawn = 4, spawn_many = 2, step = 3, transaction = 3, wait_any = 2,
      wait_signal = 2,
    }
    local messages = {}
    start(function(task)
      for name, count in pairs(counts) do
        local arguments = { [count + 1] = "surplus" }
        messages[name] = select(2, pcall(task[name], task, table.unpack(arguments, 1, count + 1)))
      end
    end)
    for name, count in pairs(counts) do
      local expected = "waits_spec.lua:%%d+: %s: argument %d is one too many"
      assert.matches(expected:format(name, count + 1), tostring(messages[name]))
    end
  end)
end)

it("the end of a wait locks its dependencies in the order that outcomes do", function()
  local s = scene.new()
  flow.read_committed(s.q, s.db)
  local id = s:enqueue("flow")
  s.q:query(
    "select moonq._depend_on($1, array_agg(gen_random_uuid())) from generate_series(1, 200)",
    id
  )
  local lock = s:transaction("select from moonq._dependencies order by needs_id limit 1 for update")
  local ending = flow.blocked(s.q, s.db, ("select moonq._end_wait('%s', null)"):format(id))
  assert.equal(199, #s.q:query("select from moonq._dependencies for update skip locked"))
  lock:query("commit")
  assert.equal(0, ending:wait())
  assert.equal(200, flow.count(s.q, "moonq._dependencies where state = 'met'"))
end)

it("`moonq show` says what a wait_any waits for, what came, or that it timed out", function()
  local s = scene.new()
  local other, id = s:enqueue("other"), s:enqueue("flow")
  s.q:signal(id, "reply", "hello")
  local function run(task)
    for i, timeout in ipairs { "1h", 0, "1h" } do
      task:wait_any("turn " .. i, { signals = "reply", tasks = other, timeout = timeout })
    end
  end
  s.q:work({ flow = run }, { drain = true })
  local shown = cli.on(s.db).ok("show", id)
  assert.matches('\nturn 1 +wait_any +finished [^\n]* reply: "hello"\n', shown)
  assert.matches("\nturn 2 +wait_any +timed out ", shown)
  assert.matches("\nturn 3 +wait_any +waiting, ends [^\n]* reply or " .. other:sub(1, 8), shown)
end)
