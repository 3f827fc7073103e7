local process = require "spec.support.process"
local programs = require "spec.support.programs"
local scene = require "spec.support.scene"

-- Keeps that many megabytes, until it is killed.
local function hog(megabytes)
  return ("dd if=/dev/zero bs=%dM count=1 | sleep 60"):format(megabytes)
end

-- The payload is a script.
local function handler(settings)
  return ([[return { max_attempts = 1, %s, run = function(task)
    return assert(moonq.exec { "sh", "-c", task.payload }).status
  end }]]):format(settings)
end

for _, mode in ipairs { "cooperative = false", "cooperative = true" } do
  describe("with " .. mode .. ", a program and its descendants are gone", function()
    local s, worker, family
    setup(function()
      s = scene.new()
      worker = s:start {
        hasty = handler(mode .. ", timeout = 1"),
        small = handler(mode .. ", memory = '32MB'"),
      }
    end)
    before_each(function()
      family = programs.family()
    end)

    it("after a timeout", function()
      local id = s:enqueue("hasty", family.script .. "sleep 60")
      s:await(id, "error")
      assert.equal("timeout", s:kinds(id))
      family:await_death()
    end)

    it("after a cancel", function()
      local id = s:enqueue("small", family.script .. "sleep 60")
      family:await_start()
      s.q:cancel(id)
      family:await_death()
    end)

    it("after two daemons of its own have together passed the memory limit", function()
      local daemon = ("(setsid sh -c '%s' &); "):format(hog(20))
      local id = s:enqueue("small", family.script .. daemon:rep(2) .. "sleep 60")
      assert.equal("went over its memory limit of 32 MB", s:await(id, "error").error)
      assert.equal("memory", s:kinds(id))
      assert.matches("small.lua:2", s:failures(id)[1].traceback)
      assert.same({}, family:survivors())
    end)

    -- The kernel does this to a runner that it kills for memory, since the two share that.
    it("after the runner and the reaper are killed at once", function()
      -- A cooperative task runs again after a crash, and must not start a second family then.
      local only_once = ("[ ! -e %s ] || exit; "):format(family.path)
      s:enqueue("small", only_once .. family.script .. "sleep 60")
      local reaper = process.parent(family:await_start()[1])
      process.kill_together { process.parent(reaper), reaper }
      family:await_death()
    end)

    it("after the host is killed", function()
      s:enqueue("small", family.script .. "sleep 60")
      family:await_start()
      worker:signal "KILL"
      family:await_death()
    end)
  end)
end

describe("a task's memory", function()
  it("counts its Lua and its programs together, but not those of os.execute", function()
    local s = scene.new()
    s:start {
      feed = [[return { memory = "32MB", max_attempts = 1, run = function(task)
        local ballast = ("x"):rep(task.payload.lua << 20)
        local _ = task.payload.shell and os.execute(task.payload.shell)
        moonq.exec { "sh", "-c", task.payload.program }
        return #ballast
      end }]],
    }
    local briefly = hog(22):gsub("60", "0.4")
    local together = s:enqueue("feed", { lua = 14, program = hog(22) })
    s:await(
      s:enqueue("feed", { lua = 0, program = briefly, shell = briefly .. " >/dev/null &" }),
      "done"
    )
    s:await(together, "error")
    assert.equal("memory", s:kinds(together))
  end)

  it("costs cooperative tasks nothing when only their programs together are too large", function()
    local s = scene.new()
    s:start { feed = handler "cooperative = true, memory = '32MB'" }
    local script = "dd if=/dev/zero bs=20M count=1 | until [ -e %s/end.open ]; do sleep 0.05; done"
    s:enqueue("feed", script:format(s.directory))
    s:enqueue("feed", script:format(s.directory))
    s:await_value("crash", "select kind from moonq.failures")
    s:open "end"
    assert.equal("done 1: 2", s:settle())
  end)
end)

describe("a command in a host", function()
  it("has its stderr in the log as text, and with its failure", function()
    local s = scene.new()
    local worker = s:start {
      feed = [[return { max_attempts = 1,
        command = { "sh", "-c", "printf 'a\\033[2Jb\\n' >&2; kill $$" } }]],
    }
    local id = s:enqueue "feed"
    s:await(id, "error")
    assert.equal("crash", s:kinds(id))
    assert.matches("^a\27%[2Jb", s:failures(id)[1].log)
    worker:wait_for "a[^\n\27]+2Jb"
    assert.not_matches("\27", worker.stdout .. worker.stderr)
  end)
end)

describe("the dashboard's token", function()
  it("reaches neither a command nor the programs of io.popen", function()
    local s = scene.new()
    local ids = { s:enqueue "command", s:enqueue "shell" }
    s:drain({
      command = [[return { command = { "sh", "-c", 'echo \\"${MOONQ_WEB_TOKEN-unset}\\"' } }]],
      shell = [[return function() return io.popen("echo ${MOONQ_WEB_TOKEN-unset}"):read() end]],
    }, { env = { MOONQ_WEB_TOKEN = "made-up" } })
    assert.same({ "unset", "unset" }, { s.q:get(ids[1]).result, s.q:get(ids[2]).result })
  end)
end)
