-- choice(only) gives the workloads, each with the measurements to take as `chosen`. A workload
-- named in `only` brings along the measurements that its targets compare it with.
local peers = require "spec.bench.peers"
local workloads = require "spec.bench.workloads"

local function index()
  local named, names = {}, {}
  for _, workload in ipairs(workloads) do
    named[workload.name] = workload
    table.insert(names, workload.name)
    for _, measurement in ipairs(workload) do
      measurement.subject, measurement.run = table.unpack(measurement)
      measurement.name = workload.name .. "/" .. measurement.subject
      named[measurement.name] = measurement
    end
  end
  return named, names
end

local function wanted_by(only)
  local named, names = index()
  local wanted = {}
  for name in (only or table.concat(names, ",")):gmatch("[^,%s]+") do
    if not named[name] then
      local advice = "give WORKLOAD or WORKLOAD/SUBJECT; the workloads are "
      error(
        ("ONLY has the unknown name %q: %s"):format(name, advice .. table.concat(names, ", ")),
        0
      )
    end
    wanted[name] = true
    for _, target in ipairs(named[name].targets or {}) do
      wanted[target.over or name] = true
    end
  end
  return wanted
end

return function(only)
  local wanted = wanted_by(only)
  for _, workload in ipairs(workloads) do
    workload.chosen = {}
    for _, measurement in ipairs(workload) do
      local is_wanted = wanted[workload.name] or wanted[measurement.name]
      if is_wanted and (not peers.NAMES[measurement.subject] or peers.prepare()) then
        table.insert(workload.chosen, measurement)
      end
    end
  end
  return workloads
end
