-- moonq's side of the workloads about plain speed. Each takes a database and returns figures.
local copies = require "spec.bench.copies"
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local pgbench = require "spec.bench.pgbench"
local process = require "spec.support.process"
local scale = require "spec.bench.scale"

local speed = { TASKS = 200000, BEHIND = 100000 }

local TRANSACTIONS, PROGRAMS = 24000, 10000
local EFFECTS = "create table effects (task_id uuid not null)"

function speed.drain(db)
  return drain.rate(db, speed.TASKS)
end

-- Each task has a transaction of its own. Filling isn't timed, so it doesn't wait for the disk.
local ENQUEUE_SINGLY = [[
  set synchronous_commit = off;
  do $$ begin
    for n in %d..%d by %d loop
      perform moonq.enqueue('plain', %s);
      commit;
    end loop;
  end $$]]

local function enqueue_singly(db, count)
  local sessions = { db:session(), db:session() }
  for first, session in ipairs(sessions) do
    session:write(ENQUEUE_SINGLY:format(first, count, #sessions, drain.PAYLOAD))
    session:close_stdin()
  end
  for _, session in ipairs(sessions) do
    assert(session:wait(900) == 0, session)
  end
end

function speed.singly(db)
  return drain.rate(db, 100000, { insert = enqueue_singly })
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
  local done = drain.count(db, "moonq.tasks where status = 'done'")
  drain.expect(db, done, "moonq.tasks where length(result ->> 'text') = 200")
  return figures
end

function speed.snapshot(db)
  db:migrate()
  drain.insert(db, scale(speed.BEHIND), { type = "'unserved'" })
  drain.insert(db, scale(speed.BEHIND), { priority = "1", run_at = "now() + '1 day'" })
  local check_snapshot
  local function hold_snapshot()
    check_snapshot = drain.hold_snapshot(db)
  end
  local figures = drain.rate(db, speed.TASKS, { before = hold_snapshot })
  check_snapshot()
  return figures
end

-- The same drain, of `count` tasks that have these columns.
function speed.with(columns, count)
  return function(db)
    return drain.rate(db, count or speed.TASKS, { columns = columns })
  end
end

-- There are more tasks than the host can run in the time.
function speed.queues(queues)
  return function(db)
    local figures = drain.rate(db, 20000, {
      columns = { queue = "'q' || n % " .. scale(queues) },
      handlers = { plain = 'return function() require("moonq").sleep(0.03) end' },
      seconds = scale(8),
    })
    return { per_second = figures.per_second }
  end
end

function speed.spread(db)
  local handlers = {}
  for n = 0, 49 do
    handlers["plain" .. n] = drain.EMPTY
  end
  local columns = { type = "'plain' || n % 50", queue = "'q' || n / 50 % 5", priority = "n % 3" }
  return drain.rate(db, speed.TASKS, { handlers = handlers, columns = columns })
end

local function drain_with_effects(count, plain)
  return function(db)
    db.q:query(EFFECTS)
    local figures = drain.rate(db, count, { handlers = { plain = plain } })
    drain.expect(db, drain.count(db, "moonq.tasks where status = 'done'"), "effects")
    drain.expect(db, 0, "(select from effects group by task_id having count(*) > 1) repeated")
    return figures
  end
end

speed.transactional = drain_with_effects(
  TRANSACTIONS,
  [[return { transactional = true, run = function(task)
    task.db:query("insert into effects values ($1)", task.id)
  end }]]
)

local BATCH = [[return {
  batch = { size = 500, wait = "200ms" }, transactional = true, run = function(batch) %s end,
}]]

speed.batches = drain_with_effects(
  TRANSACTIONS * 4,
  BATCH:format [[
    local ids = {}
    for i, task in ipairs(batch) do ids[i] = task.id end
    batch.db:query("insert into effects select unnest($1::uuid[])", ids)]]
)

speed.batches_row_by_row = drain_with_effects(
  TRANSACTIONS * 4,
  BATCH:format [[
    for _, task in ipairs(batch) do batch.db:query("insert into effects values ($1)", task.id) end]]
)

function speed.transactional_recipe(db)
  db.q:query(EFFECTS)
  local figures, total = pgbench.recipe(db, TRANSACTIONS, "insert into effects values (:id);")
  drain.expect(db, total, "effects")
  return figures
end

function speed.command(db)
  return drain.rate(db, PROGRAMS, { handlers = { plain = 'return { command = { "true" } }' } })
end

function speed.xargs()
  local count, started_at = scale(PROGRAMS), core.now()
  local command = { "xargs", "-n1", "-P" .. drain.CONCURRENCY, "true", timeout = 900 }
  command.stdin = ("x\n"):rep(count)
  process.output(command)
  return { per_second = count / (core.now() - started_at) }
end

-- `enqueue` returns the seconds that it took.
local function time_bulk(db, enqueue)
  local count = scale(speed.TASKS)
  db:migrate()
  db.q:query("checkpoint")
  local seconds = enqueue(count)
  drain.expect(db, count, "moonq.tasks where status = 'pending'")
  return { per_second = count / seconds }
end

function speed.insert(db)
  return time_bulk(db, function(count)
    local started_at = core.now()
    drain.insert(db, count)
    return core.now() - started_at
  end)
end

function speed.enqueue_many(db)
  return time_bulk(db, function(count)
    return tonumber(process.output(copies.script(db, "enqueue_many", tostring(count))))
  end)
end

return speed
