-- A database of the test's own, dropped after it.
--
--   local db = database.create()                    -- with moonq's schema
--   database.create { empty = true }                -- without
--   database.create { cluster = cluster.start() }   -- on a server other than the suite's
--   db.url, db.name, db.port
--   db:url_with { user = "reader", port = 6432 }    -- also password and host
--   db:psql("select 1, 'a'")                        -- "1|a", a line for each row; raises on errors
--   db:psql("select 1", { user = "reader" })
--   local session = db:session()                    -- a psql that stays open: session:write(sql)
--   local role = db:create_role()                   -- a new role that can log in; its name
local cleanup = require "spec.support.cleanup"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local database = {}

local TEMPLATE = "moonq_template"
local SCHEMA = process.BUILD .. "/schema.sql"

local Database = {}
Database.__index = Database

function Database:url_with(changes)
  local password = changes.password or self.password
  local user = (changes.user or "postgres") .. (password and ":" .. password or "")
  local host, port = changes.host or "127.0.0.1", changes.port or self.port
  return ("postgresql://%s@%s:%d/%s"):format(user, host, port, self.name)
end

local function psql_command(url, stdin)
  local psql = os.getenv("PG_BINDIR") .. "/psql"
  return { psql, "-XqAt", "--set=ON_ERROR_STOP=1", url, stdin = stdin }
end

function Database:psql(sql, changes)
  return process.output(psql_command(self:url_with(changes or {}), sql))
end

function Database:session(changes)
  return process.spawn(psql_command(self:url_with(changes or {}), true))
end

function Database:migrate()
  self:psql(assert(scratch.read(SCHEMA), SCHEMA .. " is missing"))
end

local function unique_name(prefix)
  return ("%s_%x"):format(prefix, string.unpack("I6", uv.random(6)))
end

-- Roles belong to the whole server, which other specs share; they go when it does.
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

local function create(server, name, template)
  database.at(server, "postgres"):psql(("create database %s template %s"):format(name, template))
  return database.at(server, name)
end

-- Copying a migrated database is much quicker than migrating each one.
function database.create_template(server)
  local template = create(server, TEMPLATE, "template0")
  if uv.fs_stat(SCHEMA) then
    template:migrate()
  end
end

local function create_on_shared_server(name, empty)
  local server = { port = tonumber(os.getenv("MOONQ_TEST_PORT")) }
  cleanup.defer(function()
    database.at(server, "postgres"):psql(("drop database if exists %s (force)"):format(name))
  end)
  return create(server, name, empty and "template0" or TEMPLATE)
end

function database.create(options)
  options = options or {}
  local name = unique_name("spec")
  if not options.cluster then
    return create_on_shared_server(name, options.empty)
  end
  local db = create(options.cluster, name, "template0")
  if not options.empty then
    db:migrate()
  end
  return db
end

return database
