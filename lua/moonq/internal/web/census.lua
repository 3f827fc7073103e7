--- Puts the counts of each status together with who serves what. A lane is a type in a queue.
local figures = require "moonq.internal.web.figures"

local FEW = 12

--- Counts by status and `due`, each nil until it has been counted, and `oldest_due` in seconds.
---@alias moonq.Counts table<string, number?>

---@class moonq.Census
---@field total moonq.Counts
---@field queues { name: string, paused: boolean, counts: moonq.Counts, lanes: table[] }[]
---@field ages table<string, number?> of each status's count, in seconds
---@field age? number the greatest of those
---@field is_partial boolean whether some status has not been counted yet

---@param services { types: string[], queues?: string[] }[]
---@return table<string, table<string|true, true>> queues by type; `true` stands for all
local function served_queues(services)
  local served = {}
  for _, service in ipairs(services) do
    for _, type in ipairs(service.types) do
      served[type] = served[type] or {}
      for _, queue in ipairs(service.queues or { true }) do
        served[type][queue] = true
      end
    end
  end
  return served
end

---@param by_name table<string, { name: string, counts: moonq.Counts }>
---@return table[] sorted by name, or if there are many, by tasks due; the nameless rest is last
local function sorted(by_name)
  local list = {}
  for _, item in pairs(by_name) do
    table.insert(list, item)
  end
  table.sort(list, function(a, b)
    if a.name == "" or b.name == "" then
      return a.name ~= ""
    elseif #list > FEW and a.counts.due ~= b.counts.due then
      return a.counts.due > b.counts.due
    end
    return a.name < b.name
  end)
  return list
end

---@param counts moonq.Counts
---@param status string
---@param row table of sql/census.sql
local function add(counts, status, row)
  counts[status] = counts[status] + row.count
  if row.oldest_due then
    counts.due = counts.due + row.due
    counts.oldest_due = math.max(counts.oldest_due or 0, row.oldest_due)
  end
end

---@param counted table<string, { value?: table[], age?: number }> by status
---@param state table the row of sql/state.sql
---@return moonq.Census
return function(counted, state)
  local zeroes = { __index = { due = counted.pending.value and 0 } }
  local census = { total = setmetatable({}, zeroes), ages = {}, is_partial = false }
  local queues, served = {}, served_queues(state.services)
  local function entry(by_name, name)
    by_name[name] = by_name[name] or { name = name, counts = setmetatable({}, zeroes), lanes = {} }
    return by_name[name]
  end
  for _, status in ipairs(figures.STATUSES) do
    local rows, age = counted[status].value, counted[status].age
    zeroes.__index[status], census.ages[status] = rows and 0, age
    census.age = age and math.max(census.age or 0, age) or census.age
    census.is_partial = census.is_partial or not rows
    for _, row in ipairs(rows or {}) do
      local queue = entry(queues, row.queue)
      local lane, serving = entry(queue.lanes, row.type), served[row.type] or {}
      lane.served = row.type == "" or serving[true] or serving[row.queue] or false
      for _, counts in ipairs { census.total, queue.counts, lane.counts } do
        add(counts, status, row)
      end
    end
  end
  for _, name in ipairs(state.paused) do
    entry(queues, name).paused = true
  end
  census.queues = sorted(queues)
  for _, queue in ipairs(census.queues) do
    queue.lanes = sorted(queue.lanes)
  end
  return census
end
