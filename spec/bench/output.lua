-- Tasks that emit: many at once, and one that a reader follows.
local connection = require "moonq.internal.db.connection"
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local eventually = require "spec.support.eventually"
local figures = require "spec.bench.figures"
local host = require "spec.support.host"
local records = require "moonq.internal.producer.records"
local scale = require "spec.bench.scale"
local uv = require "luv"

local output = {}

local TASKS, PER_SECOND, WARM_UP = 1000, 20, 2

-- It emits the time, on a fixed beat. After a delay it skips the beats that it has missed.
local STREAM = [[
  local moonq, now = require "moonq", require("moonq.core").now
  return { cooperative = true, timeout = "1h", run = function(task)
    local due_at = now() + math.random() * task.payload.every
    while now() < task.payload.ends_at do
      moonq.sleep(math.max(due_at - now(), 0))
      task:emit(now())
      due_at = math.max(due_at + task.payload.every, now())
    end
  end }]]

-- Every transaction that writes takes an id.
local WRITES = "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint as count"

-- `emitted_at` is on the server's clock, and $3 is how far that is ahead of the values'.
local EMITTED = [[
  select count(*),
    percentile_cont(0.99) within group (
      order by date_part('epoch', emitted_at) - $3 - value::float8
    ) as lag
  from moonq._output
  where value::float8 between $1 and $2]]

local function start(db, tasks, every, seconds)
  db:migrate()
  host.start(db, { stream = STREAM }, "--concurrency", tasks)
  local payload = ([['{"every": %f, "ends_at": %f}']]):format(every, core.now() + seconds)
  drain.insert(db, tasks, { type = "'stream'", payload = payload })
end

function output.crowd(db)
  local seconds = scale(10, 2)
  start(db, TASKS, 1 / PER_SECOND, WARM_UP + seconds + 0.5)
  uv.sleep(1000 * WARM_UP)
  local began_at, writes = core.now(), db.q:query(WRITES)[1].count
  uv.sleep(1000 * seconds)
  local ended_at, commits = core.now(), db.q:query(WRITES)[1].count - writes
  eventually(function()
    return drain.count(db, "moonq.tasks where status = 'done' and attempt = 1") == TASKS
  end)
  local ahead = db.q:query("select date_part('epoch', clock_timestamp()) as at")[1].at - core.now()
  local emitted = db.q:query(EMITTED, began_at, ended_at, ahead)[1]
  return {
    per_second = emitted.count / (ended_at - began_at),
    commits_per_s = commits / (ended_at - began_at),
    p99_lag_ms = 1000 * emitted.lag,
  }
end

-- The task emits more often than the host writes, so most values have to wait for a write.
function output.followed(db)
  start(db, 1, 0.013, scale(5, 1))
  local id, reader, waits = db.q:list()[1].id, connection.new(db.url), {}
  local task = records.follow(reader, id, 60, function()
    for _, row in ipairs(db.q:output(id, #waits)) do
      waits[row.seq] = 1000 * (core.now() - row.value)
    end
  end)
  reader:close()
  assert(task.status == "done", task.error)
  drain.expect(db, #waits, "moonq._output")
  local median, _, slowest = figures.median(waits)
  return { median_ms = median, slowest_ms = slowest }
end

return output
