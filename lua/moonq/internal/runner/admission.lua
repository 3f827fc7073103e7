--- How a host's tasks get connections: within its cap, one by one, and at no cost while they wait.
local channel = require "moonq.internal.channel"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local loop = require "moonq.internal.async.loop"
local permits = require "moonq.internal.permits"
local scarcity = require "moonq.internal.handler.scarcity"

local admission = { most = permits.count, permit = permits.new }

-- The seconds between tries: for the baton, for a permit, and after the server has refused.
local FOR_BATON, FOR_PERMIT, AFTER_REFUSAL = 0.03, 0.005, 0.1

-- Connecting takes a thread, which counts towards a limit on processes.
local NO_THREAD = "cannot start connecting: Resource temporarily unavailable"

local excused = setmetatable({}, { __mode = "k" }) ---@type table<moonq.Attempt, number>

--- Stops the clock of a task, until the returned value is closed.
---@param run moonq.HostedAttempt
---@return table
function admission.stop_clock(run)
  local ticket, began_at = run.ticket, core.now()
  channel.send("excuse", ticket, nil, math.huge)
  return setmetatable({}, {
    __close = function()
      excused[run] = (excused[run] or 0) + core.now() - began_at
      channel.send("excuse", ticket, nil, excused[run])
    end,
  })
end

--- The same, for the task of a session.
---@param user moonq.Session
---@return table
function admission.excuse(user)
  return admission.stop_clock(user.attempt --[[@as moonq.HostedAttempt]])
end

---@param db moonq.PooledConnection
---@param wait moonq.ProgramWait
---@return number? pause before the next try; nil once it is connected
local function try(db, wait)
  if not db.permit:acquire() then
    wait:note_delay(false)
    return FOR_PERMIT
  end
  ---@type boolean, any
  local ok, problem = pcall(db.connect, db)
  if ok then
    return nil
  end
  db.permit:release()
  if not errors.is(problem) or problem.code ~= "connection" then
    error(problem, 0)
  end
  local lacks_process = problem.message:find(NO_THREAD, 1, true) ~= nil
  wait:note_delay(lacks_process)
  if not lacks_process then
    channel.send("refused", nil, nil, nil, nil, problem.message)
  end
  return AFTER_REFUSAL
end

--- Only the holder of the baton tries again, so that a full server isn't stormed.
---@param db moonq.PooledConnection
---@param user moonq.Session
---@param may_wait boolean
function admission.connect(db, user, may_wait)
  local _ <close> = admission.excuse(user)
  local _ <close> = setmetatable({}, {
    __close = function()
      db.permit:drop_baton()
    end,
  })
  local wait <close> = scarcity.new(user.attempt --[[@as moonq.Attempt]])
  local pause = try(db, wait)
  if pause and not may_wait then
    local cause = "this code can't yield, as under require or in a coroutine of its own"
    errors.raise("connection", "no connection is free, and the task can't wait for one: %s", cause)
  end
  while pause do
    loop.sleep(db.permit:take_baton() and pause or FOR_BATON * (0.5 + math.random()))
    if db.permit:take_baton() then
      pause = try(db, wait)
    end
  end
end

return admission
