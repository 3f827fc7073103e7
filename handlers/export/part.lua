-- Writes one part of an export. The type of this file is "export.part"; export.lua spawns it.
local ORDERS = [[
  SELECT id, item, cents FROM orders WHERE account_id = $1 AND id BETWEEN $2 AND $3 ORDER BY id]]
local SAVE = "INSERT INTO export_parts (export_id, number, csv) VALUES ($1, $2, $3)"

--- The apostrophe keeps a spreadsheet from running a customer's text as a formula.
---@param text string
---@return string
local function field(text)
  return '"' .. text:gsub("^[=+%-@\t\r]", "'%0"):gsub('"', '""') .. '"'
end

return {
  transactional = true, -- the part is saved together with `done`, and so only once
  max_attempts = 5,
  limits = { { concurrency = 4 } }, -- across all workers, to spare the database

  run = function(task)
    local part, cents = task.payload, 0
    local orders = task.db:query(ORDERS, part.account_id, part.first_id, part.last_id)
    local lines = { part.number == 1 and "id,item,cents\r\n" or nil }
    for _, order in ipairs(orders) do
      table.insert(lines, ("%d,%s,%d\r\n"):format(order.id, field(order.item), order.cents))
      cents = cents + order.cents
    end
    task.db:query(SAVE, part.export_id, part.number, table.concat(lines))
    return { rows = #orders, cents = cents }
  end,
}
