-- A PostgreSQL of the test's own on loopback, to stop, crash or fail over.
--
--   local server = cluster.start { settings = { max_connections = 20 } }
--   local db = database.create { cluster = server }
--   server:stop("immediate")   server:start()   server:restart("immediate")   -- or "fast"
--   server.port, server.log
--
--   local secure = cluster.start { tls = true }   -- takes only TLS with SCRAM
--   secure.password, secure.certificate           -- the path to give as sslrootcert
--
--   local standby = server:standby()              -- streaming; takes { synchronous, port }
--   standby:promote()
--   database.at(standby, db.name)
local cleanup = require "spec.support.cleanup"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local free_port = require "spec.support.free_port"
local postgres = require "moonq.internal.devdb.postgres"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local cluster = {}

local DATA = postgres.HOME .. "/data"

local Cluster = {}
Cluster.__index = Cluster

local function open(changes, port)
  local settings = { fsync = "off", full_page_writes = "off" }
  for name, value in pairs(changes or {}) do
    settings[name] = value
  end
  local directory = scratch.under(os.getenv("MOONQ_TEST_SERVERS") or uv.os_tmpdir())
  local server = postgres.open(directory, { port = port or free_port(), settings = settings })
  cleanup.defer(function()
    server:stop("immediate")
  end)
  return setmetatable({ server = server, port = server.port, log = server.log }, Cluster)
end

function Cluster:start()
  self.server:start()
end

function Cluster:stop(mode)
  self.server:stop(mode)
end

function Cluster:restart(mode)
  self:stop(mode)
  self:start()
end

function Cluster:psql(sql)
  return database.at(self, "postgres"):psql(sql)
end

function Cluster:promote()
  self.server:call("pg_ctl", "promote", "-sD", DATA)
end

function Cluster:standby(options)
  options = options or {}
  local standby = open(self.server.settings, options.port)
  local source = "--dbname=" .. database.at(self, "postgres").url
  standby.server:call("pg_basebackup", source, "-RD", DATA, "--checkpoint=fast", "--no-sync")
  standby:start()
  local function await_state(state)
    eventually(function()
      return self:psql("select state, sync_state from pg_stat_replication") == "streaming|" .. state
    end, 120)
  end
  await_state("async")
  if options.synchronous then
    self:psql("alter system set synchronous_standby_names = '*'; select pg_reload_conf()")
    await_state("sync")
  end
  return standby
end

local MAKE_CERTIFICATE = [[
  cd %s && openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 \
    -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt]]

local function require_tls(self)
  self.password, self.certificate = "kaiserschmarrn", self.server.home .. "/data/server.crt"
  self:psql(("alter role postgres password '%s'"):format(self.password))
  assert(self.server:run { "sh", "-c", MAKE_CERTIFICATE:format(DATA) })
  scratch.write(self.server.home .. "/data/pg_hba.conf", "hostssl all all all scram-sha-256\n")
  self.server.settings.ssl = "on"
  self:restart()
end

-- initdb takes most of a second, so the build directory keeps its result for each server version.
local function initialize(server)
  local version = process.output({ server.bindir .. "/pg_ctl", "--version" }):gsub("%W+", "-")
  local kept = ("%s/initdb/%d-%s"):format(process.BUILD, uv.getuid(), version)
  local data = server.home .. "/data"
  if uv.fs_stat(kept) then
    process.output { "cp", "-a", kept, data }
    return
  end
  server:initialize()
  local draft = kept .. "." .. math.tointeger(uv.os_getpid())
  process.output { "mkdir", "-p", process.BUILD .. "/initdb" }
  process.output { "cp", "-a", data, draft }
  if not uv.fs_rename(draft, kept) then -- another spec was quicker
    process.output { "rm", "-rf", draft }
  end
end

function cluster.start(options)
  options = options or {}
  local self = open(options.settings)
  initialize(self.server)
  self:start()
  if options.tls then
    require_tls(self)
  end
  return self
end

return cluster
