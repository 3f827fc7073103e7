-- Exports an account's orders as CSV, in parts that run side by side: {"account_id": 7}
-- Whoever asked watches this task's `progress` and `user_message`. The file is then
--   SELECT csv FROM export_parts WHERE export_id = $1 ORDER BY number
--
--   CREATE TABLE orders (
--     id bigint PRIMARY KEY, account_id bigint, item text NOT NULL, cents bigint NOT NULL);
--   CREATE TABLE export_parts (
--     export_id uuid, number int, csv text, PRIMARY KEY (export_id, number));
local ROWS_IN_A_PART = 1000

local RANGES = [[
  SELECT min(id) AS first_id, max(id) AS last_id FROM (
    SELECT id, (row_number() OVER (ORDER BY id) - 1) / $2 AS part FROM orders WHERE account_id = $1
  ) numbered GROUP BY part ORDER BY part]]

--- The ranges are a step, so that orders which arrive meanwhile can't change the parts on a replay.
---@param task moonq.Task
---@return string[] ids
local function spawn_parts(task)
  local account_id, ids = task.payload.account_id, {}
  local ranges = task:step("plan", function()
    return (task.db:query(RANGES, account_id, ROWS_IN_A_PART))
  end)
  for number, part in ipairs(ranges) do
    part.export_id, part.account_id, part.number = task.id, account_id, number
    ids[number] = task:spawn("part " .. number, "export.part", part, { queue = task.queue })
  end
  return ids
end

--- As a step, a part's progress is reported once, and not again by each replay.
---@param task moonq.Task
---@param ids string[]
---@param number integer
---@return { rows: integer, cents: integer }
local function collect(task, ids, number)
  return task:step("collect " .. number, function()
    local totals, message = task:await(ids[number])
    if not totals then
      task:log(message)
      task:fail("The export could not be finished. Please try again.")
    end
    task:progress(number / #ids, ("Exported part %d of %d."):format(number, #ids))
    return totals
  end)
end

return function(task)
  if math.type(task.payload.account_id) ~= "integer" then
    return task:fail("Say which account to export.")
  end
  local ids = spawn_parts(task)
  local summary = { parts = #ids, rows = 0, cents = 0 }
  for number = 1, #ids do
    local totals = collect(task, ids, number)
    summary.rows, summary.cents = summary.rows + totals.rows, summary.cents + totals.cents
  end
  task:progress(1, ("Exported %d orders."):format(summary.rows))
  return summary
end
