-- A database of the test's own, dropped after it.
--
--   local db = database.create()                    -- with moonq's schema
--   database.create { empty = true }                -- without; then it may have an `encoding`
--   database.create { cluster = cluster.start() }   -- on a server other than the suite's
--   db.url, db.name, db.port
--   db.owner_url                                    -- for hosts and commands: see hostile.lua
--   db:url_with { user = "reader", port = 6432 }    -- also password and host
--   db:psql("select 1, 'a'")                        -- "1|a", a line for each row; raises on errors
--   db:psql("select 1", { user = "reader" })        -- also a timeout, in place of 60 seconds
--   database.as(db, "reader")                       -- the same database, as that role
--   local session = db:session()                    -- a psql that stays open: session:write(sql)
--   local role = db:create_role()                   -- a new role that can log in; its name
local cleanup = require "spec.support.cleanup"
local connection = require "moonq.internal.db.connection"
local hostile = require "spec.support.hostile"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local database = {}

local TEMPLATE = "moonq_template"
local SCHEMA = process.BUILD .. "/schema.sql"
local SETTLE = [[
  select format('vacuum (freeze, analyze) %s', oid::regclass) from pg_class
  where relkind = 'r' and relnamespace = 'pg_catalog'::regnamespace \gexec
  \connect]]

local Database = {}
Database.__index = Database

function Database:url_with(changes)
  local password = changes.password or self.password
  local user = (changes.user or self.user or "postgres") .. (password and ":" .. password or "")
  local host, port = changes.host or "127.0.0.1", changes.port or self.port
  return ("postgresql://%s@%s:%d/%s"):format(user, host, port, self.name)
end

local function psql_command(url, stdin)
  local psql = os.getenv("PG_BINDIR") .. "/psql"
  return { psql, "-XqAt", "--set=ON_ERROR_STOP=1", url, stdin = stdin }
end

function Database:psql(sql, changes)
  local command = psql_command(self:url_with(changes or {}), sql)
  command.timeout = changes and changes.timeout
  return process.output(command)
end

function Database:session(changes)
  return process.spawn(psql_command(self:url_with(changes or {}), true))
end

function Database:migrate()
  self:psql(assert(scratch.read(SCHEMA), SCHEMA .. " is missing"), { user = self.owner })
end

local function unique_name(prefix)
  return ("%s_%x"):format(prefix, string.unpack("I6", uv.random(6)))
end

-- Roles belong to the whole server, which later specs use; they go when it does.
function Database:create_role()
  local name = unique_name("role")
  self:psql(("create role %s login"):format(name))
  return name
end

-- A database that exists already, on `server`: anything with a port and perhaps a password.
function database.at(server, name)
  local db = setmetatable({ name = name, port = server.port, password = server.password }, Database)
  db.url = db:url_with {}
  return db
end

function database.as(db, user)
  local other = database.at(db, db.name)
  other.user, other.url = user, db:url_with { user = user }
  return other
end

-- Copying files takes half the time of the default, which writes every page to the WAL.
local function create(admin, name, template, encoding)
  local version = admin:query("show server_version_num")[1].server_version_num
  local strategy = tonumber(version) >= 150000 and "strategy file_copy" or ""
  local text = encoding and ("encoding '%s' locale 'C'"):format(encoding) or ""
  admin:query(("create database %s template %s %s %s"):format(name, template, strategy, text))
  hostile.configure(admin, name)
end

local function created(server, name, is_blank)
  local db = database.at(server, name)
  db.owner = hostile.is_on and not server.password and hostile.OWNER or nil
  db.owner_url = db:url_with { user = db.owner }
  if is_blank then
    hostile.furnish(db)
  end
  return db
end

local function connect(server)
  return connection.new(database.at(server, "postgres").url)
end

local function create_on(server, name, empty)
  local admin, is_copy = connect(server), server.has_template and not empty
  create(admin, name, is_copy and TEMPLATE or "template0")
  admin:close()
  local db = created(server, name, not is_copy)
  if not empty and not is_copy then
    db:migrate()
  end
  return db
end

-- Copying a migrated database is much quicker than migrating each one. A second session settles the
-- catalogs and writes their cache to disk, so that the first session of each copy doesn't have to.
function database.create_template(server)
  create_on(server, TEMPLATE, false):psql(SETTLE)
  server.has_template = true
end

-- One connection creates and drops all of a spec file's databases.
local shared_admin

local function create_on_shared_server(name, options)
  local server = { port = tonumber(os.getenv("MOONQ_TEST_PORT")) }
  shared_admin = shared_admin or connect(server)
  cleanup.defer(function()
    shared_admin:query(("drop database if exists %s (force)"):format(name))
  end)
  create(shared_admin, name, options.empty and "template0" or TEMPLATE, options.encoding)
  return created(server, name, options.empty)
end

function database.create(options)
  options = options or {}
  local name = unique_name("spec")
  if options.cluster then
    return create_on(options.cluster, name, options.empty)
  end
  return create_on_shared_server(name, options)
end

return database
