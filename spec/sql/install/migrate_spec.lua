local cli = require "spec.support.cli"
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local process = require "spec.support.process"
local released = require "spec.support.released"
local scratch = require "spec.support.scratch"

local SCHEMA = scratch.read(process.BUILD .. "/schema.sql")

describe("a migrated database", function()
  local q, db

  setup(function()
    q, db = flow.start()
  end)

  it("has the tables that sql/tables.sql describes", function()
    local described = scratch() .. "/tables.sql"
    scratch.write(described, db:psql "\\i spec/support/tables.sql" .. "\n")
    local diff = process.run { "diff", "--unified", "sql/tables.sql", described }
    assert(diff.code == 0, "Run `make tables`.\n" .. diff.stdout .. diff.stderr)
  end)

  it("has a replica identity for every table", function()
    local lacking = [[
      select array(
        select relname::text from pg_class c
        where relnamespace = 'moonq'::regnamespace and relkind = 'r' and relreplident <> 'f'
          and pg_get_replica_identity_index(c.oid) is null
      )]]
    assert.same({}, flow.value(q, lacking))
  end)

  it("checks the caller first of all in every entry point", function()
    local entry_points = [[pg_proc
      where pronamespace = 'moonq'::regnamespace and prosecdef
        and (prorettype <> 'trigger'::regtype
          or proname in (select routine from moonq._entry_points()))]]
    local check = [[^\s*(#.*\s*)?(]]
      .. [[declare\s+caller_is_allowed constant boolean := moonq\._allow_caller\(\);]]
      .. [[|select moonq\._check_caller\(\);)]]
    local lacking = "select array(select proname::text from %s and prosrc !~ ('(?p)' || $1))"
    assert.is_true(flow.count(q, entry_points) > 50)
    assert.same({}, flow.value(q, lacking:format(entry_points), check), "see base/callers.sql")
  end)

  it("has functions whose bodies all compile", function()
    local functions = SCHEMA:match "%$functions%$(.*)%$functions%$"
    assert.has_no.errors(function()
      db:psql("begin; set local check_function_bodies = on; " .. functions .. " rollback")
    end)
  end)

  it(
    "is migrated again without waiting for a producer, or changing the caller's settings",
    function()
      local producer = flow.connect(db)
      producer:query "begin; select moonq.enqueue('feed')"
      local settings = "select current_setting('search_path'), current_setting('lock_timeout')"
      local before = "begin; set search_path = shop; set lock_timeout = '1s';"
      assert.equal("shop|1s", db:psql(before .. SCHEMA .. settings))
    end
  )
end)

for format = 1, 2 do
  describe("an upgrade from format " .. format, function()
    it("by a superuser leaves everything to the schema's owner, whatever its timeout", function()
      local db = database.create { empty = true }
      local owner = db:create_role()
      db:psql("create schema moonq authorization " .. owner)
      released(database.as(db, owner), format)
      local url = db:url_with { user = "postgres" } .. "?options=-c%20statement_timeout%3D50"
      assert.matches("Migrated", cli.on({ url = url }).ok "migrate")
      local owners = [[
      select proowner::regrole from pg_proc where pronamespace = 'moonq'::regnamespace
      union select relowner::regrole from pg_class where relnamespace = 'moonq'::regnamespace]]
      assert.equal(owner, db:psql(owners))
    end)

    it("of an SQL_ASCII database keeps a payload that is not UTF-8", function()
      local db = database.create { empty = true, encoding = "SQL_ASCII" }
      released(db, format)
      db:psql [[
      insert into moonq.tasks (type, payload) values ('feed', E'"caf\351"'), ('walk', '{}')]]
      local q = flow.connect(db)
      q:migrate()
      assert.equal(1, #flow.drain(q, "walk"))
      assert.equal(1, flow.count(q, [[moonq.tasks where payload = E'"caf\351"']]))
    end)
  end)
end

it("migrate and its printed SQL both refuse an encoding that lacks some characters", function()
  local db = database.create { empty = true, encoding = "LATIN1" }
  local refusal = "encoding is UTF8, not LATIN1"
  cli.on(db).fails(1, refusal, "migrate")
  local ok, problem = pcall(db.psql, db, cli.on().ok("migrate", "--print"))
  assert.is_false(ok)
  assert.matches(refusal, problem)
end)
