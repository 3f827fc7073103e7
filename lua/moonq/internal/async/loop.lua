--- Every wait in moonq goes through here. Inside a fiber, a wait yields to the other fibers.
--- Anywhere else it blocks: in plain Lua, in a user's own coroutine, under `require` or `gsub`.
local core = require "moonq.core"
local new_timers = require "moonq.internal.async.timers"

local now = core.now
local loop = {}

--- What a fiber's thread yields when it waits.
loop.WAITING = {}

---@class moonq.Fiber
---@field thread thread
---@field resume fun(fiber: moonq.Fiber) runs `thread` until it waits or ends
---@field runnable? boolean
---@field woken? boolean whether its last wait ended before the timeout
---@field fd? integer
---@field events? string
---@field ready? boolean

local timers = new_timers()
local runnable = {} ---@type moonq.Fiber[]
local watching = {} ---@type table<moonq.Fiber, true>
local current ---@type moonq.Fiber?

--- The fiber that is running, if a wait made here can yield.
---@return moonq.Fiber?
function loop.fiber()
  if current and current.thread == coroutine.running() and coroutine.isyieldable() then
    return current
  end
end

--- Forgets a fiber: it is not resumed again.
---@param fiber moonq.Fiber
function loop.drop(fiber)
  timers:remove(fiber)
  watching[fiber], fiber.runnable = nil, false
end

--- Starts a fiber, or ends its wait, in the next pass.
---@param fiber moonq.Fiber
function loop.wake(fiber)
  fiber.woken = true
  if not fiber.runnable then
    loop.drop(fiber)
    fiber.runnable = true
    runnable[#runnable + 1] = fiber
  end
end

--- Suspends the running fiber until `loop.wake`, or the timeout. Only where `loop.fiber()` is set.
---@param timeout? number
---@return boolean woken
function loop.park(timeout)
  local fiber = assert(current)
  fiber.woken = false
  if timeout then
    timers:add(fiber, now() + timeout)
  end
  coroutine.yield(loop.WAITING)
  return fiber.woken
end

-- What is to be done during blocking waits, for each owner.
---@type table<table, { at: number, run: function }>
local errands = setmetatable({}, { __mode = "k" })

--- Has `run(owner)` called once, if a blocking wait is under way at that time or later. It replaces
--- the owner's last errand.
---@param owner table
---@param at? number nil for no errand
---@param run fun(owner: any)
function loop.meanwhile(owner, at, run)
  errands[owner] = at and { at = at, run = run } or nil
end

--- Runs an errand, if one is due.
---@return number next_at when to call again
local function run_errand()
  local next_at = math.huge
  for owner, errand in pairs(errands) do
    if now() >= errand.at then
      errands[owner] = nil
      errand.run(owner)
      return 0
    end
    next_at = math.min(next_at, errand.at)
  end
  return next_at
end

--- Waits until a descriptor is ready.
---@param fd integer a negative one is never ready
---@param events "r"|"w"|"rw"
---@param timeout? number
---@return boolean ready
function loop.ready(fd, events, timeout)
  local fiber = loop.fiber()
  if fiber then
    fiber.fd, fiber.events, watching[fiber] = fd, events, fd >= 0 or nil
    return loop.park(timeout)
  end
  local watch, deadline =
    { fd = fd, events = events, ready = false }, now() + (timeout or math.huge)
  repeat
    core.poll({ watch }, math.min(deadline, run_errand()) - now())
  until watch.ready or now() >= deadline
  return watch.ready
end

---@param seconds number
function loop.sleep(seconds)
  if loop.fiber() then
    loop.park(seconds)
  else
    loop.ready(-1, "r", seconds)
  end
end

---@param fiber moonq.Fiber
local function resume_or_raise(fiber)
  local ok, problem = coroutine.resume(fiber.thread)
  if not ok then
    error(debug.traceback(fiber.thread, tostring(problem)), 0)
  end
end

--- Runs `body` as a fiber that belongs to no task. Its errors leave through `loop.pass`.
---@param body function
---@return moonq.Fiber
function loop.spawn(body)
  local fiber = { thread = coroutine.create(body), resume = resume_or_raise }
  loop.wake(fiber)
  return fiber
end

---@param has_chores? boolean
local function wait_for_events(has_chores)
  local watches = {}
  for fiber in pairs(watching) do
    watches[#watches + 1] = fiber
  end
  core.poll(watches, (runnable[1] or has_chores) and 0 or timers:first() - now())
  for _, fiber in ipairs(watches) do
    if fiber.ready then
      loop.wake(fiber)
    end
  end
  local time = now()
  local at, fiber = timers:first()
  while at <= time do
    loop.wake(fiber)
    fiber.woken = false
    at, fiber = timers:first()
  end
end

--- The seconds until a fiber is due, unless a descriptor is ready sooner.
---@return number
function loop.spare_time()
  return runnable[1] and 0 or timers:first() - now()
end

--- Runs a fiber now. Not from inside another.
---@param fiber moonq.Fiber
function loop.run(fiber)
  current, fiber.runnable = fiber, false
  fiber:resume()
  current = nil
end

--- Waits until some fiber can run, and runs each one that can, once.
---@param after_each? function
---@param has_chores? boolean the caller has, so it doesn't wait
function loop.pass(after_each, has_chores)
  wait_for_events(has_chores)
  local fibers = runnable
  runnable = {}
  for _, fiber in ipairs(fibers) do
    if fiber.runnable then
      loop.run(fiber)
      if after_each then
        after_each()
      end
    end
  end
end

return loop
