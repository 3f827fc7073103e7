--- `q:work`: runs handlers in the caller's process, one task or batch at a time.
local attempt = require "moonq.internal.handler.attempt"
local batches = require "moonq.internal.worker.batches"
local bundle = require "moonq.internal.handler.bundle"
local declarations = require "moonq.internal.handler.declarations"
local errors = require "moonq.internal.util.errors"
local handlers = require "moonq.internal.handler.definition"
local interrupts = require "moonq.internal.worker.interrupts"
local options = require "moonq.internal.util.options"
local persist = require "moonq.internal.worker.persist"
local traced = require "moonq.internal.tracing.embedded"

local work = {}

local IDLE_WAIT, DRAIN_WAIT = 30, 0.1

-- Half of the second that is promised, which leaves the other half for the claims around a wait.
local ASK_TO_STOP_EVERY = 0.5

---@class moonq.WorkOptions
---@field drain? boolean return once none of its tasks is due or running
---@field queues? string[] all by default
---@field lease? moonq.Duration by default, the longest of the handlers' timeouts
---@field should_stop? fun(): boolean? asked between tasks, and at least once a second while idle

---@type moonq.Kind
work.LEASE = {
  expects = "a duration of at least 0.1 s",
  read = function(value, where)
    local seconds = options.duration.read(value, where)
    return seconds and seconds >= 0.1 and seconds or nil
  end,
}

local OPTIONS = options.set {
  { name = "drain", kind = options.boolean },
  { name = "queues", kind = options.list_of(options.name) },
  { name = "lease", kind = work.LEASE },
  { name = "should_stop", kind = options.callback },
}

--- Runs one claimed task and writes its outcome.
---@param driver moonq.Driver
---@param claim moonq.Claim
---@param handler moonq.CheckedHandler
function work.attempt(driver, claim, handler)
  local run = attempt.new(claim.task, claim.lease.token, handler, {
    pool = driver.pool,
    log = function(_, line)
      driver:log(claim, line)
    end,
    progress = function(_, fraction, user_message)
      driver:progress(claim, fraction, user_message)
    end,
    emit = function(_, json)
      driver:emit(claim, json)
    end,
    flush = function()
      driver:flush { claim }
    end,
    heartbeat = function()
      driver:renew(claim)
    end,
  })
  local backoff = run:backoff()
  persist.outcome(driver, claim, traced.step(run), backoff)
end

--- Runs a claimed task, with others of its type if its handler takes batches.
---@param driver moonq.Driver
---@param claim moonq.Claim
---@param handler moonq.CheckedHandler
---@param wanted moonq.Wanted what it was claimed with
---@param waits? boolean for a batch to fill
---@return moonq.Claim[] claims that have had their attempt
function work.serve(driver, claim, handler, wanted, waits)
  if not handler.batch then
    work.attempt(driver, claim, handler)
    return { claim }
  end
  return batches.serve(driver, claim, handler, wanted, waits)
end

---@param given table<string, moonq.Handler|moonq.Run>|string
---@return table<string, moonq.CheckedHandler>
function work.handlers(given)
  local by_type = type(given) == "string" and bundle.read(given):handlers() or {}
  if type(given) ~= "string" then
    for name, handler in pairs(options.value("work", "the handlers", options.table, given)) do
      options.value("work", "a handler's type", options.name, name)
      by_type[name] = handlers.check(('handler "%s"'):format(name), handler)
    end
  end
  return next(by_type) and by_type or errors.raise("invalid", "work: there are no handlers")
end

--- What to claim for these handlers.
---@param by_type table<string, moonq.CheckedHandler>
---@param settings moonq.WorkOptions
---@return moonq.Wanted
function work.wanted(by_type, settings)
  local wanted, longest = { types = {}, attempts = {}, count = 1, queues = settings.queues }, 1
  for name, handler in pairs(by_type) do
    table.insert(wanted.types, name)
    table.insert(wanted.attempts, handler.max_attempts)
    longest = math.max(longest, handler.timeout)
  end
  local idle_wait = settings.should_stop and ASK_TO_STOP_EVERY or IDLE_WAIT
  wanted.lease, wanted.wait = settings.lease or longest, settings.drain and 0 or idle_wait
  return wanted
end

---@param driver moonq.Driver
---@param given table<string, moonq.Handler|moonq.Run>|string
---@param settings? moonq.WorkOptions
---@return integer attempts
function work.run(driver, given, settings)
  settings = OPTIONS:check("work", settings)
  local by_type, attempts = work.handlers(given), 0
  local wanted = work.wanted(by_type, settings)
  driver:check()
  local _ <close> = traced.FLUSH
  local _ <close> = driver:declare(declarations.encode(by_type), wanted.lease)
  local _ <close> = interrupts.guard(driver)
  -- It asks before every try, so that a worker also stops while the database is away.
  local function claim_unless_stopped()
    local stops = settings.should_stop and settings.should_stop()
    return not stops and driver:wait_and_take(wanted)
  end
  while true do
    local claims = persist.call(driver, claim_unless_stopped)
    if not claims then
      return attempts
    elseif claims[1] then
      local handler = by_type[claims[1].task.type]
      local served =
        interrupts.defer(work.serve, driver, claims[1], handler, wanted, not settings.drain)
      attempts = attempts + #served
    elseif settings.drain then
      persist.call(driver, driver.request, "check_drained")
      if driver.core:status().is_drained then
        return attempts
      end
      wanted.wait = DRAIN_WAIT
    end
  end
end

return work
