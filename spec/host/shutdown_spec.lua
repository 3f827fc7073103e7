local confined = require "spec.support.confined"
local eventually = require "spec.support.eventually"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"

describe("SIGTERM to every process", function()
  local BEGIN = "echo $$ >>' .. NOTES .. 'began"
  local HANDLERS = {
    dies = "command = { 'sh', '-c', '" .. BEGIN .. "; exec sleep 60' }",
    catches = "command = { 'sh', '-c', 'trap \"exit 255\" TERM; sleep 60 & "
      .. BEGIN
      .. "; wait' }",
    shares = "cooperative = true, command = { 'sh', '-c', '" .. BEGIN .. "; exec sleep 60' }",
    shell = "run = function() assert(os.execute('" .. BEGIN .. "; exec sleep 60')) end",
    step = [[run = function(task)
      assert(task:step("charge", function()
        assert(moonq.exec({ 'sh', '-c', ']] .. BEGIN .. [[; exec sleep 60' }).status == 0)
      end, { undo = "refund", max_attempts = 1 }))
    end]],
  }

  it("gives back the tasks whose programs it ends, and undoes no step", function()
    local s, handlers = scene.new(), {}
    for name, fields in pairs(HANDLERS) do
      handlers[name] = "return { max_attempts = 1, " .. fields .. " }"
      s:enqueue(name)
    end
    local worker = s:start(handlers)
    s:await_notes("began", 5)
    for _, pid in ipairs(process.tree(worker.pid)) do
      process.kill(pid, "TERM")
    end
    assert.equal(0, worker:wait())
    assert.equal("pending 0: 5", s:tally())
    assert.equal("", s:kinds())
  end)

  it("does so too if the program is signalled only after the supervisor", function()
    local s = scene.new()
    s:enqueue "dies"
    local worker = s:start { dies = "return { " .. HANDLERS.dies .. " }" }
    local program = s:await_notes("began")[1]
    worker:signal "TERM"
    worker:wait_for "stopping"
    process.kill(program, "TERM")
    assert.equal(0, worker:wait())
    assert.equal("pending 0: 1", s:tally())
  end)

  it("is not blamed for a program that fails by itself during a shutdown", function()
    local s = scene.new()
    local id = s:enqueue "feed"
    local worker = s:start {
      feed = [[return function()
        note "began"
        hold "end"
        assert(moonq.exec({ "false" }).status == 0)
      end]],
    }
    s:await_notes "began"
    worker:signal "TERM"
    worker:wait_for "stopping"
    s:open "end"
    assert.equal(0, worker:wait())
    assert.equal("error", s:kinds(id))
  end)
end)

describe("a host that is making its first connection", function()
  local s, link

  local function start_held(under)
    s = scene.new()
    link = proxy.start(s.db)
    link:hold "moonq"
    local worker = s:via(link):spawn({ feed = scene.EMPTY }, { under = under })
    eventually(function()
      return link:held() > 0
    end)
    return worker
  end

  it("exits with 0 on SIGTERM", function()
    local worker = start_held()
    worker:signal "TERM"
    assert.equal(0, worker:wait())
  end)

  it("goes on after SIGHUP", function()
    local worker = start_held()
    worker:signal "HUP"
    link:deliver()
    s:await(s:enqueue "feed", "done")
  end)

  if not confined.as_pid_1() then
    return pending "obeys SIGTERM as PID 1, which needs the right to unshare"
  end
  it("obeys SIGTERM as PID 1", function()
    local outer = start_held(confined.as_pid_1())
    process.kill(outer:children()[1], "TERM")
    assert.equal(0, outer:wait())
  end)
end)
