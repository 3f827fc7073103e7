-- What the storm rages over: a PostgreSQL, and four hosts that each reach it through a proxy. Two
-- of those lead to a PgBouncer, which a bystander uses too.
local cluster = require "spec.support.cluster"
local core = require "moonq.core"
local database = require "spec.support.database"
local diary = require "spec.faults.chaos.handlers._diary"
local eventually = require "spec.support.eventually"
local free_port = require "spec.support.free_port"
local host = require "spec.support.host"
local pgbouncer = require "spec.support.pgbouncer"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local scratch = require "spec.support.scratch"
local shop = require "spec.support.shop"
local uv = require "luv"

local world = { HOSTS = 4, LEASE = 2, HOME = "spec/faults/chaos" }

local SERVER = {
  fsync = "on",
  max_connections = 100,
  wal_keep_size = "256MB",
  authentication_timeout = "5s", -- a shutdown may wait this long for a connection on a silent link
}
-- The pool has room for two hosts at their cap, for what a dead one has left, and for little else.
local POOLER = {
  default_pool_size = 36,
  query_wait_timeout = 5,
  server_login_retry = 0,
  connect_query = "set search_path = shop, public; prepare mine as select 1",
}
local FLAGS = { "--concurrency", 8, "--connections", 8, "--lease", world.LEASE, "--grace", 0.5 }

local World = {}
World.__index = World

local function start_host(self, seat)
  local flags = {
    { env = self.env, under = seat.confinement },
    "--poll",
    seat.is_pooled and 0.2 or 1,
    table.unpack(FLAGS),
  }
  seat.host = host.spawn(seat.link, world.HOME .. "/handlers", table.unpack(flags))
  seat.host.may_exit_with = {}
  table.insert(self.hosts, seat.host)
end

-- A host may fail to start while its database is out of reach, but must outlast anything later.
-- One that is shut down during an outage says that it leaves outcomes unwritten, and exits with 1.
local function replace_ended_hosts(self)
  for _, seat in ipairs(self.seats) do
    if not seat.host:running() then
      local had_started = seat.host.stderr:find(" started ")
      local gave_up = seat.host.code == 1 and seat.host.stderr:find("could not be written, so")
      assert(not had_started or seat.host.may_exit_with[gave_up and 0 or seat.host.code], seat.host)
      start_host(self, seat)
    end
  end
end

-- PgBouncer 1.18 to 1.20 crash if a client is killed or cut off in the middle of a cancel.
local function replace_crashed_pooler(self)
  local pooler = self.pooler.process
  if not pooler:running() then
    local has_that_fault = pooler.stderr:find("PgBouncer 1%.1[89]%.")
      or pooler.stderr:find("PgBouncer 1%.20%.")
    assert(has_that_fault and pooler.stderr:find("FATAL @[^\n]*bad %a* ?state"), pooler)
    print("          PgBouncer crashed on a cancel that was cut off, and is started again")
    self.pooler:start()
  end
end

function World:later(seconds, action)
  table.insert(self.agenda, { at = core.now() + seconds, action = action })
end

local function do_what_is_due(self)
  for i = #self.agenda, 1, -1 do
    if self.agenda[i].at <= core.now() then
      table.remove(self.agenda, i).action()
    end
  end
end

-- Keeps the world going for `seconds`, or until `is_over` returns a true value, which it returns.
function World:pass(seconds, is_over)
  local deadline = core.now() + seconds
  repeat
    uv.sleep(25)
    do_what_is_due(self)
    replace_crashed_pooler(self)
    replace_ended_hosts(self)
    local outcome = is_over and is_over()
    if outcome then
      return outcome
    end
  until core.now() > deadline
end

-- The first row. It is asked for again if the storm has just cut the connection.
function World:ask(sql, ...)
  local parameters = table.pack(...)
  return eventually(function()
    return self.q:query(sql, table.unpack(parameters, 1, parameters.n))
  end)[1]
end

-- Runs `action`, during which nobody can expect the server to answer.
function World:outage(action)
  local since = core.now()
  action()
  diary.note { event = "outage", payload = { since = since } }
end

-- The server moves between two ports, which the producers' URL both names.
function World:fail_over()
  local old = self.server
  local standby = old:standby { synchronous = true, port = self.spare_port }
  self:ask "select pg_logical_emit_message(true, 'storm', 'the standby has all before this')"
  self:outage(function()
    old:stop "immediate"
    standby:promote()
    self.server, self.spare_port, self.db = standby, old.port, database.at(standby, self.db.name)
    self.pooler:redirect(self.db)
    for _, seat in ipairs(self.seats) do
      seat.link:redirect(seat.is_pooled and self.pooler or self.db)
    end
  end)
  self.earlier_logs = self.earlier_logs .. scratch.read(old.log)
  process.output { "rm", "-r", old.server.home .. "/data" }
end

-- Copies what would explain a failure out of the scratch directories, and returns where to.
function World:keep_evidence()
  local place = assert(uv.fs_mkdtemp(process.BUILD .. "/chaos-XXXXXX"))
  process.output { "cp", "-r", self.env.CHAOS_DIARY, place .. "/diaries" }
  scratch.write(place .. "/postgres.log", self.earlier_logs .. scratch.read(self.server.log))
  scratch.write(place .. "/pgbouncer.log", self.pooler.process.stderr)
  for _, worker in ipairs(self.hosts) do
    scratch.write(("%s/host-%d.log"):format(place, worker.pid), worker.stderr)
  end
  return place
end

function world.create()
  local self = setmetatable({ seats = {}, hosts = {}, agenda = {}, earlier_logs = "" }, World)
  self.server = cluster.start { settings = SERVER }
  uv.os_setenv("PG_BINDIR", self.server.server.bindir)
  self.db = database.create { cluster = self.server }
  self.db:psql(scratch.read(world.HOME .. "/tables.sql"))
  self.spare_port = free_port()
  local either = self.db:url_with { host = "127.0.0.1:" .. self.spare_port .. ",127.0.0.1" }
  self.q = host.connect { url = either }
  self.shop = shop.start()
  self.env = self.shop.env
  self.env.CHAOS_DIARY, self.env.DATABASE_URL = scratch(), either
  uv.os_setenv("CHAOS_DIARY", self.env.CHAOS_DIARY)
  self.pooler = pgbouncer.start(self.db, POOLER)
  self.bystander = process.spawn { process.LUA, world.HOME .. "/bystander.lua", self.pooler.url }
  for i = 1, world.HOSTS do
    local is_pooled = i > world.HOSTS / 2
    local link = proxy.start(is_pooled and self.pooler or self.db)
    self.seats[i] = { link = link, is_pooled = is_pooled }
    start_host(self, self.seats[i])
  end
  return self
end

return world
