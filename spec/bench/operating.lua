-- The workloads about finding and changing many tasks. Each takes a database and returns figures.
local cli = require "spec.support.cli"
local copies = require "spec.bench.copies"
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local json = require "moonq.json"
local process = require "spec.support.process"
local scale = require "spec.bench.scale"
local scratch = require "spec.support.scratch"

local operating = {}

local FILL = scratch.read(assert(package.searchpath("spec.bench.operating", "?.sql")))

-- While `moonq retry` runs, a host is given one task after another, and each is timed to its end.
function operating.retry(full_count)
  return function(db)
    local count = scale(full_count, 1000)
    db:migrate()
    drain.insert(db, count, { type = "'failed'", status = "'error'" })
    drain.settle(db)
    local worker = host.start(db, { plain = drain.EMPTY })
    local bystander = process.spawn(copies.script(db, "bystander"))
    bystander:wait_for("ready")
    local started_at, retrying = core.now(), cli.on(db).spawn("retry", "--type", "failed")
    assert(retrying:wait(900) == 0, retrying)
    local figures = { seconds = core.now() - started_at, longest_wait_ms = 0 }
    -- The task that is under way may be the one that was held up longest.
    local printed = #bystander.stdout
    eventually(function()
      return #bystander.stdout > printed
    end, 30)
    for wait in bystander.stdout:gmatch("waited (%S+)\n") do
      figures.longest_wait_ms = math.max(figures.longest_wait_ms, tonumber(wait))
    end
    drain.expect(db, count, "moonq.tasks where type = 'failed' and status = 'pending'")
    drain.stop(worker)
    return figures
  end
end

function operating.filters(bulk)
  return function(db)
    db:migrate()
    db.q:query(FILL, scale(2000000), bulk)
    drain.settle(db)
    return json.decode(process.output(copies.script(db, "filters")))
  end
end

return operating
