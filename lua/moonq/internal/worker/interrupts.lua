--- Keeps Ctrl-C from stranding a task under `q:work`.
---
--- Stock Lua answers SIGINT with a hook that raises "interrupted!" in the main thread, wherever
--- that is. A hook belongs to one thread, so code in a coroutine runs on until it returns.
local errors = require "moonq.internal.util.errors"

local interrupts = {}

---@param thread thread
---@param ok boolean
---@param ... any
---@return any ...
local function results(thread, ok, ...)
  if not ok then
    coroutine.close(thread)
    error(..., 0)
  end
  return ...
end

--- Calls a function that never yields. An interrupt is raised only once it has returned.
---@param body function
---@param ... any
---@return any ...
function interrupts.defer(body, ...)
  local thread = coroutine.create(body)
  return results(thread, coroutine.resume(thread, ...))
end

--- Closed by an interrupt, the returned value undoes the driver's last claim. That may be on its
--- way, or have brought a task that has not started. If its task has ended, nothing changes.
---@param driver moonq.Driver
---@return table
function interrupts.guard(driver)
  return setmetatable({}, {
    __close = function(_, problem)
      if problem == nil or errors.is(problem) then
        return
      elseif driver.db:status() ~= "idle" then
        driver.db:close()
      end
      driver.core:abandon()
      pcall(driver.request, driver, "void")
    end,
  })
end

return interrupts
