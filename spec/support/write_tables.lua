-- What `make tables` runs: it migrates a scratch database, and describes it in sql/tables.sql.
local cleanup = require "spec.support.cleanup"
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local _ <close> = cleanup.scope()
local server = cluster.start {}
uv.os_setenv("PG_BINDIR", server.server.bindir)
local db = database.create { cluster = server }
scratch.write(uv.cwd() .. "/sql/tables.sql", db:psql "\\i spec/support/tables.sql" .. "\n")
