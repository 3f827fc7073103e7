-- The workloads about keys, limits and dependencies. Each takes a database and returns figures.
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local scale = require "spec.bench.scale"
local speed = require "spec.bench.speed"

local flow = {}

local BLOCKED, KEYS = 100000, 100

local FEATURED = [[return {
  cron = "* * * * *", topics = { "news" }, run = function() end,
  limits = { { concurrency = 5 }, { rate = "1000/s", per_key = true } },
}]]

-- One in fifty is due, so that these features are at work during the drain.
local KEYED = [[
  select count(moonq.enqueue('featured', serial_key => 's' || n % 100, limit_key => 'l' || n % 10,
    unique_key => 'u' || n, delay => case when n > $1::int / 50 then interval '1 day' end))
  from generate_series(1, $1::int) n]]

function flow.features(db)
  db.q:migrate()
  db.q:query(KEYED, scale(5000, 50))
  db.q:query("select moonq.schedule('report', '* * * * *', 'featured')")
  db.q:query("select moonq.enqueue('featured', debounce_key => 'd', delay => '1 day')")
  local handlers = { plain = drain.EMPTY, featured = FEATURED }
  return drain.rate(db, speed.TASKS, { handlers = handlers })
end

-- The host serves the blocked tasks too, and finds them first in line, so the time includes
-- whatever it takes to set them aside, unless `prepare` has done that.
local function drain_past_blocked(db, columns, let_through, prepare)
  columns.type = "'blocked'"
  drain.insert(db, scale(BLOCKED, KEYS), columns)
  local handlers = { plain = drain.EMPTY, blocked = drain.EMPTY }
  if prepare then
    prepare(handlers)
  end
  local figures = drain.rate(db, speed.TASKS, { handlers = handlers })
  local ran = drain.count(db, "moonq.tasks where type = 'blocked' and attempt > 0")
  assert(ran <= let_through, ran .. " tasks ran that should have been blocked")
  return figures
end

function flow.blocked_on_keys(db)
  db.q:migrate()
  local key = "'k' || n % " .. KEYS
  drain.insert(db, KEYS, { type = "'blocked'", serial_key = key, run_at = "now() + '1 day'" })
  return drain_past_blocked(db, { serial_key = key }, 0)
end

function flow.blocked_on_limit(db)
  db.q:migrate()
  db.q:set_limit { type = "blocked", rate = "1/h" }
  return drain_past_blocked(db, {}, 1)
end

-- These keep running, five at a time, so their limit opens and closes all through the drain.
function flow.blocked_on_slots(db)
  db.q:migrate()
  db.q:set_limit { type = "blocked", concurrency = 5 }
  return drain_past_blocked(db, {}, BLOCKED)
end

-- Each tenant may run one task. `tenant` is SQL for its number.
local function drain_past_tenants(db, tenants, tenant, prepare)
  db.q:migrate()
  db.q:set_limit { type = "blocked", rate = "1/h", per_key = true }
  return drain_past_blocked(db, { limit_key = "'k' || " .. tenant }, tenants, prepare)
end

-- The tenants' tasks are interleaved.
function flow.blocked_on_tenants(tenants)
  return function(db)
    return drain_past_tenants(db, tenants, "n % " .. tenants)
  end
end

-- Each tenant's tasks follow the last one's.
function flow.blocked_on_batches(tenants)
  return function(db)
    local tenant = ("(n - 1)::bigint * %d / %d"):format(tenants, scale(BLOCKED, KEYS))
    return drain_past_tenants(db, tenants, tenant)
  end
end

-- An earlier host has set them aside.
function flow.behind_parked_tenants(db)
  return drain_past_tenants(db, KEYS, "n % " .. KEYS, function(handlers)
    local worker = host.start(db, handlers, "--concurrency", drain.CONCURRENCY)
    eventually(function()
      return drain.count(db, "moonq.tasks where status in ('pending', 'running')") == 0
    end)
    worker:signal("TERM")
    assert(worker:wait() == 0, worker)
  end)
end

function flow.serial(db)
  return drain.rate(db, 100000, { columns = { serial_key = "'k' || n % " .. scale(10000) } })
end

-- The cost is that of enqueueing the last task, and of running them all.
function flow.fan_in(count)
  return function(db)
    db.q:migrate()
    drain.insert(db, scale(count))
    local started_at = core.now()
    db.q:query("select moonq.enqueue('plain', after => array(select id from moonq.tasks))")
    local enqueueing = core.now() - started_at
    return { seconds = enqueueing + drain.time(db, {}) }
  end
end

return flow
