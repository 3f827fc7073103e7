--- What a task asks of the supervisor, and waits for: see flushes.h and steps.h in
--- core/host/supervisor/runners/.
local channel = require "moonq.internal.channel"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local loop = require "moonq.internal.async.loop"

local requests = {}

-- Sharing a commit saves nothing on a larger value, which would only hold up the others.
local LARGEST_SHARED_VALUE = 16 << 10

-- The seconds for which a runner offers no step, after the supervisor has declined one.
local AFTER_DECLINE = 0.05

local offers_from = 0

-- The tasks that wait as fibers, by ticket. One that is stopped meanwhile is simply collected.
local parked = setmetatable({}, { __mode = "v" }) ---@type table<integer, moonq.HostedAttempt?>

---@param run moonq.HostedAttempt
---@param kind "flushed"|"stepped" of the frame that answers
---@return string answer
local function wait(run, kind)
  channel.wake()
  if loop.fiber() == run then
    parked[run.ticket], run.awaited_frame = run, kind
    loop.park()
    return run.answer
  end
  local answer
  repeat
    loop.ready(channel.descriptor, "r")
    answer = channel.take_answer(kind, run.ticket)
  until answer
  return answer
end

--- Takes in an answer that a shared runner has read.
---@param kind "flushed"|"stepped"
---@param ticket integer
---@param answer string
function requests.answer(kind, ticket, answer)
  local run = parked[ticket]
  if run and run.awaited_frame == kind and not run.outcome then
    parked[ticket], run.answer = nil, answer
    loop.wake(run)
  end
end

--- Waits until the task's output is written.
---@param run moonq.HostedAttempt
function requests.flush(run)
  channel.send("flush", run.ticket)
  wait(run, "flushed")
end

--- Offers a step to the supervisor, and waits until that has committed or declined it. If an error
--- cuts the wait short, the attempt offers no more: it could take the late answer for the next's.
---@param run moonq.HostedAttempt
---@param name string
---@param json? string
---@return boolean is_saved
function requests.save_step(run, name, json)
  if run.has_offered or json and #json > LARGEST_SHARED_VALUE or core.now() < offers_from then
    return false
  end
  run.has_offered = true
  channel.send("step", run.ticket, nil, nil, nil, name, json)
  local answer = wait(run, "stepped")
  run.has_offered = false
  if answer == "unknown" then
    errors.raise("connection", 'lost the connection to the database while saving step "%s"', name)
  elseif answer == "declined" then
    offers_from = core.now() + AFTER_DECLINE
  end
  return answer == "saved"
end

return requests
