-- moonq's side of the workloads about plain speed. Each takes a database and returns figures.
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local pgbench = require "spec.bench.pgbench"
local scale = require "spec.bench.scale"
local uv = require "luv"

local speed = { TASKS = 200000, BEHIND = 100000, SAMPLES = 500 }

local TRANSACTIONS = 24000
local EFFECTS = "create table effects (task_id uuid not null)"

function speed.drain(db)
  return drain.rate(db, speed.TASKS)
end

function speed.recipe(db)
  return (pgbench.recipe(db, TRANSACTIONS // 2))
end

function speed.payload(db)
  local figures = drain.rate(db, speed.TASKS, {
    columns = { payload = "jsonb_build_object('text', repeat(md5(n::text), 32))" },
    handlers = {
      plain = "return function(task) return { text = task.payload.text:sub(1, 200) } end",
    },
  })
  drain.expect(db, scale(speed.TASKS), "moonq.tasks where length(result ->> 'text') = 200")
  return figures
end

function speed.snapshot(db)
  db.q:migrate()
  drain.insert(db, scale(speed.BEHIND), { type = "'unserved'" })
  drain.insert(db, scale(speed.BEHIND), { priority = "1", run_at = "now() + '1 day'" })
  local holder = db:session()
  local function hold_snapshot()
    holder:write("begin isolation level repeatable read; select 'holding';\n")
    holder:wait_for("holding")
  end
  local figures = drain.rate(db, speed.TASKS, { before = hold_snapshot })
  local holding =
    "pg_stat_activity where state = 'idle in transaction' and backend_xmin is not null"
  drain.expect(db, 1, holding .. " and datname = current_database()")
  return figures
end

function speed.spread(db)
  local handlers = {}
  for n = 0, 49 do
    handlers["plain" .. n] = drain.EMPTY
  end
  local columns = { type = "'plain' || n % 50", queue = "'q' || n / 50 % 5", priority = "n % 3" }
  return drain.rate(db, speed.TASKS, { handlers = handlers, columns = columns })
end

function speed.transactional(db)
  db.q:query(EFFECTS)
  local plain = [[return { transactional = true, run = function(task)
    task.db:query("insert into effects values ($1)", task.id)
  end }]]
  local figures = drain.rate(db, TRANSACTIONS, { handlers = { plain = plain } })
  drain.expect(db, scale(TRANSACTIONS), "effects")
  return figures
end

function speed.transactional_recipe(db)
  db.q:query(EFFECTS)
  local figures, total = pgbench.recipe(db, TRANSACTIONS, "insert into effects values (:id);")
  drain.expect(db, total, "effects")
  return figures
end

-- The producer and the handler read the same clock, which counts nanoseconds since boot.
function speed.latency(db)
  local count, sent_at, waits = scale(speed.SAMPLES, 50), {}, {}
  db.q:migrate()
  local plain = 'local now = require("moonq.core").now; return function() return now() end'
  host.start(db, { plain = plain }, "--concurrency", drain.CONCURRENCY)
  uv.sleep(500)
  for _ = 1, count do
    local moment = core.now()
    sent_at[db.q:query("select moonq.enqueue('plain', '{}') as id")[1].id] = moment
    uv.sleep(11)
  end
  eventually(function()
    return drain.count(db, "moonq.tasks where status = 'done'") == count
  end)
  for i, task in ipairs(db.q:query("select id, result from moonq.tasks")) do
    waits[i] = (task.result - sent_at[task.id]) * 1000
  end
  table.sort(waits)
  return { median_ms = waits[(count - 1) // 2 + 1], p99_ms = waits[(count - 1) * 99 // 100 + 1] }
end

local function time_bulk(db, enqueue)
  local count = scale(speed.TASKS)
  db.q:migrate()
  db.q:query("checkpoint")
  local started_at = core.now()
  enqueue(db, count)
  local seconds = core.now() - started_at
  drain.expect(db, count, "moonq.tasks where status = 'pending'")
  return { per_second = count / seconds }
end

function speed.insert(db)
  return time_bulk(db, drain.insert)
end

function speed.enqueue_many(db)
  return time_bulk(db, function(_, count)
    local tasks = {}
    for n = 1, count do
      tasks[n] = { type = "plain", payload = { action = "feed", animal = "panda", n = n } }
    end
    db.q:enqueue_many(tasks)
  end)
end

return speed
