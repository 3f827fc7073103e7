local cli = require "spec.support.cli"
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local TASKS = "select array(select tasks::text from moonq.tasks order by _seq)"
local GRANTS = "select array(select distinct role || ' ' || job from moonq._grants order by 1)"

local EMPTY_EVERY_TABLE = [[
  select format('truncate %s restart identity', string_agg('moonq.' || tablename, ', '))
  from pg_tables where schemaname = 'moonq' \gexec]]

-- A call of each function that runs with the owner's rights, with nulls for its arguments.
local CALLS_AS_OWNER = [[
  select array(
    select format('select moonq.%I(%s)', proname, (
      select string_agg('null::' || type::regtype, ', ') from unnest(proargtypes) type))
    from pg_proc
    where pronamespace = 'moonq'::regnamespace and prosecdef and not proisstrict
      and prorettype <> 'trigger'::regtype)]]

describe("migrate heals", function()
  local source, original, dump, producer, admin

  setup(function()
    source, original = flow.start()
    producer, admin = original:create_role(), original:create_role()
    source:query("select moonq.grant($1, 'producer'), moonq.grant($2, 'admin')", producer, admin)
    source:query "select moonq.set_retention(error => '400 days')"
    source:set_limit { type = "kept", concurrency = 1, per_key = true }
    source:enqueue("finished", {}, { serial_key = "line" })
    flow.drain(source, "finished")
    source:enqueue("kept", 1, { serial_key = "line", unique_key = "once", limit_key = "a" })
    source:enqueue("kept", 2, { serial_key = "line", limit_key = "a" })
    dump = scratch() .. "/dump"
    process.output { os.getenv("PG_BINDIR") .. "/pg_dump", "-Fc", "-f", dump, original.url }
  end)

  local function restore(db, ...)
    local program = os.getenv("PG_BINDIR") .. "/pg_restore"
    process.output { program, "--exit-on-error", "-d", db.url, dump, ... }
    return flow.connect(db), db
  end

  local function restore_anew(...)
    return restore(database.create { empty = true }, ...)
  end

  local function assert_works(q, db)
    local id = flow
      .connect(db, producer)
      :enqueue("new", {}, { serial_key = "k", debounce_key = "k", delay = 0 })
    assert.same({ id }, flow.drain(q, "new"))
    q:query("update moonq.tasks set finished_at = now() - interval '8 days' where id = $1", id)
    cli.on({ url = db.url }).ok "prune"
    assert.equal("gone", flow.statuses(q, { id }))
    flow.refuses("permission denied", flow.connect(db, producer), "select moonq.pause('default')")
  end

  local function assert_keeps_everything(q)
    assert.same(flow.value(source, TASKS), flow.value(q, TASKS))
    assert.same(flow.value(source, GRANTS), flow.value(q, GRANTS))
    assert.equal(1, flow.count(q, "moonq._retention_periods() where keep = '400 days'"))
    local ids = flow.value(q, "select array(select id from moonq.tasks order by _seq offset 1)")
    assert.equal(ids[1], q:enqueue("kept", 0, { unique_key = "once" }))
    ids[3] = q:enqueue("kept", 3, { serial_key = "line" })
    assert.same(ids, flow.drain(q, "kept"))
  end

  it("a schema-only dump, and finds each role's job again in its privileges", function()
    local q, db = restore_anew "--schema-only"
    assert.matches("up to date", cli.on(db).ok "migrate")
    assert.same(flow.value(source, GRANTS), flow.value(q, GRANTS))
    assert_works(q, db)
    q:query("select moonq.revoke($1, 'admin')", admin)
    flow.refuses("permission denied", flow.connect(db, admin), "select moonq.pause('default')")
  end)

  it("a restore without privileges, which until then lets nobody act as the owner", function()
    local q, db = restore_anew("--no-acl", "--no-owner")
    local stranger = db:create_role()
    q:query("grant usage on schema moonq to " .. stranger)
    local intruder = flow.connect(db, stranger)
    flow.refuses("run `moonq migrate`", intruder, "select moonq.pause('default')")
    local calls = flow.value(q, CALLS_AS_OWNER)
    assert.is_true(#calls > 50)
    for _, call in ipairs(calls) do
      flow.refuses("run `moonq migrate`", intruder, call)
    end
    q:migrate()
    flow.refuses("permission denied for", intruder, "select moonq.pause('default')")
    assert_keeps_everything(q)
    assert_works(q, db)
  end)

  it("a restore without privileges even if a grant comes first", function()
    local q, db = restore_anew("--no-acl", "--no-owner")
    q:query("select moonq.grant($1, 'producer')", producer)
    assert_works(q, db)
  end)

  it("a data-only restore into a migrated database", function()
    local q, db = restore(database.create(), "--data-only")
    q:migrate()
    flow.sweep(q) -- a restore under SERIALIZABLE leaves the first of each line to a worker
    assert_keeps_everything(q)
    assert_works(q, db)
  end)

  it("a copy of the rows without the sequences, so that new tasks still go last", function()
    local q, db = restore_anew()
    db:psql [[select setval(format('moonq.%I', sequencename), 1, false) from pg_sequences]]
    q:migrate()
    assert_keeps_everything(q)
  end)

  it("a database whose every table was emptied, which works even before", function()
    local q, db = flow.start()
    q:query("select moonq.grant($1, 'producer')", producer)
    db:psql(EMPTY_EVERY_TABLE)
    assert_works(q, db)
    q:migrate()
    assert.same({ producer .. " producer" }, flow.value(q, GRANTS))
    local formats =
      "select array(select (version, breaking)::text from moonq._migrations order by 1)"
    assert.same(flow.value(source, formats), flow.value(q, formats))
    assert_works(q, db)
  end)

  it("a dropped function and a disabled trigger", function()
    local q, db = restore_anew()
    db:psql "drop function moonq.enqueue; alter table moonq.tasks disable trigger user"
    q:migrate()
    assert_works(q, db)
  end)

  it("without locking a catalog that other databases share", function()
    local q, db = restore_anew()
    db:psql "drop function moonq.enqueue"
    q:query "begin"
    q:query(require("moonq.core").schema_sql())
    local locked = flow.value(
      q,
      [[select array(
        select distinct relnamespace::regnamespace::text
        from pg_locks join pg_class on oid = relation
        where pid = pg_backend_pid() and mode = 'AccessExclusiveLock')]]
    )
    q:query "commit"
    assert.same({ "moonq" }, locked)
  end)
end)
