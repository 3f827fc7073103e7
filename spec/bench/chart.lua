-- Draws the server's processor time for each task, from the workloads `cost-100` and `cost-1000`.
-- docs/cost.svg is a copy of what this writes.
local figures = require "spec.bench.figures"

local WIDTH, LEFT, LONGEST_BAR, ROW = 640, 150, 390, 26

local GROUPS = {
  { workload = "cost-100", title = "At 100 tasks a second" },
  { workload = "cost-1000", title = "At 1,000 tasks a second" },
}

local SUBJECTS = {
  { name = "moonq", label = "moonq", colour = "#2f6fde" },
  { name = "graphile", label = "graphile-worker", colour = "#9aa3af" },
  { name = "moonq@baseline", label = "moonq 0.2.0", colour = "#9aa3af" },
}

local TITLE = "PostgreSQL's processor time for each task, from enqueue to done"

local SVG = [[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" role="img"
  font-family="sans-serif" font-size="14" fill="#1f2937">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#ffffff"/>
<text x="16" y="28" font-weight="bold">%s</text>
%s
</svg>
]]

local BAR = [[
<text x="%d" y="%d" text-anchor="end">%s</text>
<rect x="%d" y="%d" width="%.0f" height="18" fill="%s"/>
<text x="%.0f" y="%d">%s µs</text>]]

local function cost_of(results, group, subject)
  local values = figures.by_round(results, group.workload .. "/" .. subject.name, "server_us")
  return values and (figures.median(values))
end

local function highest_cost(results)
  local highest = 0
  for _, group in ipairs(GROUPS) do
    for _, subject in ipairs(SUBJECTS) do
      highest = math.max(highest, cost_of(results, group, subject) or 0)
    end
  end
  return highest
end

local function bar(y, subject, cost, highest)
  local length = LONGEST_BAR * cost / highest
  -- stylua: ignore
  return BAR:format(
    LEFT - 8, y, subject.label,
    LEFT, y - 14, length, subject.colour,
    LEFT + length + 8, y, figures.format(cost)
  )
end

-- Returns the SVG, or nil if neither workload has run.
return function(results)
  local highest, parts, y = highest_cost(results), {}, 28
  if highest == 0 then
    return nil
  end
  for _, group in ipairs(GROUPS) do
    y = y + ROW + 8
    table.insert(parts, ('<text x="16" y="%d">%s</text>'):format(y, group.title))
    for _, subject in ipairs(SUBJECTS) do
      local cost = cost_of(results, group, subject)
      if cost then
        y = y + ROW
        table.insert(parts, bar(y, subject, cost, highest))
      end
    end
  end
  return SVG:format(WIDTH, y + 20, TITLE, TITLE, table.concat(parts, "\n"))
end
