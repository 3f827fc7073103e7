--- A handler that is another program: JSON on stdin and stdout, and its outcome as an exit status.
local check = require "moonq.internal.exec.check"
local codec = require "moonq.internal.util.codec"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local exec = require "moonq.internal.exec"
local options = require "moonq.internal.util.options"
local programs = require "moonq.internal.handler.programs"
local sources = require "moonq.internal.handler.sources"

local command = {}

local EX_DATAERR = 65 -- of sysexits.h: the input is wrong, so another attempt is of no use
local TAIL, LONGEST_LINE, MOST_LINES = 4 << 10, 4 << 10, 10000

--- A program's stderr, which goes to the task's log line by line. So it is there while the program
--- runs, and is kept even if the runner is killed.
---@class moonq.Stderr
---@field task moonq.Task
---@field tail string
---@field unlogged string the start of a line
---@field lines integer
local Stderr = {}
Stderr.__index = Stderr

---@param line string
function Stderr:log(line)
  self.lines = self.lines + 1
  if self.lines <= MOST_LINES then
    self.task:log((line:gsub("\r$", "")))
  elseif self.lines == MOST_LINES + 1 then
    self.task:log(("stderr has passed %d lines; the rest is not logged"):format(MOST_LINES))
  end
end

---@param piece string
function Stderr:add(piece)
  self.tail = (self.tail .. piece):sub(-TAIL)
  if self.lines > MOST_LINES then
    return
  end
  local text, from = self.unlogged .. piece, 1
  for after in text:gmatch("\n()") do
    self:log(text:sub(from, after - 2))
    from = after --[[@as integer]]
  end
  self.unlogged = text:sub(from)
  if #self.unlogged > LONGEST_LINE then
    self:flush()
  end
end

function Stderr:flush()
  if self.unlogged ~= "" then
    self:log(self.unlogged)
    self.unlogged = ""
  end
end

--- Its end, without the white space after it.
---@return string
function Stderr:ending()
  return self.tail:match("^.*%S") or ""
end

---@param request moonq.CheckedExec
---@param task moonq.Task
---@return moonq.CheckedExec
local function request_for(request, task)
  local env = { MOONQ_TASK_ID = task.id, MOONQ_ATTEMPT = tostring(task.attempt) }
  env.MOONQ_META = rawget(task, "_meta") or "{}"
  for name, value in pairs(request.env or {}) do
    env[name] = env[name] or value
  end
  return setmetatable({ env = env, stdin = task._attempt.json }, { __index = request })
end

--- Lua may round its numbers. So the text is kept too, and is what gets stored, unless the `around`
--- of _moonq.lua changes the result.
---@param task moonq.Task
---@param name string
---@param stdout string
---@return any result
---@return string? message
local function read_result(task, name, stdout)
  if not stdout:find("%S") then
    return nil
  end
  local ok, result = pcall(codec.decode_rounded, stdout, "its stdout")
  if ok then
    local can_be_stored, rounded = pcall(codec.encode, result)
    task._attempt.printed = can_be_stored and { exact = stdout, rounded = rounded } or nil
    return result
  end
  local problem = "%s exited with status 0, but %s; print only the result there. It begins: %s"
  return nil, problem:format(name, result, stdout:sub(1, 200))
end

---@param request moonq.CheckedExec
---@param task moonq.Task
---@return any result
---@return string? message
local function perform(request, task)
  local stderr = setmetatable({ task = task, tail = "", unlogged = "", lines = 0 }, Stderr)
  local run, message = programs.run(request_for(request, task), function(piece)
    stderr:add(piece)
  end)
  stderr:flush()
  local name, ending = request.words[1], stderr:ending()
  if run and run.status == 0 then
    return read_result(task, name, run.stdout)
  elseif run and run.status == EX_DATAERR then
    task:fail(ending ~= "" and ending:reverse():match("^[^\r\n]*"):reverse() or "failed")
  end
  message = run and run.signal and ("%s was killed by signal %d"):format(name, run.signal)
    or run and ("%s exited with status %d"):format(name, run.status)
    or message
  message = message .. (ending ~= "" and "; its stderr ends: " .. ending or "")
  if run and run.signal then
    task._attempt:leave { verdict = "crash", message = describe.value(message) }
  end
  return nil, message
end

--- Checks a handler's `command`, and makes its `run`.
---@param source string where the handler comes from
---@param given any
---@param file? string the handler's, beside which the program runs
---@return moonq.Run
function command.new(source, given, file)
  local where = source .. ": command"
  local request =
    check.options(where, check.COMMAND, options.value(source, "command", check.list, given))
  request.dir = file and sources.beside(file, request.dir or ".") or request.dir
  local path, problem = check.find(request)
  if not path then
    errors.raise("invalid", "%s: %s", source, exec.refusal(request, problem))
  end
  return function(task)
    return perform(request, task)
  end
end

return command
