-- The workloads about memory, connections and disk. Each takes a database and returns figures.
local cleanup = require "spec.support.cleanup"
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local eventually = require "spec.support.eventually"
local released = require "spec.support.released"
local host = require "spec.support.host"
local scale = require "spec.bench.scale"
local scratch = require "spec.support.scratch"
local usage = require "spec.bench.usage"
local uv = require "luv"

local footprint = { WAITS = 50000 }

local IDLE_SECONDS, STEADY_RATE = 4, 5000

local CONNECTIONS = [[pg_stat_activity where datname = current_database()
  and backend_type = 'client backend' and pid <> pg_backend_pid()]]

local SCHEMA_SIZE = [[
  select sum(pg_total_relation_size(oid))::float8 / 2 ^ 20 as mb
  from pg_class where relnamespace = 'moonq'::regnamespace and relkind = 'r']]

local function peak(samples, figure, first, last)
  local highest = 0
  for i = first or 1, last or #samples do
    highest = math.max(highest, samples[i][figure])
  end
  return highest
end

local function sampled_drain(db, count, options)
  local samples = {}
  function options.sample(worker)
    local sample = usage(worker)
    sample.connections = drain.count(db, CONNECTIONS)
    table.insert(samples, sample)
  end
  return drain.rate(db, count, options), samples
end

-- Growth is the peak in the last quarter of the drain over that in the first.
function footprint.long(db)
  local figures, samples = sampled_drain(db, 2000000, {})
  local quarter = (#samples + 3) // 4
  for figure, growth in pairs { pss_mb = "pss_growth", descriptors = "descriptor_growth" } do
    figures[figure] = peak(samples, figure, #samples - quarter + 1)
    figures[growth] = figures[figure] / peak(samples, figure, 1, quarter)
  end
  return figures
end

function footprint.wait(db)
  local plain = [[local sleep = require("moonq").sleep
    return { cooperative = true, run = function() sleep(0.1) end }]]
  local options = { handlers = { plain = plain }, concurrency = 1000 }
  local figures, samples = sampled_drain(db, footprint.WAITS, options)
  figures.pss_mb, figures.connections = peak(samples, "pss_mb"), peak(samples, "connections")
  return figures
end

local function logged_statements(db)
  local log = scratch.read(db.server.log)
  return select(2, log:gsub("LOG:  statement:", "")) + select(2, log:gsub("LOG:  execute", ""))
end

-- Statements are counted in the server's log, so only on a scratch server.
function footprint.idle(db)
  db:migrate()
  db.q:query(("alter database %s set log_statement = 'all'"):format(db.name))
  local worker = host.start(db, { plain = drain.EMPTY })
  drain.insert(db, 1)
  eventually(function()
    return drain.count(db, "moonq.tasks where status = 'done'") == 1
  end)
  uv.sleep(1000)
  local before = db.server.log and logged_statements(db)
  uv.sleep(IDLE_SECONDS * 1000)
  assert(#worker:children() == 1, "the idle host should have one runner")
  local statements = before and (logged_statements(db) - before) / IDLE_SECONDS
  return { pss_mb = usage(worker).pss_mb, statements_per_s = statements }
end

local function shorten_naptime(server)
  local function alter(change)
    server.q:query("alter system " .. change)
    server.q:query("select pg_reload_conf()")
  end
  alter("set autovacuum_naptime = '2s'")
  cleanup.defer(function()
    alter("reset autovacuum_naptime")
  end)
end

-- Returns the schema's size afterwards.
local function load_steadily(db, seconds)
  local started_at = core.now()
  for tenth = 1, seconds * 10 do
    drain.insert(db, STEADY_RATE // 10)
    uv.sleep(math.max(0, math.floor((started_at + tenth / 10 - core.now()) * 1000)))
  end
  return db.q:query(SCHEMA_SIZE)[1].mb
end

-- Growth is the size at the end over that halfway: 2 if nothing were reused.
function footprint.retention(db)
  if db.server.log then
    shorten_naptime(db.server)
  end
  db:migrate()
  db.q:query("select moonq.set_retention(done => '1 second')")
  host.start(db, { plain = drain.EMPTY }, "--concurrency", drain.CONCURRENCY)
  local halfway = load_steadily(db, scale(25))
  local final = load_steadily(db, scale(25))
  eventually(function()
    return drain.count(db, "moonq.tasks where status <> 'done'") == 0
  end)
  drain.expect(db, 0, "moonq.failures")
  local naptime = "select setting::int from pg_settings where name = 'autovacuum_naptime'"
  return {
    size_mb = final,
    size_growth = final / halfway,
    naptime_s = db.q:query(naptime)[1].setting,
  }
end

-- A quarter each is pending, in the future, parked under a tenant's limit, and done.
local FORMAT_1_TASKS = [[
  insert into moonq.tasks (type, payload, limit_key, run_at)
  select 'plain', %s, 'k' || n %% 10000, now() + (n %% 4 = 1)::int * interval '1 day'
  from generate_series(1, %d) n;
  select moonq.set_limit(type => 'plain', concurrency => 1, per_key => true);
  update moonq.tasks set status = 'waiting', _wait = 'limit' where _seq %% 4 = 2;
  update moonq.tasks set status = 'done', attempt = 1, finished_at = now() where _seq %% 4 = 3]]

function footprint.upgrade(db)
  local count = scale(1000000)
  released(db, 1)
  db.q:query(FORMAT_1_TASKS:format(drain.PAYLOAD, count))
  drain.settle(db)
  local started_at = core.now()
  db:migrate()
  local seconds = core.now() - started_at
  drain.expect(db, count, "moonq.tasks")
  return { seconds = seconds }
end

return footprint
