-- Child processes, killed after the test with all that they started. Their output goes to files,
-- so they never block on it, whatever the spec is doing.
--
--   local host = process.spawn { process.MOONQ, "work", dir, env = { DATABASE_URL = db.url } }
--   host:wait_for("started")      -- a Lua pattern, in stdout or stderr; returns its captures
--   host:signal("TERM")
--   host:wait()                   -- the exit code, or 128 + the signal that ended it
--   host.pid, host.code, host.stdout, host.stderr, host:running(), host:children()
--
--   local done = process.run { process.LUA, "-e", "print(1)" }   -- spawns and waits
--   process.output { "date", "-u" }                              -- stdout; raises on a failure
--   process.alive(pid), process.children(pid), process.kill(pid, "STOP")
--   process.parent(pid), process.tree(pid), process.kill_together(pids)
--
-- Options: `env` (added to this process's; false unsets), `cwd`, `stdin` (text, or true to use
-- :write(text) and :close_stdin()), `detached` (a process group of its own), `timeout` (for run).
local cleanup = require "spec.support.cleanup"
local eventually = require "spec.support.eventually"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local process = {}

process.BUILD = assert(os.getenv("MOONQ_BUILD"), "run the specs with `make test`")
process.MOONQ = process.BUILD .. "/bin/moonq"
process.LUA = assert(os.getenv("MOONQ_LUA"))

local function state_and_parent(pid)
  local state, parent = (scratch.read("/proc/" .. pid .. "/stat") or ""):match("^.*%) (%a) (%d+)")
  return state, tonumber(parent or "")
end

function process.alive(pid)
  local state = state_and_parent(pid)
  return state ~= nil and state ~= "Z"
end

function process.parent(pid)
  return (select(2, state_and_parent(pid)))
end

function process.children(pid)
  local children = {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir("/proc")) do
    if name:find("^%d+$") then
      local state, parent = state_and_parent(name)
      if parent == pid and state ~= "Z" then
        table.insert(children, tonumber(name))
      end
    end
  end
  return children
end

function process.kill(pid, signal)
  return uv.kill(pid, "sig" .. signal:lower():gsub("^sig", ""))
end

-- None of them gets to see another die.
function process.kill_together(pids)
  for _, signal in ipairs { "STOP", "KILL" } do
    for _, pid in ipairs(pids) do
      process.kill(pid, signal)
    end
  end
end

-- A process and its descendants, each before its children.
function process.tree(pid)
  local pids = { pid }
  for _, parent in ipairs(pids) do
    local children = process.children(parent)
    table.move(children, 1, #children, #pids + 1, pids)
  end
  return pids
end

-- Each process is frozen first, so that it can't replace the children that are being killed.
local function kill_tree(pid)
  process.kill(pid, "STOP")
  for _, child in ipairs(process.children(pid)) do
    kill_tree(child)
  end
  process.kill(pid, "KILL")
end

local Process = {}

function Process:__index(key)
  if key == "stdout" or key == "stderr" then
    return scratch.read(self.files .. "/" .. key)
  end
  return Process[key]
end

function Process:__tostring()
  local state = self.code and "exited with " .. self.code or "is running"
  local stdout, stderr = self.stdout:sub(-4000), self.stderr:sub(-4000)
  return ("`%s` %s\n-- stdout:\n%s\n-- stderr:\n%s"):format(self.command, state, stdout, stderr)
end

function Process:running()
  uv.run("nowait")
  return self.code == nil
end

function Process:signal(name)
  assert(self:running(), "can't signal a process that has ended")
  assert(process.kill(self.pid, name))
end

function Process:children()
  return process.children(self.pid)
end

function Process:wait(timeout)
  local function code()
    return self.code
  end
  return eventually(code, timeout or 60, function()
    return tostring(self)
  end)
end

function Process:wait_for(pattern, timeout)
  local captures
  local function is_settled()
    captures = { (self.stdout .. self.stderr):match(pattern) }
    return captures[1] or self.code
  end
  local function complaint()
    return ("no %q in the output: %s"):format(pattern, self)
  end
  eventually(is_settled, timeout, complaint)
  if not captures[1] then
    error(complaint(), 2)
  end
  return table.unpack(captures)
end

function Process:write(text)
  assert(uv.fs_write(self.input, text))
end

function Process:close_stdin()
  if self.input then
    uv.fs_close(self.input)
    self.input = nil
  end
end

-- Kills the process and its descendants, if it still runs.
function Process:destroy()
  self:close_stdin()
  if self:running() then
    kill_tree(self.pid)
    self:wait()
  end
end

local function environment(changes)
  local variables, list = uv.os_environ(), {}
  for name, value in pairs(changes or {}) do
    variables[name] = value or nil
  end
  for name, value in pairs(variables) do
    table.insert(list, name .. "=" .. value)
  end
  return list
end

local function open_stdio(child, stdin)
  local function open(name, mode)
    return assert(uv.fs_open(child.files .. "/" .. name, mode, tonumber("600", 8)))
  end
  local pipe = stdin == true and assert(uv.pipe())
  child.input = pipe and pipe.write or nil
  return { pipe and pipe.read or open("stdin", "r"), open("stdout", "a"), open("stderr", "a") }
end

function process.spawn(command)
  local files = scratch { stdin = type(command.stdin) == "string" and command.stdin or "" }
  local child = setmetatable({ command = table.concat(command, " "), files = files }, Process)
  local options = {
    args = table.move(command, 2, #command, 1, {}),
    stdio = open_stdio(child, command.stdin),
    env = environment(command.env),
    cwd = command.cwd,
    detached = command.detached,
  }
  local handle, pid
  handle, pid = uv.spawn(command[1], options, function(code, signal)
    child.code = signal == 0 and code or 128 + signal
    handle:close()
  end)
  for _, descriptor in ipairs(options.stdio) do
    uv.fs_close(descriptor)
  end
  if not handle then
    uv.run("nowait") -- luv crashes at exit if the failed handle is still closing
    error(("can't run %s: %s"):format(command[1], pid), 2)
  end
  child.pid = pid
  cleanup.defer(function()
    child:destroy()
  end)
  return child
end

function process.run(command)
  local child = process.spawn(command)
  child:wait(command.timeout)
  return child
end

function process.output(command)
  local _ <close> = cleanup.scope()
  local child = process.run(command)
  if child.code ~= 0 then
    error(tostring(child), 2)
  end
  return (child.stdout:gsub("\n$", ""))
end

return process
