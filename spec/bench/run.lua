-- What `make bench` runs. Each round takes every chosen measurement once, in a fresh database, so
-- that drift in the machine falls on all subjects alike.
-- Reads ONLY (such as "drain,latency/moonq"), EXCEPT, ROUNDS, SCALE, BASELINE and BENCH_DATABASE.
local chart = require "spec.bench.chart"
local cleanup = require "spec.support.cleanup"
local copies = require "spec.bench.copies"
local report = require "spec.bench.report"
local scratch = require "spec.support.scratch"
local setting = require "spec.support.setting"

-- Every second round goes backwards, so that no subject always follows the same one.
local function due_in(round, workload)
  local due = {}
  for _, measurement in ipairs(workload.chosen) do
    if round == 1 or not measurement.once then
      table.insert(due, round % 2 == 0 and 1 or #due + 1, measurement)
    end
  end
  return due
end

-- An error may be a process, whose output is gone after the cleanup, so it is made text at once.
local function try(server, measurement)
  return xpcall(measurement.run, tostring, server:database(measurement.copy))
end

-- Each measurement gives a probe, and `in_turn` gives each probe a function that returns figures.
local function take_in_turn(server, measurements, in_turn, record)
  local _ <close> = cleanup.scope()
  local probes = {}
  for _, measurement in ipairs(measurements) do
    local ok, probe = try(server, measurement)
    if ok then
      probe.measurement = measurement
      table.insert(probes, probe)
    else
      record(measurement, false, probe)
    end
  end
  in_turn(probes)
  for _, probe in ipairs(probes) do
    record(probe.measurement, pcall(probe.figures))
  end
end

local function take_round(server, workload, round, results)
  local function record(measurement, ok, figures)
    local keep = ok and report.record or report.record_failure
    keep(results, measurement.name, round, figures)
  end
  local due = due_in(round, workload)
  if workload.in_turn then
    return take_in_turn(server, due, workload.in_turn, record)
  end
  for _, measurement in ipairs(due) do
    local _ <close> = cleanup.scope()
    record(measurement, try(server, measurement))
  end
end

local function save_chart(results)
  local svg, path = chart(results), os.getenv("MOONQ_BUILD") .. "/cost.svg"
  if svg then
    scratch.write(path, svg)
    print("\nThe chart is in " .. path)
  end
end

-- Returns whether every measurement could be taken.
local function main()
  local _ <close> = cleanup.scope()
  local rounds, baseline = setting.count("ROUNDS", 3), setting.text("BASELINE")
  local workloads = require "spec.bench.choice" {
    only = setting.text("ONLY"),
    except = setting.text("EXCEPT"),
    checkout = copies.checkout(),
    baseline = baseline and copies.commit(baseline),
  }
  local server = require("spec.bench.server").open(setting.text("BENCH_DATABASE"))
  report.heading(server, rounds, baseline)
  local results = { figures = {}, failures = {} }
  for round = 1, rounds do
    for _, workload in ipairs(workloads) do
      take_round(server, workload, round, results)
    end
  end
  report.summary(workloads, results)
  save_chart(results)
  return next(results.failures) == nil
end

io.stdout:setvbuf("line")
local ok, result = pcall(main)
if not ok then
  io.stderr:write("make bench: ", tostring(result), "\n")
end
os.exit(ok and result)
