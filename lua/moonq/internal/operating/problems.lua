--- Reads the list of problems, whose checks are in sql/functions/operating/problems.sql.
local options = require "moonq.internal.util.options"

local problems = {}

---@class moonq.Check
---@field name string
---@field fine string what `moonq doctor` says when it finds nothing
---@field kinds string[]
---@field page? string where the dashboard shows those that are not about one task

--- Every kind of problem, under the line of `moonq doctor` that reports it. Problems are listed in
--- this order everywhere.
---@type moonq.Check[]
-- stylua: ignore
problems.CHECKS = {
  { name = "setup", fine = "nothing in the database stands in moonq's way",
    kinds = { "row_security", "disabled_trigger", "refusal", "prepared_transaction", "encoding" } },
  { name = "hosts", fine = "a host is live",
    kinds = { "no_host", "dead_worker" }, page = "workers" },
  { name = "listeners", fine = "no host misses its wake-ups",
    kinds = { "deaf_host" }, page = "workers" },
  { name = "types", fine = "no task lacks a worker for its type and queue",
    kinds = { "unserved", "unserved_undo", "unserved_follow_up", "abandoned_type" } },
  { name = "undos", fine = "none has failed",
    kinds = { "failed_undo" } },
  { name = "queues", fine = "no task is held up by a pause",
    kinds = { "paused" } },
  { name = "backlogs", fine = "none is stuck, and no limit is 0",
    kinds = { "zero_limit", "stuck_backlog" }, page = "limits" },
  { name = "serial keys", fine = "none is blocked",
    kinds = { "blocked_line" } },
  { name = "schedules", fine = "none fails to fire",
    kinds = { "broken_schedule", "overdue_schedule" }, page = "schedules" },
  { name = "snapshots", fine = "no old transaction keeps VACUUM from its work",
    kinds = { "old_snapshot" } },
  { name = "bloat", fine = "no table is mostly dead rows or empty space",
    kinds = { "bloat" } },
}

---@type string[]
problems.KINDS = {}
local check_of = {}
for _, check in ipairs(problems.CHECKS) do
  for _, kind in ipairs(check.kinds) do
    table.insert(problems.KINDS, kind)
    check_of[kind] = check
  end
end

local STUCK_AFTER = 300

local LIST = [[
  select * from (
    select * from moonq._problems(make_interval(secs => $1))
    union all (
      select 'old_snapshot:' || subject, 'old_snapshot', subject, message, remedy, null, null, null
      from moonq._snapshots
      where coalesce(since < now() - make_interval(secs => $1), behind > 1000000) limit 100
    )
  ) p order by array_position($2::text[], kind), subject collate "C"]]

local SERVED =
  "select array(select distinct unnest(types) from moonq.workers where is_live) as types"

---@class moonq.Problem
---@field key string its kind and subject, the same for as long as it lasts
---@field kind string
---@field check moonq.Check
---@field subject string
---@field message string
---@field remedy string
---@field task_id? string
---@field type? string
---@field queue? string

---@param db moonq.Selector
---@param stuck_after? number the seconds after which a wait counts as stuck
---@return moonq.Problem[] problems in the order of KINDS
function problems.list(db, stuck_after)
  local rows, served = db:select(LIST, stuck_after or STUCK_AFTER, problems.KINDS), nil
  for _, row in ipairs(rows) do
    -- A newer schema may know a kind that this program doesn't, and it must still be reported.
    row.check = check_of[row.kind] or problems.CHECKS[1]
    if row.kind:find("^unserved") then
      served = served or db:select(SERVED)[1].types
      local nearest = options.suggest(row.type, served):match('^did you mean "(.*)"')
      if nearest and nearest ~= row.type then
        row.remedy = ('%s Was "%s" meant?'):format(row.remedy, nearest)
      end
    end
  end
  return rows
end

return problems
