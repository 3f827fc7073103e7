-- What `make test` runs: suite.lua [FILE or DIRECTORY]...
-- Gives each spec file a busted process and a scratch PostgreSQL, several at a time.
-- Reads FILTER (a Lua pattern for test names), JOBS, TIME_LIMIT (seconds for each file) and
-- HOSTILE (see hostile.lua). In a directory, it passes over the files in MOONQ_SLOW_SPECS.
local cleanup = require "spec.support.cleanup"
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local postgres = require "moonq.internal.devdb.postgres"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local shell = require "moonq.internal.util.shell"
local uv = require "luv"

-- Specs wait a good deal, so more run than there are cores.
local JOBS = tonumber(os.getenv("JOBS") or "") or math.min(2 * uv.available_parallelism() + 1, 8)
local TIME_LIMIT = tonumber(os.getenv("TIME_LIMIT") or "") or 400
local FILTER = (os.getenv("FILTER") or ""):match(".+")
local SANITIZED = os.getenv("MOONQ_SANITIZED")
-- Specs crash handlers and exhaust memory on purpose; those must end as they would without ASan.
local ASAN_OPTIONS = "handle_segv=0:allocator_may_return_null=1:print_suppressions=0"
local ROOM_FOR_SERVERS = 4 << 30
local TIMINGS = process.BUILD .. "/spec-timings"
local BUSTED = assert(package.searchpath("spec.support.run_busted", package.path))
local SUMMARY = "(%d+) success%a* / (%d+) failures? / (%d+) errors? / (%d+) pending[^\n]*\n"

local passed, failed, interrupted = 0, 0, false

local function lines_of(words)
  local _, output = shell.run(shell.join(words))
  return output:gmatch("[^\n]+")
end

local function slow_files()
  local files = {}
  for file in (os.getenv("MOONQ_SLOW_SPECS") or ""):gmatch("%S+") do
    files[assert(uv.fs_realpath(file))] = true
  end
  return files
end

local function find_specs(paths)
  local files, is_slow, left_out = {}, slow_files(), 0
  for _, path in ipairs(#paths > 0 and paths or { "spec" }) do
    assert(uv.fs_stat(path))
    local name = path:find("%.lua$") and "*" or "*_spec.lua"
    local find = { "find", path, "-name", "node_modules", "-prune", "-o", "-name", name, "-print" }
    for file in lines_of(find) do
      if file ~= path and is_slow[uv.fs_realpath(file)] then
        left_out = left_out + 1
      else
        table.insert(files, file)
      end
    end
  end
  if left_out > 0 then
    print(("Leaving %d slow files to `make test-slow`."):format(left_out))
  end
  return files
end

local function read_timings()
  local timings = {}
  for seconds, file in (scratch.read(TIMINGS) or ""):gmatch("(%S+) ([^\n]+)") do
    timings[file] = tonumber(seconds)
  end
  return timings
end

local function write_timings(timings)
  local lines = {}
  for file, seconds in pairs(timings) do
    table.insert(lines, ("%.1f %s\n"):format(seconds, file))
  end
  scratch.write(TIMINGS, table.concat(lines))
end

-- A file that has never run is judged by its size, and by whether it waits for faults.
local function sort_slowest_last(files, timings)
  local function cost(file)
    return timings[file] or uv.fs_stat(file).size / (file:find("/faults/") and 200 or 2000)
  end
  table.sort(files, function(a, b)
    return cost(a) < cost(b)
  end)
end

-- Servers leave their parent's process group, so those of a killed spec are found by their files.
local function stop_abandoned_servers(directory)
  for pid_file in lines_of { "find", directory, "-path", "*/postgres/data/postmaster.pid" } do
    pcall(function()
      postgres.open(pid_file:match("^(.*)/postgres/data/")):stop("immediate")
    end)
  end
end

local function directory_for_specs(parent)
  local directory = scratch.under(parent)
  assert(uv.fs_chmod(directory, tonumber("711", 8))) -- some specs drop root's privileges
  cleanup.defer(function()
    stop_abandoned_servers(directory)
  end)
  return directory
end

-- Each test's database is a copy of some hundred files, which is far cheaper in memory than on a
-- disk. In a container, /dev/shm is often too small for that.
local function place_for_servers()
  local memory = uv.fs_statfs("/dev/shm")
  return memory and memory.bavail * memory.bsize > ROOM_FOR_SERVERS and "/dev/shm" or uv.os_tmpdir()
end

-- Files that run side by side don't share a server. If they did, each one's new schemas would make
-- the others' sessions read their catalogs again, and its transactions would stall their vacuums.
local idle_servers = {}

local function start_server()
  local server = cluster.start { settings = { shared_preload_libraries = "plpgsql" } }
  uv.os_setenv("PG_BINDIR", server.server.bindir)
  database.create_template(server)
  return server
end

local function start_job(file)
  local command = { process.LUA, BUSTED, "--helper=spec/support/hooks.lua", file, detached = true }
  table.insert(command, "--output=plainTerminal")
  table.insert(command, FILTER and "--filter=" .. FILTER or nil)
  local job = { file = file, reports = scratch() }
  job.server = table.remove(idle_servers) or start_server()
  command.env = {
    MOONQ_TEST_PORT = tostring(job.server.port),
    ASAN_OPTIONS = SANITIZED and ASAN_OPTIONS .. ":log_path=" .. job.reports .. "/asan",
  }
  job.child, job.started = process.spawn(command), uv.hrtime()
  return job
end

-- What the sanitizers said about any process that the job started.
local function sanitizer_reports(job)
  local reports = {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(job.reports)) do
    local text = scratch.read(job.reports .. "/" .. name)
    table.insert(reports, (text:find("ERROR: ") or text:find("runtime error")) and text or nil)
  end
  return reports
end

local function report(job, seconds)
  local output = job.child.stdout .. job.child.stderr
  local successes, failures, errors, pending = output:match(SUMMARY)
  local good, bad = tonumber(successes or 0), (failures or 0) + (errors or 0)
  if bad == 0 and (job.child.code ~= 0 or not successes) then
    local reason = seconds > TIME_LIMIT and "ran out of time" or "exited with " .. job.child.code
    bad, output = 1, ("%s\n%s %s\n"):format(output, job.file, reason)
  end
  local reports = sanitizer_reports(job)
  bad, output = bad + #reports, output .. table.concat(reports, "\n", 1, math.min(#reports, 3))
  passed, failed = passed + good, failed + bad
  if good + bad > 0 or pending ~= "0" then
    local verdict = bad > 0 and "FAIL" or "ok"
    print(("%-4s %-52s %4d in %5.1f s"):format(verdict, job.file, good + bad, seconds))
    io.write(bad > 0 and output .. "\n" or (output:gsub("^[+.]*\n", ""):gsub(SUMMARY, "")))
    io.flush()
  end
end

-- Returns how long the job took, once it is over.
local function check(job)
  local seconds = (uv.hrtime() - job.started) / 1e9
  if seconds > TIME_LIMIT or not job.child:running() then
    job.child:destroy()
    process.kill(-job.child.pid, "KILL")
    table.insert(idle_servers, job.server)
    report(job, seconds)
    return seconds
  end
end

local function run_all(files)
  local timings, jobs = read_timings(), {}
  sort_slowest_last(files, timings)
  while (#files > 0 or #jobs > 0) and not interrupted do
    while #files > 0 and #jobs < math.max(JOBS, 1) do
      table.insert(jobs, start_job(table.remove(files)))
    end
    uv.sleep(50)
    for i = #jobs, 1, -1 do
      local seconds = check(jobs[i])
      if seconds then
        timings[table.remove(jobs, i).file] = seconds
      end
    end
  end
  if not FILTER then
    write_timings(timings)
  end
end

local function main()
  local _ <close> = cleanup.scope()
  local files = find_specs(arg)
  uv.os_setenv("MOONQ_TEST_SERVERS", directory_for_specs(place_for_servers()))
  uv.os_setenv("TMPDIR", directory_for_specs(uv.os_tmpdir()))
  idle_servers[1] = start_server()
  print("PostgreSQL " .. idle_servers[1]:psql("show server_version"))
  run_all(files)
  assert(not interrupted, "interrupted")
  assert(passed + failed > 0, "no test matched")
end

for name in pairs(uv.os_environ()) do
  if name == "DATABASE_URL" or name:find("^PG%u") or name:find("^OTEL_") then
    uv.os_unsetenv(name)
  end
end
for _, signal in ipairs { "sigint", "sigterm", "sighup", "sigpipe" } do
  uv.new_signal():start(signal, function()
    interrupted = true
  end)
end

local ok, problem = pcall(main)
if not ok then
  failed = failed + 1
  print(problem)
end
print(("%d passed, %d failed"):format(passed, failed))
os.exit(failed == 0)
