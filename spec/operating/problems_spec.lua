local cli = require "spec.support.cli"
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local problems = require "moonq.internal.operating.problems"

describe("the list of problems", function()
  local q, db

  local function serve(types)
    q:query("select moonq._beat(1, 'h1', true, $1, null, 1, true, 600)", types)
  end

  local function start(options)
    db = database.create(options)
    q = flow.connect(db)
  end

  -- Expects these keys, and that `moonq doctor` says the same. Returns the last one's words.
  local function expect(keys, stuck_after)
    local found, text = {}, ""
    local report = keys ~= ""
      and cli.on(db).run("doctor", "--stuck-after", stuck_after or 300).stdout
    for _, problem in ipairs(problems.list(q._source, stuck_after)) do
      if problem.kind ~= "old_snapshot" then
        found[#found + 1], text = problem.key, problem.message .. " => " .. problem.remedy
        assert.matches(problem.message, report or "", 1, true)
      end
    end
    assert.equal(keys, table.concat(found, ", "))
    return text
  end

  it("has dead workers and overdue schedules, and a limit of 0", function()
    start()
    serve { "a" }
    q:schedule("tick", "@daily", "a")
    expect("")
    q:set_limit { type = "a", concurrency = 0, limit_key = "acme" }
    assert.matches('limit of 0 for the tenant "acme"', expect("zero_limit:type a acme"))
    q:set_limit { type = "a", limit_key = "acme" }
    q:query("update moonq._workers set expires_at = now()")
    q:query("update moonq._schedules set next_at = now() - interval '2 minutes'")
    expect("no_host:, dead_worker:h1, overdue_schedule:tick")
  end)

  it("has a backlog that is stuck, but not one that moves or is held on purpose", function()
    start()
    serve { "a" }
    db:psql([[
      insert into moonq.tasks (type, run_at, created_at)
      select 'a', now() - interval '1 h', now() - interval '1 h' from generate_series(1, 3)]])
    expect("stuck_backlog:a in default")
    q:pause("default")
    assert.matches("with 3 tasks due", expect("paused:default"))
    q:resume("default")
    local task = flow.claim(q, "a")
    expect("")
    task:complete()
    expect("")
    expect("stuck_backlog:a in default", 0)
  end)

  it("has an undo or a follow-up that nobody serves, and an undo that failed", function()
    start()
    local id = q:enqueue("order")
    local function order(task)
      task:step("charge", tostring, { undo = "refund" })
      task:wait_signal("shipped")
    end
    q:work({ order = { on_error = "apologise", run = order } }, { drain = true })
    serve { "order", "apologize" }
    local text = expect("unserved_undo:refund in default, unserved_follow_up:apologise")
    assert.matches('apologise.lua. Was "apologize" meant?', text, 1, true)
    serve { "order", "apologise", "refund" }
    q:cancel(id)
    local undo = flow.claim(q, "refund")
    undo:fail("the bank is down")
    expect("failed_undo:" .. undo.id)
    q:retry(undo.id)
    expect("")
  end)

  it("has a type whose schedule has outlived its handler by a day", function()
    start()
    q:work({ old = { cron = "@yearly", run = print }, plain = print }, { drain = true })
    serve { "a" }
    expect("")
    q:query("update moonq._types set unserved_since = unserved_since - interval '25 hours'")
    assert.matches("moonq forget", expect("abandoned_type:old"))
    q:forget("old")
    expect("")
  end)

  it("has a prune that a trigger or a foreign key refuses, in the server's words", function()
    start()
    serve { "a" }
    db:psql([[
      create table audit (task_id uuid references moonq.tasks);
      insert into audit select moonq.enqueue('a');
      create function note() returns trigger language plpgsql as $$ begin
        perform from audit; return old;
      end $$;
      create trigger note before delete on moonq.tasks for each row execute function note()]])
    flow.drain(q, "a")
    expect("")
    q:query("select moonq._prune(0)")
    assert.matches('"audit" does not exist => .*search_path', expect("refusal:prune 42P01"))
    db:psql("drop trigger note on moonq.tasks; update moonq._refusals set retry_at = now()")
    q:query("select moonq._prune(0)")
    assert.matches("refuses to prune .* => .*ON DELETE CASCADE", expect("refusal:prune 23503"))
  end)

  it("has a trigger of moonq's that is disabled, until migrate has mended that", function()
    start()
    serve { "a" }
    q:enqueue("a")
    db:psql([[
      alter table moonq.tasks disable trigger user;
      insert into moonq.tasks (type, limit_key) values ('a', 'acme')]])
    expect("disabled_trigger:moonq.tasks")
    q:migrate()
    expect("")
    assert.equal(2, #flow.drain(q, "a"))
  end)

  it("has row security that hides tasks from the owner, and a wrong encoding", function()
    start { empty = true, encoding = "SQL_ASCII" }
    local owner = db:create_role()
    db:psql(("alter database %s owner to %s"):format(db.name, owner))
    db.owner_url = db:url_with { user = owner }
    database.as(db, owner):migrate()
    serve { "a" }
    db:psql(
      [[
      alter table moonq.tasks enable row level security;
      create policy tenant on moonq.tasks using (limit_key = current_setting('app.tenant', true))]]
    )
    expect("encoding:SQL_ASCII")
    db:psql("alter table moonq.tasks force row level security")
    expect("row_security:moonq.tasks, encoding:SQL_ASCII")
    db:psql(("create policy everything on moonq.tasks to %s using (true)"):format(owner))
    expect("encoding:SQL_ASCII")
  end)

  it("has a transaction that has enqueued and stays prepared", function()
    start { cluster = cluster.start { settings = { max_prepared_transactions = 2 } } }
    serve { "a" }
    db:psql("begin; create table other (); prepare transaction 'unrelated'")
    db:psql("begin; select moonq.enqueue('a'); prepare transaction 'it''s'")
    eventually(function()
      return flow.count(q, "moonq._database_problems()") > 0
    end)
    db:psql(expect("prepared_transaction:it's"):match("`(commit.-)`"))
    expect("")
  end)
end)
