--- Runs another program to its end. However this is left, nothing that it started still runs.
local check = require "moonq.internal.exec.check"
local core = require "moonq.core"
local describe = require "moonq.internal.util.describe"
local loop = require "moonq.internal.async.loop"

local exec = {}

local TICK = 0.05
local ENOENT, ENOEXEC = 2, 8

---@class moonq.ExecResult
---@field status? integer its exit status, unless a signal ended it
---@field signal? integer
---@field stdout string
---@field stderr string

--- Follows a program while it runs. An error or a yield that is never resumed stops the program.
---@class moonq.Observer
---@field tick? fun(reaper: integer) called 20 times a second, with the pid that it descends from
---@field stderr? fun(piece: string) takes stderr, which is then not kept

--- The file was found, so these two errors are about its first line.
---@param request moonq.CheckedExec
---@param path string
---@param number integer errno
---@return string?
local function explain(request, path, number)
  local file <close> = number == ENOENT and io.open(check.from_here(request, path))
  local line = file and (file:read(256) or ""):match("^#!([^\n]*)")
  if line and line:find("\r$") then
    return "its #! line ends in a carriage return; save it with Unix line endings"
  end
  return line and "its #! line names a program that does not exist:" .. line:gsub("^ *", " ")
    or number == ENOEXEC and "it is no program for this machine, and has no #! line"
    or nil
end

--- Output is joined as it comes: a list of a million short pieces would take many times their size.
---@param pieces string[]
---@param piece string
local function append(pieces, piece)
  while pieces[1] and #pieces[#pieces] <= #piece and #piece < 1 << 16 do
    piece = table.remove(pieces) .. piece
  end
  pieces[#pieces + 1] = piece ~= "" and piece or nil
end

---@param program table
---@param request moonq.CheckedExec
---@param observer moonq.Observer
---@return string? stdout
---@return string stderr or else why the program must be stopped
local function collect(program, request, observer)
  local stdout, stderr, stdout_size, stderr_size = {}, {}, 0, 0
  local now = core.now()
  local deadline, tick_at = now + (request.timeout or math.huge), now + TICK
  while true do
    loop.ready(program:descriptor(), "r", math.min(deadline, tick_at) - now)
    local out, err, is_last = program:read()
    now, stdout_size, stderr_size = core.now(), stdout_size + #out, stderr_size + #err
    if math.max(stdout_size, stderr_size) > request.max_output then
      local stream = stdout_size > stderr_size and "stdout" or "stderr"
      return nil, ("wrote more than max_output (%d bytes) to %s"):format(request.max_output, stream)
    end
    append(stdout, out)
    if observer.stderr then
      observer.stderr(err)
    else
      append(stderr, err)
    end
    if is_last then
      return table.concat(stdout), table.concat(stderr)
    elseif now >= deadline then
      return nil, ("was still running after %g s"):format(request.timeout)
    elseif now >= tick_at then
      tick_at = observer.tick and now + TICK or math.huge
      if observer.tick then
        observer.tick(program:reaper())
      end
    end
  end
end

--- Says why a program can't start.
---@param request moonq.CheckedExec
---@param problem? string
---@return string
function exec.refusal(request, problem)
  return describe.value(('cannot run "%s": %s'):format(request.words[1], problem))
end

---@param request moonq.CheckedExec
---@param observer moonq.Observer
---@return moonq.ExecResult? run
---@return string? message
---@return integer? errno if the system would not start it
function exec.run(request, observer)
  local path, problem = check.find(request)
  if not path then
    return nil, exec.refusal(request, problem)
  end
  local program <close>, cause, errno =
    core.start_program(path, request.words, check.environment(request), request.dir, request.stdin)
  if not program then
    return nil, exec.refusal(request, cause), errno
  end
  local stdout, stderr = collect(program, request, observer)
  if not stdout then
    return nil, describe.line(request.words[1], stderr)
  end
  local run, message, number = program:ending()
  if not run then
    return nil, exec.refusal(request, explain(request, path, number) or message), number
  end
  run.stdout, run.stderr = stdout, stderr
  return run
end

return exec
