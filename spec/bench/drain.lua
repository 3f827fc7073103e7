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

local TIME_LIMIT, SAMPLE_EVERY = 900, 0.5
local TIMED = "moonq.tasks where type like 'plain%' and run_at < now() + '1 hour'"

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

-- Looks at just one row while there is much to do, so as to take little from the host.
local function committed_at(db, worker, last, sample)
  local deadline, sample_at = core.now() + TIME_LIMIT, core.now() + SAMPLE_EVERY
  local function pause(milliseconds)
    assert(worker:running() and core.now() < deadline, worker)
    if sample and core.now() > sample_at then
      sample_at = core.now() + SAMPLE_EVERY
      sample(worker)
    end
    uv.sleep(milliseconds)
  end
  while db.q:query("select from moonq.tasks where id = $1 and finished_at is null", last)[1] do
    pause(10)
  end
  while true do
    local looked_at = core.now()
    if not db.q:query(UNFINISHED)[1] then
      return looked_at
    end
    pause(2)
  end
end

-- Takes `handlers`, `concurrency`, `before` (called just before the start) and `sample` (called
-- with the host twice a second, and at the end). Returns the seconds, and how many were timed.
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
  local worker =
    host.spawn(db, directory, "--concurrency", options.concurrency or drain.CONCURRENCY)
  local seconds = committed_at(db, worker, last.id, options.sample) - started_at
  if options.sample then
    options.sample(worker)
  end
  worker:signal("TERM")
  assert(worker:wait() == 0, worker)
  db.q:query("reset all")
  drain.expect(db, count, TIMED .. " and status = 'done' and attempt = 1")
  return seconds, count
end

-- The same, after inserting `count` tasks with `options.columns`. Returns the figures.
function drain.rate(db, count, options)
  options = options or {}
  db.q:migrate()
  drain.insert(db, scale(count), options.columns)
  local seconds, timed = drain.time(db, options)
  assert(timed == scale(count), "some tasks were not timed")
  return { per_second = timed / seconds }
end

return drain
