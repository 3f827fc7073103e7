--- moonq status
local codec = require "moonq.internal.util.codec"
local database = require "moonq.internal.cli.database"
local format = require "moonq.internal.cli.format"
local queue = require "moonq.internal.queue"
local records = require "moonq.internal.producer.records"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"

local WORKERS = ([[
  select name, is_host, types, queues, concurrency, listening, running, %s
  from moonq.workers w where is_live order by w.started_at]]):format(records.time("started_at"))

local RUN_TIMES = [[
  select queue, type,
    percentile_cont(0.5) within group (order by run_time) as median,
    percentile_cont(0.95) within group (order by run_time) as p95
  from moonq._timings
  where status in ('done', 'error') and finished_at > now() - interval '1 hour'
  group by queue, type]]

---@param status string
---@return moonq.Column
local function count_of(status)
  local function style(count)
    return count == 0 and "dim" or format.STATUS_STYLES[status]
  end
  return { status, right = true, style = style }
end

---@return string
local function warning()
  return "yellow"
end

-- stylua: ignore
local STATS_COLUMNS = {
  { "queue" }, { "type" }, count_of("pending"), count_of("waiting"), count_of("running"),
  count_of("done"), count_of("error"), count_of("cancelled"),
  { "oldest", title = "oldest due", right = true }, { "held", title = "limited", right = true },
  { "median", title = "median run", right = true }, { "p95", title = "p95 run", right = true },
  { "note", style = warning, whole = true },
}

-- stylua: ignore
local WORKER_COLUMNS = {
  { "name", title = "worker" }, { "load", title = "running", right = true }, { "started" },
  { "serves", title = "queues" }, { "note", style = warning }, { "handles", title = "types" },
}

---@param stats table[]
local function print_stats(stats)
  for _, row in ipairs(stats) do
    local notes = { row.paused and "paused" or nil }
    if not row.served and row.pending + row.waiting > 0 then
      table.insert(notes, "nobody serves it")
    end
    row.note = notes[1] and table.concat(notes, ", ")
    row.oldest = row.oldest_due_age and format.duration(row.oldest_due_age)
    row.held = row.oldest_limited_age
      and ("%d, oldest %s"):format(row.limited, format.duration(row.oldest_limited_age))
    row.median = row.median_run_time and format.duration(row.median_run_time)
    row.p95 = row.p95_run_time and format.duration(row.p95_run_time)
  end
  format.table(STATS_COLUMNS, stats)
end

---@param workers table[]
---@param since fun(time: string): string?
local function print_workers(workers, since)
  for _, worker in ipairs(workers) do
    worker.load = worker.running .. (worker.concurrency and "/" .. worker.concurrency or "")
    worker.started = since(worker.started_at)
    worker.serves = table.concat(worker.queues or { "all" }, ", ")
    table.sort(worker.types)
    worker.handles = table.concat(worker.types, ", ")
    worker.note = not worker.is_host and "module" or worker.listening == false and "only polls"
  end
  format.table(WORKER_COLUMNS, workers)
end

--- The rows of moonq.stats, with the run times of the tasks that finished in the last hour.
---@param db moonq.Connection
---@return table[]
local function read_stats(db)
  local stats, run_times = queue.new(db):stats(), {}
  for _, row in ipairs(db:select(RUN_TIMES)) do
    run_times[row.queue .. "\0" .. row.type] = row
  end
  for _, row in ipairs(stats) do
    local times = run_times[row.queue .. "\0" .. row.type] or {}
    row.median_run_time, row.p95_run_time = times.median, times.p95
  end
  return stats
end

---@param given table
local function status(given)
  local db = database.open(given)
  local stats, workers = read_stats(db), codec.array(db:select(WORKERS))
  local paused = db:select("select array(select queue from moonq._paused order by 1) as names")[1]
  if given.json then
    return format.json { stats = stats, workers = workers, paused = codec.array(paused.names) }
  elseif #stats > 0 then
    print_stats(stats)
  else
    terminal.print("There are no tasks.")
  end
  terminal.print("")
  if #paused.names > 0 then
    format.say("Paused queues: %s", table.concat(paused.names, ", "))
    terminal.print("")
  end
  if #workers > 0 then
    print_workers(workers, format.clock(db))
  else
    terminal.print("No worker is running. Start one with `moonq work`.")
  end
end

return {
  status = {
    description = "It marks the queues that are paused, and the types that no live worker serves. "
      .. "Run times are of the tasks that finished in the last hour, and cover every attempt.",
    examples = { "moonq status", "moonq status --json" },
    flags = { usage.JSON },
    run = status,
  },
}
