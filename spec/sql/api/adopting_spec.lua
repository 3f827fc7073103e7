local flow = require "spec.support.flow"
local host = require "spec.support.host"
local scratch = require "spec.support.scratch"

local q, db

before_each(function()
  q, db = flow.start()
end)

local examples = {}
local section = scratch.read("docs/coming-from.md"):match("\n## A home%-made queue\n.*")
for sql in section:gmatch("```sql\n(.-)```") do
  table.insert(examples, sql)
end
local OLD_TABLE, MOVE, OLD_WORKER = table.unpack(examples)
local SELECT, FINISH = OLD_WORKER:match("(select.-);.*(update.-);")

describe("the documented move from a home-made table", function()
  before_each(function()
    db:psql(OLD_TABLE .. [[
      insert into tasks (status, payload, created_at)
      select status, jsonb_build_object('action', 'feed', 'n', n), now() - (9 - n) * interval '1 h'
      from (values (3, 'pending'), (1, 'pending'), (0, 'done'), (2, 'pending')) t (n, status)]])
  end)

  it("keeps the ids and order of the pending rows, and leaves the rest", function()
    local pending =
      "select array_agg(id::text order by created_at) from tasks where status <> 'done'"
    local ids = flow.value(q, pending)
    db:psql(MOVE)
    assert.same(ids, flow.drain(q, "feed"))
    assert.same({ { status = "done" } }, q:query("select status from tasks"))
  end)

  it("passes over the row that an old worker holds", function()
    flow.connect(db):transaction(function(tx)
      tx:query(
        (FINISH:gsub("moonq.", "")),
        tx:query([[select id from tasks
        where status = 'pending' order by created_at limit 1 for update]])[1].id
      )
      db:psql(MOVE)
    end)
    db:psql(MOVE)
    assert.equal(2, #flow.drain(q, "feed"))
    assert.equal(2, flow.count(q, "tasks where status = 'done'"))
  end)

  it("moves nothing if a row has no action", function()
    q:query("insert into tasks (payload) values ('{}')")
    flow.refuses("a task needs a type", q, MOVE)
    assert.equal(5, flow.count(q, "tasks"))
  end)
end)

it("imported history holds no line and is not followed up", function()
  flow.declare(db, { feed = "return { on_error = 'tell', run = print }" })
  q:query([[insert into moonq.tasks (type, status, serial_key)
    select 'feed', unnest(array['done', 'error', 'cancelled', 'pending']), 'k']])
  flow.sweep(q)
  assert.equal(1, #flow.drain(q, "feed", "tell"))
  assert.equal(4, flow.count(q, "moonq.tasks where finished_at is not null"))
end)

describe("the classic hand-written worker", function()
  local function work_one(work)
    local id
    q:transaction(function(tx)
      id = (tx:query(SELECT)[1] or {}).id
      if id then
        work(tx, id)
        tx:query(FINISH, id)
      end
    end)
    return id
  end

  it("and a claim pass over each other's tasks", function()
    local other = flow.connect(db)
    local ids = { q:enqueue("feed", {}), q:enqueue("feed", {}) }
    work_one(function()
      assert.equal(ids[2], flow.claim(other, "feed").id)
    end)
    assert.is_nil(work_one(error))
    assert.equal("done running", flow.statuses(q, ids))
  end)

  it("shares a queue with a host, and no task runs twice", function()
    db:psql([[create table runs (id uuid, by text);
      insert into moonq.tasks (type) select 'feed' from generate_series(1, 300)]])
    local function record(tx, id)
      tx:query("insert into runs values ($1, 'hand')", id)
    end
    local watcher = flow.connect(db)
    work_one(function(tx, id)
      host.start(db, {
        feed = [[return function(task)
          task.db:query("insert into runs select $1, 'host' from pg_sleep(0.01)", task.id)
        end]],
      })
      flow.until_count(1, watcher, "(select from runs limit 1) any_run")
      record(tx, id)
    end)
    repeat
    until not work_one(record)
    flow.until_count(300, q, "moonq.tasks where status = 'done' and finished_at is not null")
    assert.same(
      { runs = 300, tasks = 300, workers = 2 },
      q:query(
        "select count(*) runs, count(distinct id) tasks, count(distinct by) workers from runs"
      )[1]
    )
  end)

  it("strands nothing when what it finished is deleted at once", function()
    flow.read_committed(q, db)
    local first = q:enqueue("feed", {}, { serial_key = "k" })
    local behind = q:enqueue("feed", {}, { serial_key = "k" })
    local after = q:enqueue("feed", {}, { after = { first } })
    q:query(FINISH, first)
    q:query("delete from moonq.tasks where id = $1", first)
    assert.equal("pending pending", flow.statuses(q, { behind, after }))
  end)
end)
