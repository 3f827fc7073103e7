--- How each type is doing now, beside an hour and a day ago.
local types = {}

--- How much time each of the three periods covers.
types.SPANS = {
  quarter = { seconds = 900, words = "15 minutes" },
  hour = { seconds = 3600, words = "hour" },
}

--- A figure stands out once it is this many times what it was, and has risen by at least so much.
local WORSE = 2
local LEAST_RISE = {
  failure_rate = 0.05,
  median_wait = 1,
  p95_wait = 1,
  median_run = 0.1,
  p95_run = 0.1,
}

---@class moonq.TypeFigures
---@field name string
---@field backlog integer its tasks that are due or limited
---@field periods table[] now, an hour ago and a day ago: a row of sql/types.sql, or nil for none
---@field is_worse table<string, boolean> by figure

--- The figures that are far worse now than in each earlier period that has them.
---@param periods table[]
---@return table<string, boolean>
local function find_worse(periods)
  local now, hour, day, is_worse = periods[1] or {}, periods[2] or {}, periods[3] or {}, {}
  for name, least_rise in pairs(LEAST_RISE) do
    local before = (hour[name] or day[name]) and math.max(hour[name] or 0, day[name] or 0)
    is_worse[name] = before
      and now[name]
      and now[name] >= math.max(WORSE * before, before + least_rise)
  end
  return is_worse
end

---@param a moonq.TypeFigures
---@param b moonq.TypeFigures
---@return boolean
local function is_busier(a, b)
  local busy_a, busy_b = (a.periods[1] or {}).busy or 0, (b.periods[1] or {}).busy or 0
  if busy_a ~= busy_b then
    return busy_a > busy_b
  end
  return a.backlog > b.backlog or a.backlog == b.backlog and a.name < b.name
end

--- The types that took the most of the workers' time, in order of name. One that finishes nothing
--- is there if it has a backlog.
---@param rows table[] of sql/types.sql
---@param pending table[] of sql/census.sql
---@param part string of a name, in lower case
---@param most integer
---@return moonq.TypeFigures[]
---@return integer total how many there are
function types.compare(rows, pending, part, most)
  local by_name, all = {}, {}
  local function named(name)
    if not by_name[name] then
      by_name[name] = { name = name, backlog = 0, periods = {} }
      all[#all + 1] = name:lower():find(part, 1, true) and by_name[name] or nil
    end
    return by_name[name]
  end
  for _, row in ipairs(rows) do
    local attempts = row.done + row.failures
    row.failure_rate = attempts > 0 and row.failures / attempts or nil
    named(row.type).periods[row.period] = row
  end
  for _, row in ipairs(pending) do
    if row.due + row.limited > 0 then
      named(row.type).backlog = named(row.type).backlog + row.due + row.limited
    end
  end
  table.sort(all, is_busier)
  local shown = table.move(all, 1, math.min(most, #all), 1, {})
  table.sort(shown, function(a, b)
    return a.name < b.name
  end)
  for _, one in ipairs(shown) do
    one.is_worse = find_worse(one.periods)
  end
  return shown, #all
end

return types
