-- What `make bench` runs. Each round takes every chosen measurement once, in a fresh database, so
-- that drift in the machine falls on all subjects alike.
-- Reads ONLY (such as "drain,latency/moonq"), ROUNDS, SCALE and BENCH_DATABASE.
local cleanup = require "spec.support.cleanup"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local setting = require "spec.support.setting"

-- From here on, the program and the module are those of the installed copy.
local function install()
  local prefix = scratch()
  process.output { "make", "install", "PREFIX=" .. prefix }
  process.MOONQ = prefix .. "/bin/moonq"
  local paths = ("@/?.lua;@/?/init.lua;"):gsub("@", prefix .. "/share/lua/5.4")
  package.path = paths .. package.path
  package.cpath = prefix .. "/lib/lua/5.4/?.so;" .. package.cpath
end

local function main()
  local _ <close> = cleanup.scope()
  local rounds = setting.count("ROUNDS", 3)
  install()
  local report = require "spec.bench.report"
  local workloads = require("spec.bench.choice")(setting.text("ONLY"))
  local server = require("spec.bench.server").open(setting.text("BENCH_DATABASE"))
  report.heading(server, rounds)
  local results = {}
  for round = 1, rounds do
    for _, workload in ipairs(workloads) do
      for _, measurement in ipairs(workload.chosen) do
        if round == 1 or not measurement.once then
          local _ <close> = cleanup.scope()
          report.record(results, measurement.name, round, measurement.run(server:database()))
        end
      end
    end
  end
  report.summary(workloads, results)
end

io.stdout:setvbuf("line")
local ok, problem = pcall(main)
if not ok then
  io.stderr:write("make bench: ", tostring(problem), "\n")
end
os.exit(ok)
