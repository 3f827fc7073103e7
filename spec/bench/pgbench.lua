-- The measurements that pgbench drives: the one-row recipe, and producers.
local drain = require "spec.bench.drain"
local peers = require "spec.bench.peers"
local process = require "spec.support.process"
local scale = require "spec.bench.scale"
local scratch = require "spec.support.scratch"

local pgbench = {
  ENQUEUE = "select moonq.enqueue('plain', '{}')",
  ADD_JOB = "select graphile_worker.add_job('plain', '{}')",
}

local PRODUCERS, STEADY_PRODUCERS = 16, 4

local RECIPE_TABLE = [[
  create table tasks (
    id uuid primary key default gen_random_uuid(), status text not null default 'pending',
    payload jsonb not null, created_at timestamptz not null default clock_timestamp());
  create index on tasks (created_at) where status = 'pending';
  insert into tasks (payload) select %s from generate_series(1, %d) n]]

local RECIPE = [[
begin;
select id, payload from tasks where status = 'pending' order by created_at
limit 1 for update skip locked \gset
%s
update tasks set status = 'done' where id = :id;
commit;
]]

local function command_for(db, script, clients, ...)
  local file = scratch { script = script } .. "/script"
  local command = { os.getenv("PG_BINDIR") .. "/pgbench", "-nMprepared", "-j2", "-f", file, ... }
  table.move({ "-c" .. clients, db.url }, 1, 2, #command + 1, command)
  command.timeout = math.huge
  return command
end

-- Runs the script `rate` times a second until the process is destroyed. The moments are random,
-- but the same for every subject.
function pgbench.start_steady(db, script, rate)
  drain.settle(db)
  return process.spawn(
    command_for(db, script, STEADY_PRODUCERS, "-R" .. rate, "-T3600", "--random-seed=1")
  )
end

-- Returns the rate, without the time to connect, and how many times the script ran.
function pgbench.run(db, script, clients, ...)
  drain.settle(db)
  local output = process.output(command_for(db, script, clients, ...))
  local total = tonumber(output:match("actually processed: (%d+)"))
  return { per_second = tonumber(output:match("tps = (%S+)")) }, total
end

-- A transaction for each task, which also runs `work`.
function pgbench.recipe(db, count, work)
  local each = scale(count // drain.CONCURRENCY)
  db:psql(RECIPE_TABLE:format(drain.PAYLOAD, each * drain.CONCURRENCY))
  local figures, total = pgbench.run(db, RECIPE:format(work or ""), drain.CONCURRENCY, "-t" .. each)
  drain.expect(db, each * drain.CONCURRENCY, "tasks where status = 'done'")
  return figures, total
end

local function produce(db, statement, rows)
  local figures, total = pgbench.run(db, statement, PRODUCERS, "-T" .. scale(3))
  drain.expect(db, total, rows)
  return figures
end

function pgbench.enqueue(db)
  db:migrate()
  return produce(db, pgbench.ENQUEUE, "moonq.tasks")
end

function pgbench.add_job(db)
  peers.run(db, "graphile", "migrate", {})
  return produce(db, pgbench.ADD_JOB, "graphile_worker.jobs")
end

return pgbench
