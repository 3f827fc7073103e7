local loop = require "moonq.internal.async.loop"
local module = require "spec.support.module"
local moonq = require "moonq"
local process = require "spec.support.process"
local programs = require "spec.support.programs"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local function sh(script, settings)
  return moonq.exec(table.move({ "sh", "-c", script }, 1, 3, 1, settings or {}))
end

local function refusal(program)
  local run, message = moonq.exec(program)
  assert.is_nil(run)
  return message
end

describe("moonq.exec", function()
  it("gives the exit status or the signal, and both streams", function()
    local exited = sh "echo out; echo err >/dev/stderr; exit 3"
    assert.same({ status = 3, stdout = "out\n", stderr = "err\n" }, exited)
    assert.same({ signal = 15, stdout = "", stderr = "" }, sh "kill 0")
    assert.equal(13, sh("kill -PIPE $$").signal)
  end)

  it("passes each argument as it is, through no shell", function()
    local run = moonq.exec { "printf", "%s|", "a b", "$HOME; `id` *", "", "é\n", 12 }
    assert.equal("a b|$HOME; `id` *||é\n|12|", run.stdout)
  end)

  it("feeds any bytes to stdin, whether or not the program reads them", function()
    local bytes = ("\0\xff\n"):rep(1 << 20)
    assert.is_true(bytes == moonq.exec({ "cat", stdin = bytes }).stdout)
    assert.equal(0, moonq.exec({ "true", stdin = bytes }).status)
    assert.equal("", moonq.exec({ "cat" }).stdout)
  end)

  it(
    "withholds the database's variables and the dashboard's token, unless `env` gives them",
    function()
      local script = [[
      local env = { PGUSER = "given", DROPPED = false, N = 1 }
      io.write(require("moonq").exec({ "env", env = env }).stdout)]]
      local secret = "open sesame"
      local env = { DATABASE_URL = secret, PGPASSWORD = secret, DROPPED = secret, KEPT = "yes" }
      env.MOONQ_WEB_TOKEN = secret
      local seen = "\n" .. process.output { process.LUA, "-e", script, env = env } .. "\n"
      assert.not_matches(secret, seen)
      for _, variable in ipairs { "PGUSER=given", "KEPT=yes", "N=1" } do
        assert.matches("\n" .. variable .. "\n", seen)
      end
    end
  )

  it("gives the program no descriptor but its three, and keeps none itself", function()
    local _ <close> = io.tmpfile()
    assert.equal("0\n1\n2\n", sh("ls /proc/$$/fd").stdout)
    local before = #require("moonq.core").list_directory("/proc/self/fd")
    sh "true"
    sh("sleep 60", { timeout = 0.01 })
    assert.equal(before, #require("moonq.core").list_directory("/proc/self/fd"))
  end)

  it("finds the program from `dir`, and by the PATH in `env`", function()
    local dir = scratch { ["bin/where"] = "#!/bin/sh\npwd" }
    uv.fs_chmod(dir .. "/bin/where", 493)
    assert.equal(dir .. "\n", moonq.exec({ "bin/where", dir = dir }).stdout)
    assert.equal(0, moonq.exec({ "where", env = { PATH = dir .. "/bin" } }).status)
  end)

  it("says why a program can't start", function()
    local dir = scratch { dos = "#!/bin/sh\r\n", lost = "#!/no/ruby\n", bare = "ls\n", text = "" }
    for _, name in ipairs { "dos", "lost", "bare" } do
      uv.fs_chmod(dir .. "/" .. name, 493)
    end
    for expected, program in pairs {
      ['cannot run "no-such": it is not on the PATH'] = { "no-such" },
      ["each argument as a string of its own"] = { "ls -l" },
      ["/none does not exist"] = { "./none", dir = dir },
      ["/text is not an executable file"] = { "./text", dir = dir },
      ["there is no directory"] = { "ls", dir = dir .. "/text" },
      ["save it with Unix line endings"] = { "./dos", dir = dir },
      ["does not exist: /no/ruby"] = { "./lost", dir = dir },
      ["has no #! line"] = { "./bare", dir = dir },
      ["Argument list too long"] = { "true", ("x"):rep(3 << 20) },
    } do
      assert.matches(expected, refusal(program), 1, true)
    end
  end)

  it("raises for arguments that no program could be given", function()
    for expected, program in pairs {
      ["as no shell splits it"] = "ls -l",
      ["the program must be"] = {},
      ["argument 1 must be a number, or a string without NUL, not nil"] = { "ls", [3] = "b" },
      ["argument 1 must be a number, or a string without NUL, not this"] = { "ls", "a\0b" },
      ["env must be a table like"] = { "ls", env = { "A=1" } },
      ['did you mean "timeout"'] = { "ls", timout = 1 },
    } do
      module.raises("invalid", expected, moonq.exec, program)
    end
  end)

  it("stops a program that writes more than max_output", function()
    assert.equal("1234", moonq.exec({ "printf", "1234", max_output = 4 }).stdout)
    assert.matches("%(4 bytes%) to stdout", refusal { "printf", "12345", max_output = 4 })
    assert.matches("%(16777216 bytes%) to stderr", refusal { "sh", "-c", "yes >&2" })
  end)

  it("kills the program and all of its descendants at the timeout", function()
    local family = programs.family()
    local message = refusal { "sh", "-c", family.script .. "sleep 60", timeout = 1 }
    assert.equal("sh was still running after 1 s", message)
    assert.same({}, family:survivors())
  end)

  it("returns when the program does, and kills what that left running", function()
    local family = programs.family()
    assert.equal("started\n", sh(family.script .. "echo started").stdout)
    assert.same({}, family:survivors())
  end)

  it("leaves nothing running when its caller is killed", function()
    local family = programs.family()
    local script = ("require('moonq').exec { 'sh', '-c', %q }"):format(family.script .. "sleep 60")
    local caller = process.spawn { process.LUA, "-e", script }
    family:await_start()
    caller:signal "KILL"
    family:await_death()
  end)

  it("leaves nothing running when its reaper is killed", function()
    local family = programs.family()
    assert.equal(9, sh(family.script .. "kill -KILL $PPID; sleep 60").signal)
    family:await_death()
  end)

  it("has the program's group killed when its caller and its reaper die at once", function()
    local family = programs.family()
    local script = "echo $$ >>%s; for _ in 1 2 3 4; do sleep 60 & echo $! >>%s; done; wait"
    script = ("require('moonq').exec { 'sh', '-c', %q }"):format(
      script:format(family.path, family.path)
    )
    local caller = process.spawn { process.LUA, "-e", script }
    family:await_start()
    process.kill_together { caller.pid, caller:children()[1] }
    family:await_death()
  end)

  it("lets other fibers run meanwhile", function()
    local dir, outputs = scratch(), {}
    sh("mkfifo pipe", { dir = dir })
    for i, script in ipairs { "cat pipe", "echo hello >pipe" } do
      loop.spawn(function()
        outputs[i] = assert(sh(script, { dir = dir, timeout = 20 })).stdout
      end)
    end
    repeat
      loop.pass()
    until outputs[1] and outputs[2]
    assert.equal("hello\n", outputs[1])
  end)
end)
