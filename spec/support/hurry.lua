-- Shortens the product's long timers, so that a test need not sit through them.
--
--   hurry.checks()   -- hosts started from here on prune, look for problems and test their listener
--                    -- ten times as often, until the test ends
--   hurry.constant(db, "_leader_timeout", "4s")   -- what that SQL function returns, in `db` alone
local cleanup = require "spec.support.cleanup"
local uv = require "luv"

local hurry = {}

function hurry.checks()
  uv.os_setenv("MOONQ_TEST_SPEEDUP", "10")
  cleanup.defer(function()
    uv.os_unsetenv("MOONQ_TEST_SPEEDUP")
  end)
end

function hurry.constant(db, name, value)
  local type = db:psql(("select pg_typeof(moonq.%s())"):format(name))
  local REPLACE = [[
    create or replace function moonq.%s() returns %s
    language sql immutable as $$ select %s '%s' $$]]
  db:psql(REPLACE:format(name, type, type, value))
end

return hurry
