local confined = require "spec.support.confined"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local ENOSYS = 38

-- What a Lua program prints, which has moonq and runs under these words.
local function output(under, script)
  local command = { table.unpack(under) }
  for _, word in ipairs { process.LUA, "-e", "moonq = require 'moonq' " .. script } do
    table.insert(command, word)
  end
  return process.output(command)
end

describe("moonq.exec in a sandbox", function()
  local sandbox
  setup(function()
    sandbox = scratch() .. "/sandbox"
    process.output { "cc", "-D_GNU_SOURCE", "spec/module/exec/sandbox.c", "-o", sandbox }
  end)

  it("works where setsid returns 0, as under gVisor", function()
    local script = "io.write(moonq.exec({ 'echo', 'ran' }).stdout)"
    assert.equal("ran", output({ sandbox, "setsid", 0 }, script))
  end)

  it("hands on no descriptor where the kernel has no close_range", function()
    local script = [[local kept = { io.tmpfile(), io.tmpfile() }
      io.write(moonq.exec({ "sh", "-c", "ls /proc/$$/fd" }).stdout)]]
    assert.equal("0\n1\n2", output({ sandbox, "close_range", ENOSYS }, script))
  end)

  it("says so when the reaper can't be set up", function()
    local said = output({ sandbox, "signalfd4", ENOSYS }, "print(moonq.exec { 'true' })")
    assert.equal('nil\tcannot run "true": Function not implemented', said)
  end)
end)

describe("a program's memory", function()
  it("is measured where /proc gives only the total of resident pages", function()
    local script = [[
      local open = io.open
      function io.open(path, ...)
        local file <close> = path:find "^/proc/%d+/s[tm]a[tp][us]" and open(path) or nil
        if not file then return open(path, ...) end
        local copy = io.tmpfile()
        copy:write((file:read("a"):gsub("\n[RP]ss[^\n]*", ""))):seek("set")
        return copy
      end
      local check = require "moonq.internal.exec.check"
      local hog = { "sh", "-c", "dd if=/dev/zero bs=20M count=1 | sleep 60", timeout = 20 }
      require("moonq.internal.exec").run(check.options("exec", check.EXEC, hog), {
        tick = function(reaper)
          if require("moonq.internal.exec.memory").taken(reaper, true) > 20 << 20 then
            print "measured"
            os.exit()
          end
        end,
      })]]
    assert.equal("measured", output({}, script))
  end)
end)

describe("a daemon that /proc hides", function()
  local hiding = confined.hidden_processes()
  if not hiding then
    return pending "dies with its program, which takes root to show"
  end

  it("dies with its program", function()
    local daemon = [[
import ctypes, os, time
ready, told = os.pipe()
pid = os.fork()
if pid == 0:
    os.setsid()
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
    os.close(told)
    time.sleep(60)
os.close(told)
os.read(ready, 1)
print(pid, str(pid) in os.listdir("/proc"))]]
    local script = ("io.write(moonq.exec({ 'python3', '-c', %q }).stdout)"):format(daemon)
    local pid, is_listed = output(hiding, script):match "(%d+) (%a+)"
    assert.equal("False", is_listed)
    assert.is_false(process.alive(pid))
  end)
end)
