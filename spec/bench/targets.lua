-- Judges the figures by the workloads' targets, and prints the verdicts.
local figures = require "spec.bench.figures"

local targets = {}

-- Less is better for every figure but these.
local MORE_IS_BETTER = { per_second = true, share = true }

-- These describe the conditions of a measurement, and are no result of it.
local CONDITIONS = { finished_per_s = true, naptime_s = true }

-- Two runs of one commit differ by this much, so "no worse" is called a tie within it.
local NOISE = 0.1

local function verdict_on(target, value)
  local least, most, noise = target.least or 0, target.most or math.huge, target.noise or 0
  if value >= least and value <= most then
    return "met"
  end
  return value >= least * (1 - noise) and value <= most * (1 + noise) and "tie" or "MISSED"
end

local function line_for(target, results)
  local values = figures.by_round(results, target.name, target[1])
  local value = values and figures.median(values)
  if target.over then
    value = figures.median_ratio(values, figures.by_round(results, target.over, target[1]))
  end
  local verdict = value and verdict_on(target, value) or "not run"
  if results.failures[target.name] or results.failures[target.over] then
    verdict = "FAILED"
  end
  return ("  %-7s %7s  %s %s: %s%s"):format(
    verdict,
    value and figures.format(value) or "",
    target.name,
    target[1],
    target.least and "at least " .. target.least or "at most " .. target.most,
    target.over and " times " .. target.over or ""
  )
end

local function has_must(workload, twin, figure)
  for _, target in ipairs(workload.must) do
    if target.over == twin.name and target[1] == figure then
      return true
    end
  end
  return false
end

-- A figure such as "ms of status=done" is a detail of another, such as "slowest_ms".
local function is_result(figure)
  return not CONDITIONS[figure] and not figure:find(" of ")
end

local function add_no_worse(list, workload, twin, results)
  local name = twin.twin_of.name
  for _, figure in ipairs(figures.names(results.figures[name] or results.figures[twin.name])) do
    if is_result(figure) and not has_must(workload, twin, figure) then
      local bound = MORE_IS_BETTER[figure] and "least" or "most"
      table.insert(list, { figure, [bound] = 1, name = name, over = twin.name, noise = NOISE })
    end
  end
end

-- A target for each figure that the baseline gave too, unless a "must" already compares the two.
local function no_worse(workload, results)
  local list = {}
  for _, measurement in ipairs(workload.chosen) do
    if measurement.twin_of then
      add_no_worse(list, workload, measurement, results)
    end
  end
  return list
end

local function listed_as(field)
  return function(workload)
    return workload[field]
  end
end

local SECTIONS = {
  { "Must", listed_as("must") },
  { "Must be no worse than the baseline", no_worse },
  { "Aim", listed_as("aim") },
  { "Other targets", listed_as("targets") },
}

function targets.print(workloads, results)
  for _, section in ipairs(SECTIONS) do
    local title, targets_of = table.unpack(section)
    local lines = {}
    for _, workload in ipairs(workloads) do
      for _, target in ipairs(targets_of(workload, results)) do
        table.insert(lines, line_for(target, results))
      end
    end
    if lines[1] then
      print(("\n%s\n%s"):format(title, table.concat(lines, "\n")))
    end
  end
end

return targets
