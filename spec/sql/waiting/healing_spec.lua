local flow = require "spec.support.flow"
local scene = require "spec.support.scene"

local s, q

before_each(function()
  s = scene.new()
  q = s.q
  flow.read_committed(q, s.db)
end)

local function with_triggers_off(sql, ...)
  q:query("begin; set local session_replication_role = replica")
  q:query(sql, ...)
  q:query("commit")
end

-- One round, as if its time had come.
local function heal(batch)
  q:query("update moonq._healing set due_at = now()")
  q:query("select moonq._heal($1)", batch or 2000)
end

local function statuses()
  return s:value "select string_agg(status, ' ' order by _seq) from moonq.tasks"
end

local function join(count)
  q:query("select moonq.enqueue('a', serial_key => 'k') from generate_series(1, $1)", count)
end

local LOAD =
  "insert into moonq.tasks (type, serial_key) select 'a', 'k' from generate_series(1, $1)"

describe("healing a line", function()
  it("seats the next task when the holder was deleted with triggers off", function()
    join(3)
    with_triggers_off "delete from moonq.tasks where status = 'pending'"
    flow.sweep(q)
    assert.equal("pending waiting", statuses())
  end)

  it("leaves one holder of those that were loaded with triggers off", function()
    with_triggers_off(LOAD, 3)
    heal()
    assert.equal("pending waiting waiting", statuses())
  end)

  it("leaves the holder that runs", function()
    with_triggers_off("insert into moonq.tasks (type) values ('b')")
    join(1)
    flow.claim(q, "a")
    with_triggers_off "update moonq.tasks set serial_key = 'k'"
    heal()
    assert.equal("waiting running", statuses())
  end)

  it("stays at a line until it has sent all of its spare holders back", function()
    with_triggers_off(LOAD, 5)
    heal(2)
    heal(2)
    assert.equal("pending waiting waiting waiting waiting", statuses())
  end)

  it("moves back a saved front that hides its tasks", function()
    join(2)
    local holder = flow.claim(q, "a")
    q:query("update moonq._lines set front_seq = 1000")
    holder:complete()
    assert.equal("done waiting", statuses())
    heal()
    assert.equal("done pending", statuses())
  end)

  it("lets go of a waiter whose key was taken away with triggers off", function()
    join(2)
    with_triggers_off "update moonq.tasks set serial_key = null"
    heal()
    assert.equal("pending pending", statuses())
  end)

  it("goes on past a task whose change the database refuses", function()
    with_triggers_off(LOAD, 3)
    q:query("alter table moonq.tasks add check (_seq <> 2 or status <> 'waiting')")
    q:query("set client_min_messages = error")
    heal()
    assert.equal("pending pending waiting", statuses())
    assert.equal("line up", s:value "select chore from moonq._refusals")
  end)

  it("comes before a new host's first claim, even if no round is due", function()
    q:enqueue("a")
    heal()
    with_triggers_off(LOAD, 5)
    s:drain({ a = "return function() moonq.sleep(0.02) end" }, "--concurrency", "6")
    local overlaps = [[moonq.tasks a join moonq.tasks b using (serial_key)
      where a._seq < b._seq and b.started_at < a.finished_at]]
    assert.same({ "done 1: 6", 0 }, { s:tally(), flow.count(q, overlaps) })
  end)
end)

describe("healing a task that comes after another", function()
  before_each(function()
    q:enqueue("b", {}, { after = { q:enqueue("a") } })
  end)

  it("releases it if that was done with triggers off", function()
    with_triggers_off "update moonq.tasks set status = 'done', finished_at = now() where type = 'a'"
    heal()
    assert.equal("done pending", statuses())
  end)

  it("cancels it if that was deleted with triggers off", function()
    with_triggers_off "delete from moonq.tasks where type = 'a'"
    heal()
    assert.equal("cancelled", statuses())
  end)
end)

for call, arguments in pairs {
  wait_any = "'next', { tasks = task.payload }",
  await = "task.payload, '1h'",
} do
  it(
    ("healing releases a task in %s if the other was done with triggers off"):format(call),
    function()
      q:enqueue("b", q:enqueue("a"))
      s:drain { b = ("return function(task) task:%s(%s) end"):format(call, arguments) }
      heal()
      assert.equal("pending waiting", statuses())
      with_triggers_off "update moonq.tasks set status = 'done' where type = 'a'"
      heal()
      assert.equal("done pending", statuses())
    end
  )
end

describe("healing a task that waits for a signal", function()
  local id

  before_each(function()
    id = q:enqueue("a")
    s:drain { a = "return function(task) task:wait_signal('go', '1h') end" }
  end)

  it("releases it if the signal has come", function()
    q:query("insert into moonq._signals (task_id, name, value) values ($1, 'go', '1')", id)
    heal()
    assert.equal("pending", statuses())
  end)

  it("releases it if its time is up", function()
    q:query("delete from moonq._reviews; update moonq._steps set wake_at = now()")
    heal()
    assert.equal("pending", statuses())
  end)

  it("gives it one timeout, if it has none or several", function()
    for _, damage in ipairs { "delete from %s", "insert into %s table moonq._reviews" } do
      q:query(damage:format "moonq._reviews")
      heal()
      assert.equal(1, flow.count(q, "moonq._reviews"))
      assert.is_true(s:value "select due_at = wake_at from moonq._reviews, moonq._steps")
    end
  end)

  it("drops its timeout when it is gone", function()
    with_triggers_off "delete from moonq.tasks"
    heal()
    assert.equal(0, flow.count(q, "moonq._reviews"))
  end)
end)

describe("a round of healing", function()
  -- Tasks that wait for nothing, spread over every column of the index that it walks.
  local STUCK = [[
    insert into moonq.tasks (type, queue, priority, limit_key, status, _wait)
    select 't' || n % 2, 'q' || n / 2 % 2, n / 4 % 2, nullif(n / 8 % 2, 0), 'waiting', 'tasks'
    from generate_series(1, 48) n]]
  local RELEASED = "moonq.tasks where status = 'pending'"

  it("reads one batch of tasks, and the next goes on from there", function()
    with_triggers_off(STUCK)
    -- The tasks stay waiting, so only the place can bring the walk to the next ones.
    q:query("alter table moonq._reviews disable trigger _at_commit")
    for round = 1, 10 do
      heal(5)
      local reviewed = s:value "select count(distinct key) from moonq._reviews"
      assert.equal(math.min(5 * round, 48), reviewed)
    end
  end)

  it("reads one batch of lines, and the next goes on from there", function()
    q:query("select moonq.enqueue('a', serial_key => (n / 2)::text) from generate_series(0, 23) n")
    with_triggers_off "delete from moonq.tasks where status = 'pending'"
    for _, seated in ipairs { 5, 10, 12 } do
      heal(5)
      assert.equal(seated, flow.count(q, RELEASED))
    end
  end)

  it("is not repeated by another worker, which writes nothing", function()
    heal()
    q:query("update moonq._healing set due_at = now() + '15 s'")
    with_triggers_off(STUCK)
    assert.is_nil(s:value "select pg_current_xact_id_if_assigned() from moonq._heal()")
    assert.equal(0, flow.count(q, RELEASED))
  end)

  it("is left to the worker that is doing it", function()
    s:transaction("select moonq._heal()")
    assert.is_nil(s:value "select pg_current_xact_id_if_assigned() from moonq._heal()")
  end)

  it("rests when it runs into the statement_timeout, and then goes on in smaller steps", function()
    with_triggers_off(STUCK)
    q:query [[
      create function public.dawdle() returns trigger language plpgsql as $$ begin
        perform pg_sleep(60) from added having count(*) > 20;
        return null;
      end $$;
      create trigger dawdle after insert on moonq._reviews referencing new table as added
      for each statement execute function public.dawdle();
      -- Planning runs this, on the timeout's clock but before statement_timestamp().
      create function public.slow_to_plan(n integer) returns integer immutable
      language sql as $$ select n from pg_sleep(0.05) $$;
      update moonq._healing set due_at = now()]]
    q:query("set statement_timeout = '1s'")
    q:query("select moonq._heal(public.slow_to_plan($1))", 48)
    q:query("reset statement_timeout")
    assert.is_false(s:value "select moonq._is_healing_due()")
    assert.equal(0, flow.count(q, RELEASED))

    heal(48)
    assert.equal(12, flow.count(q, RELEASED))
    q:query("drop trigger dawdle on moonq._reviews")
    heal(48)
    assert.equal(12 + 24, flow.count(q, RELEASED))
  end)

  it("changes nothing that is sound", function()
    join(3)
    q:enqueue("b", {}, { after = { q:enqueue("c") } })
    s:drain { c = "return function(task) task:wait_signal('go', '1h') end" }
    q:query("alter table moonq._reviews disable trigger _at_commit")
    local VERSIONS = [[
      select array(select ctid::text from moonq.tasks) || array(select ctid::text from moonq._lines)
        || array(select ctid::text from moonq._reviews)]]
    local before = s:value(VERSIONS)
    heal()
    assert.same(before, s:value(VERSIONS))
  end)
end)

describe("whatever is done to the hints, every task runs, and a line's in order:", function()
  local DAMAGE = {
    "delete from moonq._reviews where random() < 0.7",
    "insert into moonq._reviews table moonq._reviews",
    "update moonq._reviews set due_at = 'infinity' where random() < 0.7",
    "update moonq._reviews set due_at = '-infinity', author = '1'",
    "update moonq._reviews set author = '9999999999', joined_by = null, seq = null",
    "update moonq._reviews set key = 'nonsense' where random() < 0.5",
    "delete from moonq._lines where random() < 0.7",
    "update moonq._lines set front_seq = front_seq + (random() * 40)::int - 10",
    "update moonq._lines set seen = '9999999999:9999999999:', expires_at = 'infinity'",
    -- Lines with several holders, and with none.
    [[update moonq.tasks t set status = 'pending', _wait = null
      where _wait = 'line' and random() < 0.3
        and exists (select from moonq._holder_of(t.serial_key, 0))]],
    [[update moonq.tasks set status = 'waiting', _wait = 'line'
      where serial_key = (select 'k' || ceil(random() * 4)) and status <> 'done']],
    "insert into moonq._healing values ('infinity', '[]')",
    [[update moonq._healing set places = '{"reviews": {"after": "?"}, "lines": {"after": "z"}}']],
  }

  local function enqueue_at_random(count)
    local ids = {}
    for n = 1, count do
      local after = n > 1 and math.random(3) == 1 and { ids[math.random(#ids)] } or nil
      local key = math.random(4) > 1 and "k" .. math.random(4) or nil
      ids[n] = q:enqueue(after and "later" or "plain", {}, { serial_key = key, after = after })
    end
  end

  -- At this level a commit leaves its reviews in the table, where the damage can reach them.
  local function finish(tasks)
    for _, task in ipairs(tasks) do
      q:query("begin isolation level repeatable read")
      q:query(
        "select moonq._commit(id, _token, null, null) from moonq.tasks where id = $1",
        task.id
      )
      q:query("commit")
    end
  end

  for seed = 1, 5 do
    it("seed " .. seed, function()
      math.randomseed(seed)
      q:query("select setseed($1)", seed / 10)
      q:query("set client_min_messages = error")
      enqueue_at_random(40)
      local left = 40
      while left > 0 do
        for _ = 1, 3 do
          with_triggers_off(DAMAGE[math.random(#DAMAGE)])
        end
        heal() -- ends the walks, wherever the damage has put them
        heal()
        local tasks = flow.claim_all(q, "plain", "later")
        assert.is_true(#tasks > 0, "nothing could start")
        assert.equal(
          0,
          flow.count(
            q,
            [[moonq.tasks a join moonq.tasks b using (serial_key)
          where a.status = 'running' and b.status <> 'done' and a.id <> b.id
            and (b.status = 'running' or b._seq < a._seq)]]
          )
        )
        assert.equal(
          0,
          flow.count(
            q,
            [[moonq._dependencies
          join moonq.tasks t on t.id = task_id join moonq.tasks needed on needed.id = needs_id
          where t.status = 'running' and needed.status <> 'done']]
          )
        )
        finish(tasks)
        left = left - #tasks
      end
      assert.equal("done 1: 40", s:tally())
    end)
  end
end)
