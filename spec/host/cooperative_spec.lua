local eventually = require "spec.support.eventually"
local http_server = require "spec.support.http_server"
local process = require "spec.support.process"
local scene = require "spec.support.scene"

local s
before_each(function()
  s = scene.new()
end)

local function cooperative(body, settings)
  local source = "return { cooperative = true, %s run = function(task)\n%s\nreturn pid() end }"
  return { feed = source:format(settings or "", body) }
end

local function runners()
  return s:value "select count(distinct result) from moonq.tasks"
end

describe("cooperative tasks share one runner", function()
  it("while they wait in moonq.sleep", function()
    s:enqueue_series("feed", 300)
    s:start(cooperative [[note "began" hold "end"]], "--concurrency", 300)
    s:await_notes("began", 300)
    s:open "end"
    assert.same({ "done 1: 300", 1 }, { s:settle(), runners() })
  end)

  it("while they wait in moonq.http", function()
    local server = http_server.start "return function() return { hold = true } end"
    s:enqueue_series("feed", 30)
    local request = ([[assert(require("moonq.http").request { url = %q })]]):format(server.url)
    s:start(cooperative(request), "--concurrency", 30)
    server:wait_for_requests(30)
    server:release()
    assert.same({ "done 1: 30", 1 }, { s:settle(), runners() })
  end)

  it("and eight connections, while they wait in task.db", function()
    local lock = s:transaction "select pg_advisory_xact_lock(7)"
    s:enqueue_series("feed", 40)
    s:start(
      cooperative [[
      note "began"
      local sql = "select pg_backend_pid() as pid, pg_advisory_xact_lock_shared(7)::text"
      note("backends", task.db:query(sql)[1].pid)]],
      "--concurrency",
      40
    )
    s:await_notes("began", 40)
    s:await_value(
      8,
      [[
      select count(*) from pg_stat_activity
      where datname = current_database() and wait_event = 'advisory']]
    )
    lock:query "commit"
    assert.same({ "done 1: 40", 1 }, { s:settle(), runners() })
    assert.equal(
      8,
      s:value("select count(distinct p) from unnest($1::int[]) p", s:notes "backends")
    )
  end)
end)

describe("a cooperative task", function()
  local STUCK = {
    ["waits"] = "moonq.sleep(600)",
    ["waits for the database"] = "task.db:query 'select pg_sleep(600)'",
    ["spins"] = "while true do pcall(function() while true do end end) end",
  }

  -- Its neighbours wait until it is stopped, which closes its variable.
  local function stuck_among_neighbours(code, settings)
    local body = [[if task.payload == "stuck" then
        local _ <close> = setmetatable({}, { __close = function() open "end" end })
        note "stuck" hold "go" %s
      end
      note "began" hold "end"]]
    local id = s:enqueue("feed", "stuck", { max_attempts = 1 })
    s:start(cooperative(body:format(code), settings))
    return id, s:await_notes("stuck")[1]
  end

  local function neighbours_are_spared(runner, tally)
    assert.equal(tally, s:settle())
    assert.same({ runner, runner, runner }, s:notes "began")
    assert.equal(runner, s:value "select distinct result from moonq.tasks where status = 'done'")
  end

  for how, code in pairs(STUCK) do
    it(("that %s is cancelled without harm to its neighbours"):format(how), function()
      local id, runner = stuck_among_neighbours("note 'going' " .. code)
      s:enqueue_series("feed", 3)
      s:await_notes("began", 3)
      s:open "go"
      s:await_notes "going"
      s.q:cancel(id)
      neighbours_are_spared(runner, "cancelled 1: 1, done 1: 3")
    end)

    it(("that %s times out without harm to its neighbours"):format(how), function()
      local id, runner = stuck_among_neighbours(code, "timeout = 1.5,")
      s:await_value(true, "select now() > started_at + interval '0.9 s' from moonq.tasks")
      s:enqueue_series("feed", 3)
      s:open "go"
      neighbours_are_spared(runner, "done 1: 3, error 1: 1")
      assert.equal("timeout", s:kinds())
      assert.matches("feed.lua:4", s:failures(id)[1].traceback)
    end)
  end

  local FATAL = {
    ["exits"] = { "os.exit(1)", "crash" },
    ["eats memory"] = { "local t = {} while true do t[#t + 1] = ('x'):rep(1e5) end", "memory" },
    ["hangs in C"] = { "require('socket').sleep(600)", "timeout", "timeout = 1," },
  }
  for how, case in pairs(FATAL) do
    it(("that %s is the only one to run out of attempts"):format(how), function()
      s:enqueue_series("feed", 3)
      local id = s:enqueue("feed", "guilty")
      s:start(
        cooperative(
          ([[if task.payload == "guilty" then
          hold "go" open "end" %s
        end
        note "began"
        if task.payload == 3 then open "go" end
        hold "end"]]):format(case[1]),
          'max_attempts = 1, memory = "32MB",' .. (case[3] or "")
        )
      )
      assert.equal("done 1: 3, error 1: 1", s:settle())
      assert.matches(case[2] .. "$", s:kinds(id))
      assert.equal(6, #s:notes "began")
    end)
  end
end)

it("a shared runner doesn't spin while its task sleeps, whatever collector that chose", function()
  s:enqueue "feed"
  s:start(cooperative [[
    collectgarbage "generational"
    KEPT = {}
    for _ = 1, 12 do
      for _ = 1, 1000 do KEPT[#KEPT + 1] = {} end
      local steps, real = 0, collectgarbage
      collectgarbage = function(...) steps = steps + 1 return real(...) end
      moonq.sleep(0.03)
      collectgarbage = real
      note("steps", steps)
    end]])
  assert.is_true(math.max(table.unpack(s:await_notes("steps", 12))) < 200)
end)

describe("quick cooperative tasks, which are claimed ahead,", function()
  local function start(body)
    return s:start(cooperative(body), "--concurrency", 8)
  end

  it("fill every slot and no more", function()
    s:enqueue_series("feed", 600)
    start [[
      RUNNING = (RUNNING or 0) + 1
      note("running", RUNNING)
      moonq.sleep(task.payload % 7 / 500)
      RUNNING = RUNNING - 1]]
    assert.equal("done 1: 600", s:settle())
    assert.equal(8, math.max(table.unpack(s:notes "running")))
  end)

  it("take over from one another without the supervisor", function()
    s:enqueue_series("feed", 5000)
    start [[
      BEGAN = (BEGAN or 0) + 1
      moonq.sleep(0.03)
      if task.payload % 50 == 0 then
        local uv = require "luv"
        uv.kill(uv.os_getppid(), "sigstop")
        moonq.sleep(0.005)
        local before = BEGAN
        moonq.sleep(0.06)
        uv.kill(uv.os_getppid(), "sigcont")
        if BEGAN > before then note "unaided" end
      end]]
    s:await_notes "unaided"
  end)

  local STUCK_AFTER_100 = [[
    if task.payload > 100 and task.payload <= 108 then note "stuck" hold "end" end
    moonq.sleep(0.005)]]

  it("are given back at no cost from behind slow ones", function()
    s:enqueue_series("feed", 200)
    start(STUCK_AFTER_100)
    s:await_notes("stuck", 8)
    eventually(function()
      return assert.equal("done 1: 100, pending 0: 92, running 1: 8", s:tally())
    end)
    s:open "end"
    assert.equal("done 1: 200", s:settle())
  end)

  it("are not blamed when their runner dies before they start", function()
    s:enqueue_series("feed", 200)
    start [[
      if task.payload == 100 and task.attempt == 1 then os.exit(1) end
      moonq.sleep(0.005)]]
    assert.equal("done 1: 199, done 2: 1", s:settle())
    assert.is_true(#s:failures() <= 8 + 1, #s:failures() .. " failures")
  end)
end)

describe("the tasks of a shared runner that died", function()
  it("don't all get a process at once, and hold up no other task meanwhile", function()
    s:enqueue_series("feed", 60)
    local handlers = cooperative [[note "began" hold "end"]]
    handlers.other = scene.EMPTY
    local worker = s:start(handlers, "--concurrency", 100)
    process.kill(s:await_notes("began", 60)[1], "KILL")
    s:await_notes("began", 60 + 32)
    s:await(s:enqueue "other", "done")
    s:await_value(true, "select now() > max(started_at) + interval '0.5 s' from moonq.tasks")
    assert.is_true(#worker:children() <= 40, #worker:children() .. " runners")
    s:open "end"
    assert.equal("done 1: 61", s:settle())
  end)

  it("wait for a process in the queue, and not in the host, if it is their last attempt", function()
    s:enqueue_series("feed", 33)
    s.q:query "update moonq.tasks set _suspect = 'crash', max_attempts = 1"
    s:start(cooperative [[note "began" hold "end"]], "--concurrency", 100)
    s:await_notes("began", 32)
    local last_claim = s:value "select max(_token) from moonq.tasks"
    s:await_value(true, ("select max(_token) > %d from moonq.tasks"):format(last_claim))
    s:open "end"
    assert.equal("done 1: 33", s:settle())
  end)
end)
