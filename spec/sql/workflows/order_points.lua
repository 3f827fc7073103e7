-- Wraps handlers/order.lua and its undos, so that they can be struck at every point: before and
-- after each write of a step and each request, and as they return. An order's payload names one
-- point, and what happens when it is first reached. Waits are shortened.
--
-- An order with `turns` is a longer workflow. It restarts that many times, and then spawns a child
-- of its own and one that it shares with other orders. It awaits both once it has shipped.
local history = require "moonq.internal.handler.durable.history"
local moonq = require "moonq"

local NOTES = os.getenv("NOTES")

local STRIKES = {
  runner = function()
    os.execute("kill -KILL $PPID")
  end,
  host = function() end, -- the spec kills it, once every such order has stopped
  -- Where the handler itself has the task locked, the cancel has to give up.
  cancel = function(task)
    local q <close> = assert(moonq.connect(os.getenv("DATABASE_URL")))
    q:query("set lock_timeout = '200ms'")
    return select(2, pcall(q.cancel, q, task.payload.id or task.id)) == true
  end,
}

local task ---@type moonq.Task

local function note(name, line)
  local file <close> = assert(io.open(NOTES .. "/" .. name, "a"))
  file:write(line, "\n")
end

local function point(name)
  local order = task.payload.payload or task.payload
  name = task.type .. ": " .. name
  if order.turns then
    return
  elseif not order.point then
    note("points " .. order.number, name)
  elseif order.point == name and os.remove(NOTES .. "/armed " .. order.number) then
    note("struck", order.number)
    if STRIKES[order.strike](task) ~= false then
      moonq.sleep("1h")
    end
  end
end

local function surround(module, name, describe)
  local real = module[name]
  module[name] = function(...)
    point("before " .. describe(...))
    local value, message = real(...)
    point("after " .. describe(...))
    return value, message
  end
end

surround(moonq.http, "request", function(request)
  return request.url:match("/%l+$")
end)

local is_watching_writes = false

local function watch_writes()
  local History = getmetatable(history.of(task._attempt, "spec"))
  is_watching_writes = true
  surround(History, "write", function(_, sql, name)
    return ("%s %s"):format(sql:match("moonq%.(_[%l_]+)"), name)
  end)
  -- A step has the same two points whether the host saves it or leaves that to the handler.
  local keeper = task._attempt.keeper
  local save_step = keeper.save_step
  function keeper.save_step(attempt, name, json)
    point("before _save_step " .. name)
    local is_saved = save_step(attempt, name, json)
    if is_saved then
      point("after _save_step " .. name)
    end
    return is_saved
  end
end

local function hurry(name)
  local real = task[name]
  task[name] = function(_, step, body, given)
    given.backoff = given.backoff and 0
    given.undo = os.getenv("UNDOS") == "on" and given.undo or nil
    return real(task, step, body, given)
  end
end

local function run_long_order(run)
  local order = task.payload
  local quote = task:spawn("quote", "errand", {}, { unique_key = "quote " .. order.number % 3 })
  if order.turns > 0 then
    task:wait_any("nudge", { signals = { "nudge" }, timeout = 0.05 })
    order.turns, order.label = order.turns - 1, task:spawn("label", "errand")
    task:restart(order)
  end
  local children = { quote, order.label, task:spawn("packing", "errand") }
  local result = run(task)
  for _, child in ipairs(children) do
    local _, why = task:await(child)
    if why and why:find("does not exist") then
      note("lost", ("order %d has lost a child"):format(order.number))
    end
  end
  return result
end

return function(real)
  real = type(real) == "table" and real or { run = real }
  local run = real.run
  real.backoff, real.max_attempts = 0, 3
  function real.run(given)
    task = given
    if task.type == "order" then
      local wait_signal = task.wait_signal
      function task.wait_signal(_, name)
        return wait_signal(task, name, 0.2)
      end
      hurry("step")
      hurry("transaction")
      if not is_watching_writes then
        watch_writes()
      end
    end
    local result = task.payload.turns and run_long_order(run) or run(task)
    point("returning")
    return result
  end
  return real
end
