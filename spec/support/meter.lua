-- Counts what the database does for some clients, with pg_stat_statements. Unlike seconds, these
-- counts don't depend on the machine or its load.
--
--   local db = database.create { cluster = meter.start_cluster() }
--   local m = meter.new(db)
--   host.drain(m, handlers)            -- whatever connects to m.url is counted; so is m.q
--   local cost = m:read()              -- .buffers, .statements and .rows, since m:reset()
--   meter.new(db, { nested = true })   -- .statements also counts those in functions and triggers
--   m:commits()                        -- the server's commits that wrote, by whichever client
--   m:read("%claim%")                  -- only of the statements that are LIKE this
--   m:buffers_for_tasks()              -- without those of what a worker does by the clock
--   local cost = m:measure(function() m.q:enqueue("feed") end)   -- resets, calls and reads
--
-- A statement counts once it has ended, with all that its functions and triggers did. Deferred
-- triggers count only inside an explicit transaction, or with `nested`. A connection's first
-- statements also read the catalogs, which costs some thousands of buffers.
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local host = require "spec.support.host"
local setting = require "spec.support.setting"

local meter = {}

local SET_UP = [[
  create extension if not exists pg_stat_statements;
  alter role @ superuser;
  alter role @ set pg_stat_statements.track = '%s']]

-- A statement's buffers include those of the statements within it.
local TOTALS = [[
  select coalesce(sum(shared_blks_hit + shared_blks_read) filter (where toplevel), 0)::bigint
      as buffers,
    coalesce(sum(calls), 0)::bigint as statements, coalesce(sum(rows), 0)::bigint as rows
  from pg_stat_statements
  where dbid = $1::oid and $2::oid in (userid, 0) and query like $3
    and query not like all ($4::text[])]]

-- How often a worker does these depends on the time that has passed, and so on the machine.
local BY_THE_CLOCK = {
  "call moonq._sweep(%",
  "%moonq._beat(%",
  "%moonq._renew(%",
  "%moonq._audit(%",
  "%moonq._database_problems(%",
}

local IDS = [[
  select oid::bigint as database, $1::text::regrole::oid::bigint as role
  from pg_database where datname = current_database()]]

local NEXT_XID = "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint as xid"

-- A subtransaction has an id of its own, but the commit time of its parent.
local COMMITS = [[
  select count(distinct pg_xact_commit_timestamp(xid::text::xid)) as commits
  from generate_series($1::bigint, $2::bigint - 1) xid]]

local Meter = {}
Meter.__index = Meter

function meter.start_cluster()
  local settings = { autovacuum = "off", shared_preload_libraries = "pg_stat_statements" }
  settings.track_commit_timestamp = "on"
  settings["pg_stat_statements.track"] = "none"
  local server = cluster.start { settings = settings }
  database.create_template(server)
  return server
end

function meter.new(db, options)
  local role, reader = db:create_role(), host.connect { url = db:url_with { user = "postgres" } }
  local nested = options and options.nested
  reader:query(SET_UP:gsub("@", role):format(nested and "all" or "top"))
  local self = setmetatable({ url = db:url_with { user = role }, role = role }, Meter)
  -- Statements within an entry point are recorded as its owner's. An id of 0 stands for any role.
  local ids = reader:query(IDS, role)[1]
  self.database_id, self.role_id = ids.database, nested and 0 or ids.role
  self.reader, self.q = reader, host.connect(self)
  return self
end

function Meter:reset()
  self.first_xid = self.reader:query(NEXT_XID)[1].xid
  self.reader:query(
    "select pg_stat_statements_reset($1::oid, $2::oid)",
    self.role_id,
    self.database_id
  )
end

function Meter:read(pattern)
  return self.reader:query(TOTALS, self.database_id, self.role_id, pattern or "%", {})[1]
end

function Meter:buffers_for_tasks()
  return self.reader:query(TOTALS, self.database_id, self.role_id, "%", BY_THE_CLOCK)[1].buffers
end

function Meter:commits()
  local next_xid = self.reader:query(NEXT_XID)[1].xid
  return self.reader:query(COMMITS, self.first_xid, next_xid)[1].commits
end

function Meter:measure(action)
  self:reset()
  action()
  local cost = self:read()
  assert(cost.statements > 0, "the meter counted nothing: connect through its url")
  return cost
end

-- A cost that follows the size grows tenfold, and deeper indexes add a little.
function meter.expect_flat(size, buffers_at)
  local small, large = buffers_at(size), buffers_at(10 * size)
  assert(small > 0, "the meter counted nothing")
  local report = ("%.0f at %d, and %.0f at %d"):format(small, size, large, 10 * size)
  if setting.text("SHOW_COSTS") then
    print(report)
  end
  if large > 2 * small then
    error("the cost grew: " .. report, 2)
  end
end

return meter
