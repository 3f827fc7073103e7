-- Fills a queue, and times a host from its start until the last outcome is committed. The tasks
-- that are timed are the due ones whose type begins with "plain".
local core = require "moonq.core"
local host = require "spec.support.host"
local scale = require "spec.bench.scale"
local uv = require "luv"

local drain = {
  CONCURRENCY = 24,
  EMPTY = "return function() end",
  PAYLOAD = "jsonb_build_object('action', 'feed', 'animal', 'panda', 'n', n)",
}

-- A drain that is slower than this rate, and outlasts this many seconds, is cut short. Its figures
-- are then the rate so far and the number of tasks left.
local SLOWEST_RATE, PATIENCE = 2000, 45
local SAMPLE_EVERY = 0.5
local TIMED = "moonq.tasks where type like 'plain%' and run_at < now() + '1 hour'"
local DONE = TIMED .. " and status = 'done' and attempt = 1"

local BYTES = [[
  select (pg_current_wal_insert_lsn() - '0/0')::float8 as wal,
    pg_database_size(current_database()) as disk]]

-- A branch for each status, so that each has its index.
local UNFINISHED = ([[
  select from @ and status = 'running' union all
  select from @ and status = 'pending' union all
  select from @ and status = 'waiting' limit 1]]):gsub("@", { ["@"] = TIMED })

function drain.count(db, rows)
  return db.q:query("select count(*) from " .. rows)[1].count
end

function drain.expect(db, expected, rows)
  local found = drain.count(db, rows)
  assert(found == expected, ("expected %d rows in %s, but found %d"):format(expected, rows, found))
end

-- Inserts tasks in one statement. `columns` holds SQL, in which `n` is the task's number.
function drain.insert(db, count, columns)
  local all, names, values = { type = "'plain'", payload = drain.PAYLOAD }, {}, {}
  for name, value in pairs(columns or {}) do
    all[name] = value
  end
  for name, value in pairs(all) do
    table.insert(names, name)
    table.insert(values, value)
  end
  local statement = "insert into moonq.tasks (%s) select %s from generate_series(1, %d) n"
  db.q:query(statement:format(table.concat(names, ", "), table.concat(values, ", "), count))
end

function drain.settle(db)
  db.q:query("vacuum analyze")
  db.q:query("checkpoint")
end

-- Has a host load these handlers and run nothing, as before a service's first task.
function drain.declare(db, handlers)
  host.drain(db, handlers, "--queue", "none")
end

-- Leaves a transaction open, so that no row which changes from now on can be vacuumed away.
-- Returns a function that checks that it still is.
function drain.hold_snapshot(db)
  local holder = host.connect(db)
  holder:query("begin isolation level repeatable read; select 1")
  return function()
    local holding = "state = 'idle in transaction' and backend_xmin is not null"
    drain.expect(db, 1, "pg_stat_activity where datname = current_database() and " .. holding)
  end
end

function drain.stop(worker)
  worker:signal("TERM")
  assert(worker:wait() == 0, worker)
end

-- Looks at just one row while there is much to do, so as to take little from the host. Returns
-- nothing if the deadline comes first.
local function committed_at(db, worker, last, deadline, sample)
  local sample_at = core.now() + SAMPLE_EVERY
  local function pause(milliseconds)
    assert(worker:running(), worker)
    if sample and core.now() > sample_at then
      sample_at = core.now() + SAMPLE_EVERY
      sample(worker)
    end
    uv.sleep(milliseconds)
  end
  local unfinished = "select from moonq.tasks where id = $1 and finished_at is null"
  while core.now() < deadline and db.q:query(unfinished, last)[1] do
    pause(10)
  end
  while core.now() < deadline do
    local looked_at = core.now()
    if not db.q:query(UNFINISHED)[1] then
      return looked_at
    end
    pause(2)
  end
end

-- Takes `handlers`, `concurrency`, `env`, `before` (called just before the start), `sample` (called
-- with the host twice a second, and at the end) and `seconds`, after which to stop the host.
-- Returns the seconds, how many tasks were done in them, and how many were not.
function drain.time(db, options)
  local count = drain.count(db, TIMED)
  local last = db.q:query("select id from " .. TIMED .. " order by priority, _seq desc limit 1")[1]
  local directory = host.directory(options.handlers or { plain = drain.EMPTY })
  drain.settle(db)
  if options.before then
    options.before()
  end
  db.q:query("set enable_seqscan = off; set enable_bitmapscan = off; set jit = off")
  local started_at = core.now()
  local deadline = started_at + (options.seconds or math.max(PATIENCE, count / SLOWEST_RATE))
  local concurrency = options.concurrency or drain.CONCURRENCY
  local worker = host.spawn(db, directory, "--concurrency", concurrency, { env = options.env })
  local ended_at = committed_at(db, worker, last.id, deadline, options.sample)
  local seconds = (ended_at or core.now()) - started_at
  local done = ended_at and count or drain.count(db, DONE)
  if options.sample then
    options.sample(worker)
  end
  drain.stop(worker)
  db.q:query("reset all")
  if ended_at then
    drain.expect(db, count, DONE)
  end
  return seconds, done, count - done
end

-- The same, after `options.insert` (by default `drain.insert`) has added `count` tasks with
-- `options.columns`. Returns the figures, in which the bytes are for each task, from its INSERT to
-- its outcome.
function drain.rate(db, count, options)
  options = options or {}
  db:migrate()
  local before = db.q:query(BYTES)[1]
  local insert = options.insert or drain.insert
  insert(db, scale(count), options.columns)
  local seconds, done, left = drain.time(db, options)
  assert(done + left == scale(count), "some tasks were not timed")
  if left > 0 then
    return { per_second = done / seconds, tasks_left = left }
  end
  local after = db.q:query(BYTES)[1]
  return {
    per_second = done / seconds,
    wal_bytes = (after.wal - before.wal) / done,
    disk_bytes = (after.disk - before.disk) / done,
  }
end

return drain
