--- Tells which failures are the doing of the host's shutdown. Some platforms send SIGTERM to every
--- process, and so end a handler's programs long before the grace period is over.
local channel = require "moonq.internal.channel"
local core = require "moonq.core"
local loop = require "moonq.internal.async.loop"

local shutdown = {}

-- How a program ends that doesn't catch SIGTERM, or a shell whose child has ended in that way.
local SIGTERM, STATUS_AFTER_SIGTERM = 15, 143

-- The seconds that the supervisor gets to notice its own signal, which may come after the others'.
-- It gets longer once the runner has been signalled, as a shutdown is then all but certain.
local AFTER_PROGRAM, AFTER_RUNNER = 0.25, 3

-- The seconds within which a handler's error counts as a consequence of the signal.
local AFTERMATH = 1

---@param since number when the runner's own signal would have to have come
---@return boolean
local function is_confirmed(since)
  local began_at = core.now()
  while true do
    local is_stopping, signalled_at = channel.shutdown()
    local deadline = signalled_at >= since and signalled_at + AFTER_RUNNER
      or began_at + AFTER_PROGRAM
    if is_stopping or core.now() > deadline then
      return is_stopping
    end
    loop.sleep(0.01)
  end
end

---@param since number
---@return boolean
local function was_signalled(since)
  local _, signalled_at = channel.shutdown()
  return signalled_at > 0 and signalled_at >= since
end

--- A program may catch the signal and exit with any status. So every failure counts if the runner
--- has been signalled too, which shows that every process was.
---@param ending moonq.ExecResult
---@param started_at number
---@return boolean
function shutdown.has_ended(ending, started_at)
  local was_terminated = ending.signal == SIGTERM or ending.status == STATUS_AFTER_SIGTERM
  return ending.status ~= 0
    and (was_terminated or was_signalled(started_at))
    and is_confirmed(started_at)
end

--- The signal also ends the programs of os.execute and io.popen, which moonq can't see. All that
--- shows is the handler's error just afterwards.
---@return boolean
function shutdown.explains_error()
  local since = core.now() - AFTERMATH
  return was_signalled(since) and is_confirmed(since)
end

return shutdown
