-- A tool of assistant.lua, which looks in the table of order.lua: {"item": "bamboo"}
-- A model wrote the payload, so it is trusted no more than a customer's text.
local UNITS = "SELECT units FROM stock WHERE item = $1"

return {
  timeout = "10s",
  max_attempts = 3,

  ---@param task moonq.Task
  run = function(task)
    local item = type(task.payload) == "table" and task.payload.item
    if type(item) ~= "string" then
      return task:fail("Say which item to look for.")
    end
    local row = task.db:query(UNITS, item)[1]
    return { item = item, units = row and row.units or 0 }
  end,
}
