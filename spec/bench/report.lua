-- Collects figures, and prints their medians and the targets.
local figures = require "spec.bench.figures"
local scratch = require "spec.support.scratch"
local setting = require "spec.support.setting"
local targets = require "spec.bench.targets"
local uv = require "luv"

local report = {}

local function say(format, ...)
  print((format:format(...):gsub(" +$", "")))
end

function report.heading(server, rounds, baseline)
  local model = scratch.read("/proc/cpuinfo"):match("model name%s*: ([^\n]+)")
  say("%d cores (%s)", uv.available_parallelism(), model or uv.os_uname().machine)
  say("PostgreSQL %s", server:show("server_version"))
  for _, name in ipairs { "fsync", "synchronous_commit", "shared_buffers", "max_wal_size" } do
    say("  %s = %s", name, server:show(name))
  end
  local scale = setting.amount("SCALE", 1)
  say("ROUNDS=%d SCALE=%g %s\n", rounds, scale, baseline and "BASELINE=" .. baseline or "")
end

function report.record(results, name, round, taken)
  local kept, words = results.figures[name] or {}, {}
  results.figures[name] = kept
  for _, figure in ipairs(figures.names(taken)) do
    kept[figure] = kept[figure] or {}
    kept[figure][round] = taken[figure]
    table.insert(words, figure .. "=" .. figures.format(taken[figure]))
  end
  say("round %d  %-32s %s", round, name, table.concat(words, " ", 1, math.min(#words, 7)))
end

function report.record_failure(results, name, round, problem)
  results.failures[name] = problem
  say("round %d  %-32s FAILED: %s", round, name, problem)
end

-- A baseline is compared with its twin, and any other subject with the workload's first.
local function print_figures(workload, measurement, results)
  local main, own = measurement.twin_of or workload[1], results.figures[measurement.name]
  for _, figure in ipairs(figures.names(own)) do
    local middle, least, most = figures.median(own[figure])
    local range = least < most and figures.format(least) .. " to " .. figures.format(most) or ""
    local times = measurement ~= main
      and figures.median_ratio(figures.by_round(results, main.name, figure), own[figure])
    local ratio = times and ("%s is %.2f of this"):format(main.subject, times) or ""
    say(
      "  %-22s %9s %-16s %-20s %s",
      measurement.subject,
      figures.format(middle),
      figure,
      range,
      ratio
    )
  end
  if results.failures[measurement.name] then
    say(
      "  %-22s FAILED: %s",
      measurement.subject,
      results.failures[measurement.name]:match("[^\n]*")
    )
  end
end

function report.summary(workloads, results)
  local measured = {}
  for _, workload in ipairs(workloads) do
    if workload.chosen[1] then
      table.insert(measured, workload)
      say("\n%s: %s", workload.name, workload.title)
    end
    for _, measurement in ipairs(workload.chosen) do
      print_figures(workload, measurement, results)
    end
  end
  targets.print(measured, results)
end

return report
