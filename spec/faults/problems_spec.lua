local cli = require "spec.support.cli"
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local hurry = require "spec.support.hurry"
local scene = require "spec.support.scene"

before_each(hurry.checks)

local function is_said_once(s, kind, remedy)
  local worker = s:start { feed = scene.EMPTY }
  worker:wait_for("problem kind=" .. kind .. ": [^\n]*" .. remedy)
  assert.matches(remedy, (cli.on(s.db).run("doctor").stdout:gsub("%s+", " ")))

  -- A second problem shows that the host has looked again.
  s.db:psql "alter table moonq.tasks disable trigger _forget_all"
  worker:wait_for("problem kind=disabled_trigger: [^\n]*moonq migrate")
  assert.equal(1, select(2, worker.stderr:gsub("problem kind=" .. kind, "")))
end

describe("the host's log and doctor give the remedy for", function()
  it("row security that hides tasks", function()
    local db = database.create { empty = true }
    local owner = database.as(db, db:create_role())
    db:psql(("grant create on database %s to %s"):format(db.name, owner.user))
    owner:migrate()
    owner:psql "alter table moonq.tasks enable row level security, force row level security"
    is_said_once(scene.new(owner), "row_security", "no force row level security")
  end)

  it("a foreign key that keeps a task from being pruned", function()
    local s = scene.new()
    s.db:psql [[
      create table public.orders (task uuid references moonq.tasks);
      insert into public.orders select moonq.enqueue('old');
      update moonq.tasks set status = 'done', finished_at = now() - interval '1 year']]
    cli.on(s.db).run "prune"
    is_said_once(s, "refusal", "ON DELETE CASCADE")
  end)

  it("an SQL_ASCII database", function()
    local db = database.create { empty = true, encoding = "SQL_ASCII" }
    db:migrate()
    is_said_once(scene.new(db), "encoding", "encoding is UTF8")
  end)

  it("a prepared transaction that is forgotten", function()
    local server = cluster.start { settings = { max_prepared_transactions = 1 } }
    local s = scene.new(database.create { cluster = server })
    s:transaction("select moonq.enqueue('feed')"):query "prepare transaction 'forgotten'"
    hurry.constant(s.db, "_forgotten_after", "100 ms")
    s:start({ feed = scene.EMPTY })
      :wait_for "problem kind=prepared_transaction: [^\n]*rollback prepared 'forgotten'"
    assert.matches("'forgotten'", cli.on(s.db).run("doctor").stdout)
  end)
end)

describe("a trigger that names a table without its schema", function()
  it("is logged in the server's words, and tasks run once it is mended", function()
    local s = scene.new()
    s.db:psql [[
      create table public.audits ();
      create function public.audit() returns trigger language plpgsql as
        'begin insert into audits default values; return null; end';
      create trigger audit after update on moonq.tasks for each row
      execute function public.audit()]]
    local id = s:enqueue "feed"
    s:start({ feed = scene.EMPTY }):wait_for 'relation "audits" does not exist'
    s.db:psql "alter function public.audit set search_path = public"
    s:await(id, "done")
  end)
end)
