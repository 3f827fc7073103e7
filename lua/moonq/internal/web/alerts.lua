--- The list of problems, as the overview shows it.
local MOST_OF_A_KIND = 3

---@class moonq.Alert
---@field key string
---@field message string
---@field remedy string[] text and code, alternating
---@field path? string of the page that it leads to
---@field filter? table<string, string>
---@field label? string of the link
---@field more integer how many more of its kind are not shown

---@param problem moonq.Problem
---@return string? path
---@return table<string, string>? filter
---@return string? label
local function link_to(problem)
  local page = problem.check.page
  if problem.task_id then
    return "/tasks/" .. problem.task_id, nil, "See the task"
  elseif page then
    return "/" .. page, nil, "See the " .. page
  elseif problem.queue or problem.type then
    return "/tasks", { queue = problem.queue, type = problem.type }, "See the tasks"
  end
end

---@param problem moonq.Problem
---@return moonq.Alert
local function alert_of(problem)
  local alert = { key = problem.key, remedy = {}, more = 0 }
  alert.message = problem.message:gsub("^%l", string.upper) .. "."
  alert.path, alert.filter, alert.label = link_to(problem)
  for part in (problem.remedy .. "`"):gmatch("(.-)`") do
    table.insert(alert.remedy, part)
  end
  return alert
end

---@param problems moonq.Problem[] in order of kind
---@return moonq.Alert[]
return function(problems)
  local alerts, counts = {}, {}
  for _, problem in ipairs(problems) do
    counts[problem.kind] = (counts[problem.kind] or 0) + 1
    if counts[problem.kind] <= MOST_OF_A_KIND then
      table.insert(alerts, alert_of(problem))
    else
      alerts[#alerts].more = alerts[#alerts].more + 1
    end
  end
  return alerts
end
