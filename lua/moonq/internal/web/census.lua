--- Adds the counts of each status up, for each queue and in all. A group is a type in a queue.
local census = {}

--- Whether a group is served is taken from the last of these that it has tasks in.
census.STATUSES = { "done", "cancelled", "error", "waiting", "running", "pending" }

--- Counts by status, `due` and `limited`, each nil until it has been counted; and `oldest_due` and
--- `oldest_limited`, in seconds.
---@alias moonq.Counts table<string, number?>

---@class moonq.Counted
---@field name string "" for all those that were too small to list
---@field counts moonq.Counts
---@field paused? boolean of a queue
---@field groups? moonq.Counted[] of a queue
---@field served? boolean of a group
---@field at_limit? boolean its due tasks wait for a limit on a whole type or queue
---@field queue? string of a group
---@field size? integer how many the nameless one stands for

---@class moonq.Census
---@field total moonq.Counts
---@field queues moonq.Counted[]
---@field is_old table<string, boolean> by status
---@field age? number of the oldest count, if that is old
---@field is_partial? boolean whether some status has not been counted yet

---@param sum moonq.Counts
---@param counts moonq.Counts
local function add(sum, counts)
  for name, count in pairs(counts) do
    sum[name] = name:find("^oldest") and math.max(sum[name] or 0, count) or sum[name] + count
  end
end

---@param list moonq.Counted[] also by name
---@param name string
---@param zeroes table the metatable of its counts
---@return moonq.Counted
local function entry(list, name, zeroes)
  if not list[name] then
    list[name] = { name = name, counts = setmetatable({}, zeroes), groups = {} }
    table.insert(list, list[name])
  end
  return list[name]
end

---@param figures table<string, moonq.Reading> the rows of sql/census.sql, by status
---@param paused string[]
---@return moonq.Census
function census.take(figures, paused)
  local none_pending = figures.pending.value and 0
  local zeroes = { __index = { due = none_pending, limited = none_pending } }
  local taken = { total = setmetatable({}, zeroes), queues = {}, is_old = {} }
  for _, status in ipairs(census.STATUSES) do
    local figure = figures[status]
    zeroes.__index[status], taken.is_old[status] = figure.value and 0, figure.is_old
    taken.age = figure.is_old and math.max(taken.age or 0, figure.age) or taken.age
    taken.is_partial = taken.is_partial or not figure.value
    for _, row in ipairs(figure.value or {}) do
      local queue = entry(taken.queues, row.queue, zeroes)
      local group = entry(queue.groups, row.type, zeroes)
      local counts = { [status] = row.count }
      if status == "pending" then
        counts.due, counts.oldest_due = row.due, row.oldest_due
        counts.limited, counts.oldest_limited = row.limited, row.oldest_limited
        group.at_limit, queue.at_limit = row.at_limit, queue.at_limit or row.at_limit
      end
      group.queue, group.served = row.queue, row.served
      add(taken.total, counts)
      add(queue.counts, counts)
      add(group.counts, counts)
    end
  end
  for _, name in ipairs(paused) do
    entry(taken.queues, name, zeroes).paused = true
  end
  return taken
end

---@param a moonq.Counted
---@param b moonq.Counted
---@return boolean
local function matters_more(a, b)
  if a.paused ~= b.paused then
    return a.paused == true
  end
  for _, name in ipairs { "due", "limited", "error", "running", "pending", "waiting", "done" } do
    if a.counts[name] ~= b.counts[name] then
      return a.counts[name] > b.counts[name]
    end
  end
  return a.name < b.name
end

--- Those that matter most, and then one without a name for the rest. They are in order of name, so
--- that a row keeps its place while its counts change.
---@param list moonq.Counted[]
---@param most integer
---@return moonq.Counted[]
function census.largest(list, most)
  local ranked = table.move(list, 1, #list, 1, {})
  table.sort(ranked, matters_more)
  local kept = table.move(ranked, 1, math.min(most, #ranked), 1, {})
  table.sort(kept, function(a, b)
    return a.name < b.name
  end)
  if #ranked > most then
    local rest = entry(kept, "", getmetatable(ranked[1].counts))
    rest.size, rest.queue, rest.served = #ranked - most, "", true
    for i = most + 1, #ranked do
      add(rest.counts, ranked[i].counts)
    end
  end
  return kept
end

return census
