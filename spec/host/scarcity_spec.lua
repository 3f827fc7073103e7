local confined = require "spec.support.confined"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"

local SLEEPS = [[return { max_attempts = 1, cooperative = %s,
  command = { "sleep", "0.05" } }]]

describe("a program that finds no descriptor free", function()
  it("waits until another task's program has ended", function()
    local s = scene.new()
    s:enqueue_series("feed", 40)
    s:drain(
      { feed = SLEEPS:format(true) },
      "--concurrency",
      40,
      { under = confined.descriptors(40) }
    )
    assert.equal("done 1: 40", s:tally())
  end)

  it("is refused if its own handler has used them all up", function()
    local s = scene.new()
    local id = s:enqueue "feed"
    s:drain({
      feed = [[return function()
        moonq.exec { "true" }
        local files = {}
        repeat files[#files + 1] = io.open "/dev/null" or false until not files[#files]
        return select(2, moonq.exec { "true" })
      end]],
    }, { under = confined.descriptors(64) })
    assert.equal('cannot run "true": Too many open files', s.q:get(id).result)
  end)
end)

describe("a task that finds no process free", function()
  if not confined.processes(10) then
    return pending "waits for one, which takes root or a user namespace to show"
  end

  for _, is_cooperative in ipairs { false, true } do
    it(("waits for one, with cooperative = %s"):format(is_cooperative), function()
      local s = scene.new()
      s:enqueue_series("feed", 20)
      s:drain(
        { feed = SLEEPS:format(is_cooperative) },
        "--concurrency",
        20,
        { under = confined.processes(20) }
      )
      assert.equal("done 1: 20", s:tally())
      assert.equal("", s:kinds())
    end)
  end

  local CALLS = { program = "moonq.exec { 'true' }", connection = "task.db:query 'select'" }
  for need, call in pairs(CALLS) do
    it(("gets one for a %s, even if runners have them all"):format(need), function()
      local s = scene.new()
      local feed = ("return function(task) hold 'full' assert(%s) end"):format(call)
      local worker = s:start(
        { feed = feed },
        "--concurrency",
        12,
        { under = confined.processes(14) }
      )
      s:enqueue_series("feed", 10)
      worker:wait_for("runner: .-runner: .-runner: ")
      s:open "full"
      assert.equal("done 1: 10", s:settle())
      assert.matches("no_process", worker.stderr)
    end)
  end

  it("gets a runner in place of the idle ones of other cooperative types", function()
    local s, handlers = scene.new(), {}
    for number = 1, 4 do
      handlers["feed" .. number] = "return { cooperative = true, run = function() end }"
    end
    s:start(handlers, { under = confined.processes(9) })
    for name in pairs(handlers) do
      s:enqueue(name)
      s:settle(20) -- an idle runner would end by itself after 30 s
    end
    assert.equal("done 1: 4", s:tally())
  end)

  -- Runners take two each, so one of these limits would leave none over.
  for _, limit in ipairs { 10, 11 } do
    it(("leaves the supervisor one of %d to reconnect with"):format(limit), function()
      local s = scene.new()
      local link = proxy.start(s.db)
      local worker = s:via(link):start({ feed = scene.HELD }, { under = confined.processes(limit) })
      s:enqueue_series("feed", 10)
      worker:wait_for("runner: .-runner: .-runner: .-runner: ")
      link:drop()
      worker:wait_for "database_ok connection=lease"
      s:open "end"
      assert.equal("done 1: 10", s:settle())
    end)
  end

  it("waits for longer than its timeout", function()
    local s, under = scene.new(), confined.processes(100)
    local id = s:enqueue "feed"
    local worker = s:start({
      feed = [[return { max_attempts = 1, timeout = 2, run = function()
        note "began"
        os.execute "prlimit --pid $PPID --nproc=1:"
        assert(moonq.exec { "true" })
      end }]],
    }, { under = under })
    worker:wait_for "no_process"
    s:await_value(true, "select now() > started_at + interval '2.5 s' from moonq.tasks")
    local lift = { "prlimit", "--pid", s:notes("began")[1], "--nproc=100:" }
    process.output(table.move(lift, 1, #lift, #under + 1, under))
    s:await(id, "done")
  end)
end)
