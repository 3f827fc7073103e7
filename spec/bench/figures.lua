-- The figures that the rounds have given. A measurement returns a table of figures, whose names
-- end in their units. `results.figures[measurement][figure][round]` holds each.
local figures = {}

function figures.format(value)
  if value < 999.5 then
    return ("%.3g"):format(value)
  end
  local digits = ("%.0f"):format(value):reverse():gsub("%d%d%d", "%0,")
  return (digits:reverse():gsub("^,", ""))
end

function figures.names(of_measurement)
  local names = {}
  for name in pairs(of_measurement or {}) do
    table.insert(names, name)
  end
  table.sort(names)
  return names
end

function figures.by_round(results, name, figure)
  return results.figures[name] and results.figures[name][figure]
end

-- Also returns the least and the greatest.
function figures.median(values)
  local sorted = {}
  for _, value in pairs(values) do
    table.insert(sorted, value)
  end
  table.sort(sorted)
  return (sorted[(#sorted + 1) // 2] + sorted[#sorted // 2 + 1]) / 2, sorted[1], sorted[#sorted]
end

-- A machine's speed drifts, so only figures of the same round are divided.
function figures.median_ratio(values, divisors)
  local ratios = {}
  for round, value in pairs(values or {}) do
    local divisor = divisors and divisors[round]
    if divisor then
      table.insert(ratios, value == divisor and 1 or value / divisor)
    end
  end
  return ratios[1] and (figures.median(ratios))
end

return figures
