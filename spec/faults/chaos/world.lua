-- What the storm rages over: a PostgreSQL, and four hosts that each reach it through a proxy.
local cluster = require "spec.support.cluster"
local core = require "moonq.core"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local world = { HOSTS = 4, LEASE = 2, HOME = "spec/faults/chaos" }

local World = {}
World.__index = World

local function start_host(self, seat)
  local flags = { "--concurrency", 8, "--lease", world.LEASE, "--grace", 0.5, { env = self.env } }
  seat.host = host.spawn(seat.link, world.HOME .. "/handlers", table.unpack(flags))
  seat.host.may_exit_with = {}
  table.insert(self.hosts, seat.host)
end

-- A host may fail to start while its database is out of reach, but must outlast anything later.
local function replace_ended_hosts(self)
  for _, seat in ipairs(self.seats) do
    if not seat.host:running() then
      local had_started = seat.host.stderr:find(" started ")
      assert(not had_started or seat.host.may_exit_with[seat.host.code], seat.host)
      start_host(self, seat)
    end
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

-- Copies what would explain a failure out of the scratch directories, and returns where to.
function World:keep_evidence()
  local place = assert(uv.fs_mkdtemp(process.BUILD .. "/chaos-XXXXXX"))
  process.output { "cp", "-r", self.env.CHAOS_DIARY, place .. "/diaries" }
  scratch.write(place .. "/postgres.log", scratch.read(self.server.log))
  for _, worker in ipairs(self.hosts) do
    scratch.write(("%s/host-%d.log"):format(place, worker.pid), worker.stderr)
  end
  return place
end

function world.create()
  local self = setmetatable({ seats = {}, hosts = {}, agenda = {} }, World)
  self.server = cluster.start { settings = { fsync = "on", max_connections = 200 } }
  uv.os_setenv("PG_BINDIR", self.server.server.bindir)
  self.db = database.create { cluster = self.server }
  self.db:psql(scratch.read(world.HOME .. "/tables.sql"))
  self.q = host.connect(self.db)
  self.env = { CHAOS_DIARY = scratch(), DATABASE_URL = self.db.url }
  for i = 1, world.HOSTS do
    self.seats[i] = { link = proxy.start(self.db) }
    start_host(self, self.seats[i])
  end
  return self
end

return world
