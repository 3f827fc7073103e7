--- Fills and runs a batch in the caller's process, as the supervisor's batch.c does for a host.
local batch = require "moonq.internal.handler.batch"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local persist = require "moonq.internal.worker.persist"
local traced = require "moonq.internal.tracing.embedded"

local batches = {}

local MOST_BYTES = 16 << 20
local SPLITS = { error = true, timeout = true, memory = true, crash = true }
local RELEASE = { verdict = "release" }

local WAITED = [[
  select date_part('epoch', clock_timestamp() - $1::timestamptz) as seconds]]

--- Renews a claim's lease through `action`, which raises if the claim has lost its task.
---@param action function
---@param ... any
---@return moonq.Error? fenced
local function try_renewal(action, ...)
  ---@type boolean, any
  local ok, problem = pcall(action, ...)
  if not ok then
    return errors.is(problem) and problem.code == "fenced" and problem or error(problem, 0)
  end
end

--- Renews each lease among the claims, through any one task that it still holds.
---@param driver moonq.Driver
---@param claims moonq.Claim[]
---@return moonq.Error? fenced if none holds any
local function renew(driver, claims)
  local renewed, fenced = {}, nil
  for _, claim in ipairs(claims) do
    if not claim.has_left and not renewed[claim.lease] then
      fenced = try_renewal(driver.renew, driver, claim)
      renewed[claim.lease] = not fenced or nil
    end
  end
  return not next(renewed) and fenced or nil
end

---@param driver moonq.Driver
---@param claim moonq.Claim
---@return number
local function seconds_due(driver, claim)
  return driver.db:select(WAITED, claim.task.scheduled_at)[1].seconds
end

---@param claims moonq.Claim[]
---@return boolean
local function has_limited(claims)
  for _, claim in ipairs(claims) do
    if claim.is_limited then
      return true
    end
  end
  return false
end

--- Leaves tasks for a later claim, at no cost: see sql/functions/lifecycle/splitting.sql.
---@param driver moonq.Driver
---@param claims moonq.Claim[]
---@param verdict "release"|"unstarted"
---@param batch_limit? integer
local function put_back(driver, claims, verdict, batch_limit)
  for i = #claims, 1, -1 do -- the latest start is the cheapest for a rate to take back
    persist.outcome(driver, claims[i], { verdict = verdict, batch_limit = batch_limit })
    claims[i].is_put_back = true
  end
end

--- Claims more tasks of the first one's type, until the batch is full or has waited.
---@param driver moonq.Driver
---@param first moonq.Claim
---@param handler moonq.CheckedHandler
---@param wanted moonq.Wanted what the first was claimed with
---@param waits? boolean
---@return moonq.Claim[] claims
---@return boolean has_waited
local function fill(driver, first, handler, wanted, waits)
  local claims, bytes = { first }, #first.task.payload
  local size = math.min(handler.batch.size, first.batch_limit or math.maxinteger)
  local more = { types = { first.task.type }, attempts = { handler.max_attempts } }
  more.queues, more.lease = wanted.queues, wanted.lease
  local wait = waits and not first.batch_limit and handler.batch.wait or 0
  local deadline = wait > 0 and core.now() + wait - persist.call(driver, seconds_due, first) or 0
  local has_more, has_waited = true, false
  while #claims < size and bytes < MOST_BYTES and (has_more or core.now() < deadline) do
    has_waited = has_waited or not has_more
    more.count = size - #claims
    more.wait = has_more and 0 or math.min(deadline - core.now(), more.lease / 3)
    local found = persist.call(driver, driver.wait_and_take, more)
    has_more = driver.core:status().has_more
    for i, claim in ipairs(found) do
      if #claims >= math.min(size, claim.batch_limit or size) then
        put_back(driver, table.move(found, i, #found, 1, {}), "unstarted")
        return claims, has_waited
      elseif claim.batch_limit then
        size, deadline = math.min(size, claim.batch_limit), 0
      end
      claims[#claims + 1], bytes = claim, bytes + #claim.task.payload
    end
    if more.wait > 0 then
      persist.call(driver, renew, claims)
    end
  end
  return claims, has_waited
end

--- Each run gets tasks of its own, since it decodes their payloads and a handler may change them.
---@param claims moonq.Claim[]
---@return moonq.BatchTask[]
local function tasks_of(claims)
  local tasks = {}
  for place, claim in ipairs(claims) do
    tasks[place] = { _token = claim.lease.token }
    for name, value in pairs(claim.task) do
      tasks[place][name] = value
    end
  end
  return tasks
end

---@param claims moonq.Claim[]
---@return moonq.Claim[]
local function unfinished(claims)
  local left = {}
  for _, claim in ipairs(claims) do
    left[#left + 1] = not claim.has_left and claim or nil
  end
  return left
end

---@param driver moonq.Driver
---@param claims moonq.Claim[]
local function drop_cancelled(driver, claims)
  for _, place in ipairs(batch.not_held(driver.db, tasks_of(claims))) do
    persist.outcome(driver, claims[place], RELEASE)
  end
end

---@param driver moonq.Driver
---@param claims moonq.Claim[] those of this run
---@param all moonq.Claim[] with those that wait for a later one
---@return moonq.Keeper
local function keeper_of(driver, claims, all)
  return {
    pool = driver.pool,
    log = function(_, line, place)
      driver:log(claims[place or not claims[2] and 1], line)
    end,
    progress = function(_, fraction, user_message, place)
      try_renewal(driver.progress, driver, claims[place], fraction, user_message)
    end,
    emit = function(_, json, place)
      try_renewal(driver.emit, driver, claims[place], json)
    end,
    flush = function()
      driver:flush(claims)
    end,
    settle = function(_, place, outcome)
      persist.outcome(driver, claims[place], outcome)
    end,
    heartbeat = function()
      local fenced = renew(driver, all)
      return fenced and error(fenced, 0)
    end,
  }
end

--- Runs a batch, and again or in halves as its outcome asks. A limit has to count each run, so a
--- limited batch leaves that to later claims.
---@param driver moonq.Driver
---@param claims moonq.Claim[]
---@param handler moonq.CheckedHandler
---@param all moonq.Claim[] the batch that this one is a part of
local function run(driver, claims, handler, all)
  persist.call(driver, renew, all)
  persist.call(driver, driver.flush, claims) -- what an earlier run has left
  persist.call(driver, drop_cancelled, claims)
  claims = unfinished(claims)
  if not claims[1] then
    return
  end
  local attempt = batch.new(tasks_of(claims), handler, keeper_of(driver, claims, all))
  local backoff = attempt:backoff()
  local outcome = traced.step(attempt)
  local left, splits = unfinished(claims), SPLITS[outcome.verdict] and claims[2]
  if not splits and outcome.verdict ~= "snooze" then
    for _, claim in ipairs(left) do
      persist.outcome(driver, claim, outcome, backoff)
    end
    return
  end
  local size = splits and (#left + 1) // 2 or #left
  if has_limited(left) then
    return put_back(driver, left, "release", size)
  elseif not splits then
    return run(driver, left, handler, all)
  end
  run(driver, table.move(left, 1, size, 1, {}), handler, all)
  return run(driver, table.move(left, size + 1, #left, 1, {}), handler, all)
end

--- Runs these claims as a batch, and adds no other task to them.
---@param driver moonq.Driver
---@param claims moonq.Claim[]
---@param handler moonq.CheckedHandler
function batches.run(driver, claims, handler)
  run(driver, claims, handler, claims)
end

--- Fills a batch that begins with a claimed task, and runs it. A limit counts a task when it is
--- claimed, so a limited batch that has waited to fill is put back, to be claimed all at once.
---@param driver moonq.Driver
---@param first moonq.Claim
---@param handler moonq.CheckedHandler
---@param wanted moonq.Wanted what the first was claimed with
---@param waits? boolean for the batch to fill
---@return moonq.Claim[] claims that have had their attempt
function batches.serve(driver, first, handler, wanted, waits)
  local claims, has_waited = fill(driver, first, handler, wanted, waits)
  if has_waited and has_limited(claims) then
    put_back(driver, claims, "unstarted", handler.batch.size)
  else
    run(driver, claims, handler, claims)
  end
  local served = {}
  for _, claim in ipairs(claims) do
    served[#served + 1] = not claim.is_put_back and claim or nil
  end
  return served
end

return batches
