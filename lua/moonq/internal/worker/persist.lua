--- Waits out a database that is away or busy, for a worker that has nobody to raise to.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local loop = require "moonq.internal.async.loop"

local persist = {}

local FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5

-- The error codes that are waited out. A claim is fenced if it took longer than its lease.
local FOR_CLAIMS = { connection = true, timeout = true, fenced = true }
local FOR_OUTCOMES = { connection = true, timeout = true, sql = true }

---@param problem moonq.Error
---@return boolean
local function is_transient(problem)
  return problem.sqlstate ~= nil and core.error_kind(problem.sqlstate) == "transient"
end

---@param codes table<string, boolean>
---@param driver moonq.Driver
---@param method function
---@param argument any
---@return any
local function until_taken(codes, driver, method, argument)
  local pause = FIRST_PAUSE
  while true do
    local ok, value = pcall(method, driver, argument)
    if ok then
      return value
    end
    local may_clear = errors.is(value) and (codes[value.code] or is_transient(value))
    if not may_clear or driver.is_test or driver.db.in_transaction then
      error(value, 0)
    end
    loop.sleep(pause * (0.5 + math.random()))
    pause = math.min(pause * 2, LONGEST_PAUSE)
  end
end

--- Calls a method of the driver until the database takes it. It must be safe to repeat.
---@param driver moonq.Driver
---@param method function
---@param argument any
---@return any
function persist.call(driver, method, argument)
  return until_taken(FOR_CLAIMS, driver, method, argument)
end

--- Writes an outcome. If the database refuses it, the second try writes the failure that has
--- replaced it.
---@param driver moonq.Driver
---@param claim moonq.Claim
---@param outcome moonq.Outcome
---@param backoff? number the handler's
function persist.outcome(driver, claim, outcome, backoff)
  driver:finish(claim, outcome, backoff)
  local ok, problem = pcall(driver.write, driver, claim)
  if not ok and not errors.is(problem) then
    error(problem, 0)
  elseif not ok then
    until_taken(FOR_OUTCOMES, driver, driver.write, claim)
  end
end

return persist
