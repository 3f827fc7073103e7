-- The workloads under a steady load: tasks that come one at a time, at random moments, and mostly
-- find the worker idle. Each takes a database and returns figures.
local copies = require "spec.bench.copies"
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local peers = require "spec.bench.peers"
local pgbench = require "spec.bench.pgbench"
local process = require "spec.support.process"
local processor = require "spec.bench.processor"
local scale = require "spec.bench.scale"
local uv = require "luv"

local load = {}

-- The first second is left out: in it, connections open and plan their statements.
local WARM_UP_SECONDS = 1
local COST_SECONDS, BESIDE_SECONDS = 4, 3

-- Enough that a host is always busy, and little enough that two cores have time to spare.
local BESIDE_RATE = 500

local MOONQ = {
  enqueue = pgbench.ENQUEUE,
  finished = "select count(*) from moonq.tasks where type = 'plain' and status = 'done'",
  unfinished = "moonq.tasks where type = 'plain' and status <> 'done'",
}

function MOONQ.start(db)
  db:migrate()
  host.start(db, { plain = drain.EMPTY, other = drain.EMPTY }, "--concurrency", drain.CONCURRENCY)
end

-- It deletes a finished job, and numbers its jobs from 1.
local GRAPHILE = {
  enqueue = pgbench.ADD_JOB,
  finished = [[
    select pg_sequence_last_value(pg_get_serial_sequence('graphile_worker._private_jobs', 'id'))
      - count(*) as count
    from graphile_worker._private_jobs]],
  unfinished = "graphile_worker._private_jobs",
}

function GRAPHILE.start(db)
  peers.spawn(db, "graphile", "work", {}):wait_for("ready")
end

-- Returns what `measure` does, which is called once the load is under way.
local function under_load(db, queue, rate, measure)
  queue.start(db)
  local producers = pgbench.start_steady(db, queue.enqueue, rate)
  uv.sleep(WARM_UP_SECONDS * 1000)
  local figures = measure()
  assert(producers:running(), producers)
  producers:destroy()
  eventually(function()
    return drain.count(db, queue.unfinished) == 0
  end)
  return figures
end

-- `server_us` is the server's processor time for each task, from its enqueue to its outcome.
local function cost(queue, rate)
  return function(db)
    assert(db.server.log, "processor time is counted only on the scratch server")
    local function sample()
      return { tasks = db.q:query(queue.finished)[1].count, used = processor(db), at = core.now() }
    end
    return under_load(db, queue, rate, function()
      local first = sample()
      uv.sleep(scale(COST_SECONDS) * 1000)
      local last = sample()
      local tasks = last.tasks - first.tasks
      assert(tasks > 0, "no task was finished")
      return {
        server_us = (last.used - first.used) / tasks * 1e6,
        finished_per_s = tasks / (last.at - first.at),
      }
    end)
  end
end

function load.moonq(rate)
  return cost(MOONQ, rate)
end

function load.graphile(rate)
  return cost(GRAPHILE, rate)
end

function load.round_trips(db)
  return under_load(db, MOONQ, BESIDE_RATE, function()
    local rate = process.output(copies.script(db, "round_trips", tostring(scale(BESIDE_SECONDS))))
    return { per_second = tonumber(rate) }
  end)
end

function load.serial_key(db)
  return under_load(db, MOONQ, BESIDE_RATE, function()
    local seconds = scale(BESIDE_SECONDS)
    local count = seconds * 2000
    drain.insert(db, count, { type = "'other'", serial_key = "'one'" })
    local started_at = core.now()
    uv.sleep(seconds * 1000)
    local done = drain.count(db, "moonq.tasks where type = 'other' and status = 'done'")
    assert(done < count, "the key's tasks ran out too soon")
    return { per_second = done / (core.now() - started_at) }
  end)
end

return load
