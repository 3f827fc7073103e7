-- What the specs of the SQL API and of flow control share.
--
--   local q, db = flow.start()            -- a new database, and a connection to it
--   flow.value(q, "select count(*) from moonq.tasks where type = $1", "feed")
--   flow.statuses(q, { a, b })            -- "done waiting"
--   flow.claim_all(q, "feed", "walk")     -- every task of these types that may start now
--   flow.sweep(q)                         -- one round of the chores that hosts do on a timer
local assert = require "luassert"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"

local flow = {}

function flow.connect(db, user)
  return host.connect { url = db:url_with { user = user } }
end

function flow.start()
  local db = database.create()
  return flow.connect(db), db
end

-- For a test of what holds only under PostgreSQL's default isolation, which HOSTILE=1 changes. At
-- a stricter level, a commit leaves waiting tasks for a worker to release, and a race is an error.
function flow.read_committed(q, db)
  local level = "set default_transaction_isolation = 'read committed'"
  q:query(("alter database %s %s; %s"):format(db.name, level, level))
end

function flow.value(q, sql, ...)
  local _, value = next(q:query(sql, ...)[1] or {})
  return value
end

function flow.count(q, rows, ...)
  return flow.value(q, "select count(*) from " .. rows, ...)
end

function flow.statuses(q, ids)
  local words = {}
  for index, id in ipairs(ids) do
    words[index] = flow.value(q, "select status from moonq.tasks where id = $1", id) or "gone"
  end
  return table.concat(words, " ")
end

function flow.claim(q, ...)
  return q:claim { types = { ... } }
end

function flow.claim_all(q, ...)
  local tasks = {}
  repeat
    local task = flow.claim(q, ...)
    table.insert(tasks, task)
  until not task
  return tasks
end

-- The ids that a lone worker runs, in order, until it finds nothing more.
function flow.drain(q, ...)
  local ids = {}
  repeat
    local task = flow.claim(q, ...)
    if task then
      table.insert(ids, task.id)
      task:complete()
    end
  until not task
  return ids
end

function flow.make_due(q, id)
  q:query("update moonq.tasks set run_at = now() where id = $1", id)
end

function flow.sweep(q)
  q:query("call moonq._sweep(60, 15, true, 2000, null, null, null, null, null)")
end

-- Healing makes up for a lost review within seconds, which would hide the fault from a test.
function flow.stop_healing(db)
  flow.connect(db):query("select pg_advisory_lock(moonq._lock_space(), 8)")
end

-- Ends the leases of all claims so far, as if their workers had died, and rescues their tasks.
function flow.lose_workers(q)
  q:query("update moonq._workers set expires_at = now() - interval '1 s'")
  flow.sweep(q)
end

function flow.refuses(message, q, sql, ...)
  local ok, problem = pcall(q.query, q, sql, ...)
  assert.is_false(ok, "accepted: " .. sql)
  assert.matches(message, tostring(problem), 1, true)
  return problem
end

-- Starts `sql` in a psql of its own, and returns that once the statement waits for a lock.
function flow.blocked(q, db, sql)
  local waiting = "pg_stat_activity where datname = $1 and wait_event_type = 'Lock'"
  local before, session = flow.count(q, waiting, db.name), db:session()
  session:write(sql .. ";\n")
  session:close_stdin()
  eventually(function()
    return flow.count(q, waiting, db.name) > before
  end)
  return session
end

function flow.until_count(expected, q, rows, ...)
  local parameters = table.pack(...)
  eventually(function()
    return assert.equal(expected, flow.count(q, rows, table.unpack(parameters, 1, parameters.n)))
  end)
end

-- Has a host load these handlers, so that what they declare takes effect, and run nothing.
function flow.declare(db, handlers)
  host.drain(db, handlers, "--queue", "none")
end

return flow
