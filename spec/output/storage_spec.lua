local cli = require "spec.support.cli"
local connection = require "moonq.internal.db.connection"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local process = require "spec.support.process"

local q, db, task, token

setup(function()
  q, db = flow.start()
end)

before_each(function()
  q:query("delete from moonq.tasks")
  q:enqueue("feed")
  task = q:claim { types = "feed" }
  token = flow.value(q, "select _token from moonq.tasks")
end)

local function emit_sql(sent_before, list)
  local sql = "select fenced::text[], locked::text[] from moonq._emit('{%s}', '{%d}', '{%d}', %s)"
  return sql:format(task.id, token, sent_before, ("array[(%s)::jsonb]"):format(list))
end

local function emit(sent_before, json, writer)
  return (writer or q):query(emit_sql(sent_before, "'" .. json .. "'"))[1]
end

local function emit_series(first, last)
  q:query(
    emit_sql(first - 1, ("select jsonb_agg(n) from generate_series(%d, %d) n"):format(first, last))
  )
end

local function stored()
  return flow.value(q, "select string_agg(seq || '=' || value, ' ') from moonq.output($1)", task.id)
end

-- Starts a statement in a session of its own, and returns once that waits for a lock.
local function start_blocked(sql)
  local program = "require('moonq').connect(%q):query(%q)"
  local other = process.spawn { process.LUA, "-e", program:format(db.url, sql) }
  eventually(function()
    return flow.value(
      q,
      [[
      select count(*) = 1 from pg_stat_activity
      where datname = current_database() and wait_event_type = 'Lock']]
    )
  end)
  return other
end

local function in_transaction()
  local other = flow.connect(db)
  other:query("begin isolation level read committed")
  return other
end

describe("a write of output", function()
  it("adds nothing twice when it is sent again, whole, grown or late", function()
    emit(0, "[10, 20]")
    emit(0, "[10, 20]")
    emit(0, "[10, 20, 30]")
    emit(3, "[40]")
    emit(0, "[10, 20]")
    assert.equal("1=10 2=20 3=30 4=40", stored())
  end)

  it("adds nothing twice, nor out of order, while its first copy is uncommitted", function()
    local first = in_transaction()
    emit(0, "[10, 20]", first)
    local second = start_blocked(
      "begin isolation level read committed;" .. emit_sql(0, "'[10, 20, 30]'") .. "; commit"
    )
    assert.is_nil(stored())
    first:query("commit")
    assert.same({ 0, "1=10 2=20 3=30" }, { second:wait(), stored() })
  end)

  it("adds nothing once its claim has lost the task, even if another has it now", function()
    emit(0, "[10]")
    task:retry("no", 0)
    assert.same({ fenced = { task.id } }, emit(1, "[20]"))
    q:claim({ types = "feed", wait = 10 }):emit(30)
    assert.same({ fenced = { task.id } }, emit(1, "[20]"))
    assert.equal("1=10 2=30", stored())
    assert.equal(2, q:output(task.id, 1)[1].attempt)
  end)

  it("passes over a task that somebody is changing, and says so", function()
    local other = in_transaction()
    other:query("select moonq.cancel($1)", task.id)
    assert.same({ locked = { task.id } }, emit(0, "[10]"))
    other:query("rollback")
    assert.is_nil(stored())
  end)

  it("makes a delete wait, which then leaves none of it behind", function()
    local writer = in_transaction()
    emit(0, "[10]", writer)
    local delete = start_blocked(
      ("begin isolation level read committed; select moonq.delete('%s'); commit"):format(task.id)
    )
    writer:query("commit")
    assert.same({ 0, 0 }, { delete:wait(), flow.value(q, "select count(*) from moonq._output") })
  end)

  it("notifies the task's watchers", function()
    local listener = connection.new(db.url)
    local _ <close> = listener:listen("moonq_task")
    q:query("select moonq.watch($1)", task.id)
    emit(0, "[10]")
    assert.equal(task.id, listener:notification(10))
    listener:close()
  end)

  it("drops the oldest values beyond 100,000", function()
    emit_series(1, 3)
    q:query("update moonq._output set seq = 100000, number = 100000 where seq = 3")
    emit_series(100001, 100001)
    assert.equal("2=2 100000=3 100001=100001", stored())
  end)
end)

describe("reading output", function()
  it("gives a page after a seq, to a producer too", function()
    emit_series(1, 5)
    local role = db:create_role()
    q:query("select moonq.grant($1, 'producer')", role)
    local page = flow.connect(db, role):output(task.id, 2, 2)
    assert.same({ 2, 3, 4 }, { #page, page[1].value, page[2].seq })
    assert.matches("^%d+%-%d+%-%d+T[%d:.]+Z$", page[1].emitted_at)
    assert.same({}, q:output(task.id, 5))
    assert.same({}, q:output("01890000-0000-7000-8000-000000000000"))
  end)

  it("refuses a bad argument", function()
    for expected, arguments in pairs {
      ["the id"] = { "nonsense" },
      after = { task.id, "1" },
      max_rows = { task.id, 0, 0 },
    } do
      assert.matches(
        "output: " .. expected,
        tostring(select(2, pcall(q.output, q, table.unpack(arguments))))
      )
    end
  end)
end)

describe("output goes with its task", function()
  local function finished_tasks(count, rows_each)
    q:query("delete from moonq.tasks")
    local sql = [[
      with made as (
        insert into moonq.tasks (type, status, finished_at)
        select 'long', 'done', '2001-01-01' from generate_series(1, $1)
        returning id
      )
      insert into moonq._output (task_id, seq, token, number, emitted_at, attempt, value)
      select id, n, 1, n, now(), 1, '0' from made, generate_series(1, $2) n]]
    q:query(sql, count, rows_each)
  end

  local function rows_left()
    return flow.value(q, "select count(*) from moonq._output")
  end

  it("when that is pruned, in a batch that has fewer tasks for it", function()
    finished_tasks(9, 200)
    assert.equal(2, flow.value(q, "select pruned from moonq._prune(null, 10)"))
    assert.equal(7 * 200, rows_left())
    cli.on(db).ok("prune")
    assert.equal(0, rows_left())
  end)

  it("when that is deleted by a filter, in more transactions for it", function()
    finished_tasks(3, 25001)
    q:query [[
      create table deletes (tasks bigint);
      create function count_deleted() returns trigger language plpgsql security definer as $$ begin
        insert into public.deletes select count(*) from gone having count(*) > 0;
        return null;
      end $$;
      create trigger count_deleted after delete on moonq.tasks referencing old table as gone
      for each statement execute function count_deleted()]]
    cli.on(db).ok("delete", "--type", "long")
    assert.same({ 2, 1 }, flow.value(q, "select array_agg(tasks order by tasks desc) from deletes"))
    assert.equal(0, rows_left())
  end)

  it("when the tasks are truncated", function()
    emit(0, "[10]")
    q:query("truncate moonq.tasks")
    assert.equal(0, rows_left())
  end)
end)
