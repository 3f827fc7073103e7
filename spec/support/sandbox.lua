-- moonq.testing on the suite's server, which spares each file a PostgreSQL of its own.
--
--   local q = sandbox.database()                       -- with the handlers in ./handlers
--   local q = sandbox.database { feed = function(task) ... end }
--   sandbox.environment { EMAIL_FROM = "zoo@example.com" }   -- os.getenv, until the test ends
--   sandbox.create_tables(q, "handlers/export.lua")    -- those that the file's head asks for
local cleanup = require "spec.support.cleanup"
local database = require "spec.support.database"
local scratch = require "spec.support.scratch"
local testing = require "moonq.testing"

local sandbox = {}

local SERVER = database.at({ port = tonumber(os.getenv("MOONQ_TEST_PORT")) }, "postgres").url

function sandbox.database(handlers)
  return testing.database { handlers = handlers, server = SERVER }
end

function sandbox.environment(variables)
  local getenv = os.getenv
  rawset(os, "getenv", function(name)
    return variables[name]
  end)
  cleanup.defer(function()
    rawset(os, "getenv", getenv)
  end)
end

function sandbox.create_tables(q, path)
  for statement in scratch.read(path):gmatch("CREATE TABLE.-;") do
    q:query((statement:gsub("\n%-%-", "")))
  end
end

return sandbox
