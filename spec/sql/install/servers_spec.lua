-- `migrate` and the schema, on servers that are set up in less usual ways.
local cli = require "spec.support.cli"
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local process = require "spec.support.process"
local released = require "spec.support.released"
local scratch = require "spec.support.scratch"

local function is_at_least(db, version)
  return tonumber(db:psql "show server_version_num") >= version * 10000
end

it("migrate works under an event trigger that names its table without a schema", function()
  local db = database.create { empty = true }
  db:psql [[
    create table ddl_log (tag text);
    create function log_ddl() returns event_trigger language plpgsql as
      'begin insert into ddl_log values (tg_tag); end';
    create event trigger log_ddl on ddl_command_end execute function log_ddl()]]
  cli.on({ url = db.url }).ok "migrate"
  assert.equal("t", db:psql "select count(*) > 100 from ddl_log")
  db:psql "select moonq.enqueue('feed')"
  assert.equal(1, #flow.drain(flow.connect(db), "feed"))
end)

it("a member of the owner who may not SET ROLE can check the schema, but not upgrade it", function()
  local db = database.create { empty = true }
  if not is_at_least(db, 16) then
    return pending "PostgreSQL has such members from version 16"
  end
  local owner, admin = db:create_role(), db:create_role()
  db:psql(("create schema moonq authorization %s"):format(owner))
  db:psql(("grant %s to %s with set false"):format(owner, admin))
  released(database.as(db, owner), 2)
  cli.on(database.as(db, admin)).fails(1, "may SET ROLE", "migrate")
  cli.on(database.as(db, owner)).ok "migrate"
  cli.on(database.as(db, admin)).ok "migrate"
end)

it("migrate takes as long as it must under a transaction_timeout", function()
  local db = database.create { empty = true }
  if not is_at_least(db, 17) then
    return pending "PostgreSQL has it from version 17"
  end
  db:psql [[
    create function dawdle() returns event_trigger language plpgsql as
      'begin perform pg_sleep(0.6); end';
    create event trigger dawdle on ddl_command_end when tag in ('CREATE SCHEMA')
    execute function dawdle()]]
  local url = db.url .. "?options=-c%20transaction_timeout%3D500"
  cli.on({ url = url }).ok "migrate"
end)

describe("with standard_conforming_strings off,", function()
  local db

  setup(function()
    db = database.create()
    db:psql(("alter database %s set standard_conforming_strings = off"):format(db.name))
  end)

  it("a rate can be set", function()
    cli.on(db).ok("limit", "--type", "feed", "--rate", "100/s")
    assert.equal("100", db:psql "select most from moonq._limits")
  end)

  -- The server warns of each backslash whose meaning depends on the setting.
  it("every function reads as it does otherwise", function()
    local schema = scratch.read(process.BUILD .. "/schema.sql")
    local script = "begin; set local check_function_bodies = on; %s rollback"
    local psql = process.run {
      os.getenv("PG_BINDIR") .. "/psql",
      "-Xq",
      "--set=ON_ERROR_STOP=1",
      db.url,
      stdin = script:format(schema:match "%$functions%$(.*)%$functions%$"),
    }
    assert(psql.code == 0, psql.stderr)
    assert.not_matches("nonstandard use", psql.stderr)
  end)
end)
