local cleanup = require "spec.support.cleanup"
local cli = require "spec.support.cli"
local core = require "moonq.core"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local free_port = require "spec.support.free_port"
local http = require "moonq.http"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local NOBODY = "65534"

local function returning(value)
  return ("return function() return %d end"):format(value)
end

local function result_of(moonq, ...)
  return moonq.ok("enqueue", "job", "--wait", "--timeout", "30s", ...):match("\n(.*)")
end

-- The server is no child of `dev`, so a test that fails would leave it running.
local function server_pid(project)
  local pid = tonumber(scratch.read(project .. "/.moonq/postgres/data/postmaster.pid"):match("%d+"))
  cleanup.defer(function()
    if scratch.read(project .. "/.moonq/postgres/data/postmaster.pid") then
      process.kill(pid, "QUIT")
    end
  end)
  return pid
end

local function start(command, project)
  local dev = process.spawn(command)
  dev:wait_for("for SQL", 60)
  local server = server_pid(project)
  dev:wait_for("started", 60)
  return dev, server
end

-- Ctrl-C goes to the whole process group.
local function interrupt(dev, server)
  local children = dev:children()
  process.kill(-dev.pid, "INT")
  assert.equal(0, dev:wait(), tostring(dev))
  eventually(function()
    return not (process.alive(server) or process.alive(children[1]) or process.alive(children[2]))
  end)
end

describe("moonq dev", function()
  it("runs a database, a worker and a dashboard, stops them all, and keeps the data", function()
    local project, port = scratch { ["handlers/job.lua"] = returning(1) }, free_port()
    local moonq, here = cli.on(), { cwd = project }
    local command = cli.command(nil, "dev", "--listen", port, here, { detached = true })
    local dev, server = start(command, project)
    assert.equal("1", result_of(moonq, here))
    local link = dev:wait_for("(http://%S+)\n")
    assert.equal(303, http.request({ url = link }).status)
    assert.equal(401, http.request({ url = ("http://127.0.0.1:%d/"):format(port) }).status)
    moonq.fails(1, "running in this directory already", "dev", "--listen", port, here)
    interrupt(dev, server)
    moonq.fails(1, "runs only while `moonq dev` does", "status", here)

    dev, server = start(command, project)
    assert.equal(link, dev:wait_for("(http://%S+)\n"))
    local listed = moonq.run("list", here)
    assert.matches(" job +default +done", listed.stdout)
    assert.matches("using the private database", listed.stderr)
    interrupt(dev, server)
  end)

  it("works for a user who is not root", function()
    local project = scratch { ["handlers/job.lua"] = returning(1) }
    for _, part in ipairs { "bin", "lib", "share" } do
      process.output { "cp", "-rL", process.BUILD .. "/" .. part, project }
    end
    local command =
      cli.command(nil, "dev", "--listen", free_port(), { cwd = project, detached = true })
    command[1] = project .. "/bin/moonq"
    if core.user_id() == 0 then
      process.output { "chown", "-R", NOBODY, project }
      for i, word in ipairs {
        "setpriv",
        "--reuid=" .. NOBODY,
        "--regid=" .. NOBODY,
        "--clear-groups",
      } do
        table.insert(command, i, word)
      end
    end
    local dev, server = start(command, project)
    assert.equal("1", result_of(cli.on(), { cwd = project }))
    interrupt(dev, server)
  end)

  it("waits for handlers that load, reloads on save, and outlives a busy port", function()
    local db = database.create { empty = true }
    local moonq, directory = cli.on(db), scratch() .. "/handlers"
    local port, busy = free_port(), uv.new_tcp()
    assert(busy:bind("127.0.0.1", port) and busy:listen(1, function() end))
    cleanup.defer(function()
      busy:close()
      uv.run("nowait") -- luv crashes at exit on a handle that is still closing
    end)
    local dev =
      cli
        .on()
        .spawn("dev", directory, "--listen", port, "--database", db.owner_url, { cwd = scratch() })
    dev:wait_for("going on without the dashboard")
    dev:wait_for("No such file or directory; waiting")
    assert(uv.fs_mkdir(directory, tonumber("755", 8)))
    dev:wait_for("there are no handlers in [^\n]*; waiting")
    scratch.write(directory .. "/job.lua", "return function(")
    dev:wait_for("job.lua:1:.*the worker has stopped; waiting")
    scratch.write(directory .. "/job.lua", returning(1))
    assert.equal("1", result_of(moonq))

    scratch.write(directory .. "/job.lua", "\n\nreturn function(")
    dev:wait_for("job.lua:3:")
    assert.equal("1", result_of(moonq))
    scratch.write(directory .. "/job.lua", returning(2))
    eventually(function()
      return result_of(moonq) == "2"
    end)

    local worker = dev:children()[1]
    dev:signal("KILL")
    eventually(function()
      return not process.alive(worker)
    end)
  end)
end)
