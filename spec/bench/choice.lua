-- choice(options) gives the workloads, each with the measurements to take as `chosen`. A workload
-- named in `options.only` brings along the measurements that its targets compare it with, and
-- "must" and "aim" name the measurements that those targets need. Those in `options.except` are
-- left out. Each measurement of moonq gets the `copy` that it runs, and is followed by a twin for
-- `options.baseline`, if there is one.
local copies = require "spec.bench.copies"
local peers = require "spec.bench.peers"
local workloads = require "spec.bench.workloads"

local LEVELS = { "must", "aim", "targets" }

-- Every workload's targets of these levels.
local BY_LEVEL = { must = {}, aim = {} }

-- Gives each target the `name` of the measurement that it bounds.
local function index_targets(workload)
  for _, level in ipairs(LEVELS) do
    workload[level] = workload[level] or {}
    for _, target in ipairs(workload[level]) do
      target.name = workload.name .. "/" .. (target.of or workload[1].subject)
      target.over = target.over == "baseline" and target.name .. "@baseline" or target.over
      if BY_LEVEL[level] then
        table.insert(BY_LEVEL[level], target)
      end
    end
  end
end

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
    index_targets(workload)
  end
  return named, table.concat(names, ", ")
end

local NAMED, ALL = index()

local function add_measurements_of(targets, names)
  for _, target in ipairs(targets) do
    names[target.name], names[target.over or target.name] = true, true
  end
end

local function parse(variable, list)
  local names = {}
  for name in list:gmatch("[^,%s]+") do
    if BY_LEVEL[name] then
      add_measurements_of(BY_LEVEL[name], names)
    elseif NAMED[name] then
      names[name] = true
    else
      local advice = "give must, aim, WORKLOAD or WORKLOAD/SUBJECT; the workloads are " .. ALL
      error(("%s has the unknown name %q: %s"):format(variable, name, advice), 0)
    end
  end
  return names
end

local function with_comparisons(names)
  for _, workload in ipairs(workloads) do
    for _, level in ipairs(names[workload.name] and LEVELS or {}) do
      add_measurements_of(workload[level], names)
    end
  end
  return names
end

local function twin(measurement, copy)
  local own = { twin_of = measurement, copy = copy }
  own.name, own.subject = measurement.name .. "@baseline", measurement.subject .. "@baseline"
  return setmetatable(own, { __index = measurement })
end

-- An earlier release is built from the repository's history, so it runs only beside a baseline.
local function can_run(measurement, options)
  if measurement.commit then
    return options.baseline ~= nil
  end
  return not peers.NAMES[measurement.subject] or peers.prepare()
end

return function(options)
  local wanted = with_comparisons(parse("ONLY", options.only or ALL))
  local unwanted = parse("EXCEPT", options.except or "")
  for _, workload in ipairs(workloads) do
    workload.chosen = {}
    for _, measurement in ipairs(workload) do
      local is_wanted = (wanted[workload.name] or wanted[measurement.name])
        and not (unwanted[workload.name] or unwanted[measurement.name])
      if is_wanted and can_run(measurement, options) then
        measurement.copy = measurement.commit and copies.commit(measurement.commit)
          or options.checkout
        table.insert(workload.chosen, measurement)
        if options.baseline and not (measurement.rival or measurement.alone) then
          table.insert(workload.chosen, twin(measurement, options.baseline))
        end
      end
    end
  end
  return workloads
end
