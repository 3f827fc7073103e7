local flow = require "spec.support.flow"
local host = require "spec.support.host"

local q, db

before_each(function()
  q, db = flow.start()
end)

describe("a plain statement", function()
  it("enqueues with the payload's action as the type, unless a type is given", function()
    q:query([[insert into moonq.tasks (type, payload)
      values (null, '{"action": "feed", "animal": "panda"}'), ('walk', '{"action": "feed"}')]])
    local fed = flow.claim_all(q, "feed")
    assert.equal(1, #fed)
    assert.same({ action = "feed", animal = "panda" }, fed[1].payload)
    assert.same({ "default", 1, 20 }, { fed[1].queue, fed[1].attempt, fed[1].max_attempts })
    assert.equal(1, #flow.claim_all(q, "walk"))
  end)

  it("enqueues from a CTE, from a trigger and by COPY", function()
    db:psql([[
      create table users (name text);
      create function greet() returns trigger language plpgsql as $$ begin
        insert into moonq.tasks (type, payload) values ('greet', to_jsonb(new));
        return null;
      end $$;
      create trigger greet after insert on users for each row execute function greet();
      with added as (insert into users values ('ann') returning name)
      insert into moonq.tasks (type, payload) select 'bill', to_jsonb(added) from added;
      copy moonq.tasks (payload, serial_key) from stdin;
]] .. '{"action": "copy"}\tk\n{"action": "copy"}\tk\n{"action": "copy"}\t\\N\n\\.\n')
    assert.same({ name = "ann" }, flow.claim(q, "greet").payload)
    assert.same({ name = "ann" }, flow.claim(q, "bill").payload)
    assert.equal(1, flow.count(q, "moonq.tasks where status = 'waiting'"))
    assert.equal(3, #flow.drain(q, "copy"))
  end)

  it("wakes an idle host, by INSERT and by COPY", function()
    host.start(db, { feed = "return function() end" }, "--poll", "60s")
    local copy = "copy moonq.tasks (type) from stdin;\nfeed\n\\.\n"
    for count, sql in ipairs { copy, "insert into moonq.tasks (type) values ('feed')", copy } do
      db:psql(sql)
      flow.until_count(count, q, "moonq.tasks where status = 'done'")
    end
  end)

  it("enqueues once with its own id and ON CONFLICT", function()
    local id = "ffffffff-0000-4000-8000-000000000001"
    for _ = 1, 2 do
      q:query(
        "insert into moonq.tasks (id, type) values ($1, 'feed') on conflict (id) do nothing",
        id
      )
    end
    assert.same({ id }, flow.drain(q, "feed"))
  end)

  it("enqueues nothing before its commit, or after a rollback", function()
    flow.connect(db):transaction(function(tx)
      tx:query("insert into moonq.tasks (type) values ('feed')")
      assert.is_nil(flow.claim(q, "feed"))
      return nil, "roll back"
    end)
    assert.equal(0, flow.count(q, "moonq.tasks"))
  end)

  it("gets version 7 ids in order of time", function()
    local first, second = q:enqueue("feed", {}), q:enqueue("feed", {})
    assert.matches("^%x+%-%x+%-7%x+%-[89ab]%x+%-%x+$", first)
    assert.is_true(first < second)
    local created = "select date_part('epoch', created_at) from moonq.tasks where id = $1"
    local milliseconds = tonumber(first:gsub("-", ""):sub(1, 12), 16)
    assert.near(flow.value(q, created, first), milliseconds / 1000, 60)
  end)
end)

describe("tasks start", function()
  it("by priority, then by run_at, then in the order of enqueueing", function()
    q:query([[
      insert into moonq.tasks (id, type, queue, priority, run_at, payload)
      select gen_random_uuid(), type, queue, priority, now() - age * interval '1 s', to_jsonb(place)
      from (values
        (6, 'a', 'x', -1, 9), (3, 'b', 'x', 0, 1), (4, 'a', 'y', 0, 1), (5, 'b', 'x', 0, 1),
        (2, 'a', 'x', 0, 5), (1, 'b', 'y', 7, 0)
      ) t (place, type, queue, priority, age)]])
    local places = {}
    for index, task in ipairs(flow.claim_all(q, "a", "b")) do
      places[index] = task.payload
    end
    assert.same({ 1, 2, 3, 4, 5, 6 }, places)
  end)

  it("no sooner than their run_at or delay, whatever their priority", function()
    q:query("select moonq.enqueue('feed', run_at => now() + interval '1 h', priority => 9)")
    q:query("select moonq.enqueue('feed', delay => '1 h', priority => 9)")
    local soon = flow.value(q, "select moonq.enqueue('feed', delay => '200 ms')")
    assert.equal(soon, q:claim({ types = { "feed" }, wait = 20 }).id)
    assert.is_nil(flow.claim(q, "feed"))
    assert.equal(1, flow.count(q, "moonq.tasks where started_at >= created_at + interval '200 ms'"))
  end)
end)

describe("bad input", function()
  it("in an INSERT is refused with the name of the field", function()
    for values, message in pairs {
      ["(payload) values ('{}')"] = "a task needs a type",
      ["(payload) values ('{\"action\": 5}')"] = "a task needs a type",
      ["(type) values ('')"] = "type must be 1 to 255 bytes long, not 0",
      ["(type) values (repeat('é', 128))"] = "type must be 1 to 255 bytes long, not 256",
      ["(type, queue) values ('a', repeat('q', 256))"] = "queue must be 1 to 255",
      ["(type, serial_key) values ('a', repeat('k', 1025))"] = "serial_key must be 1 to 1024",
      ["(type, limit_key) values ('a', '')"] = "limit_key must be 1 to 1024",
      ["(type, limit_key) values ('a', repeat('k', 1025))"] = "limit_key must be 1 to 1024",
      ["(type, queue) values ('a', '')"] = "queue must be 1 to 255",
      ["(type, max_attempts) values ('a', 0)"] = "max_attempts must be at least 1",
      ["(type, run_at) values ('a', 'infinity')"] = "run_at must be a time",
      ["(type, status) values ('a', 'running')"] = "a new task cannot be running",
      ["(type, status) values ('a', 'waiting')"] = "a new task cannot be waiting",
    } do
      assert.equal("22023", flow.refuses(message, q, "insert into moonq.tasks " .. values).sqlstate)
    end
  end)

  it("is refused when it is an unknown status", function()
    flow.refuses("status_is_known", q, "insert into moonq.tasks (type, status) values ('a', 'new')")
  end)

  it("to enqueue is refused with the name of the option", function()
    for options, message in pairs {
      ["run_at => now(), delay => '1 s'"] = "run_at or delay, not both",
      ["unique_key => 'k', debounce_key => 'k'"] = "unique_key or debounce_key, not both",
      ["unique_for => '1 s'"] = "unique_for needs a unique_key",
      ["unique_key => 'k', unique_for => '0'"] = "unique_for must be more than 0",
      ["unique_key => repeat('k', 1025)"] = "unique_key must be 1 to 1024",
      ["max_delay => '1 s'"] = "max_delay needs a debounce_key",
      ["debounce_key => 'k', max_delay => '-1 s'"] = "max_delay must be 0 or more",
      ["if_dependency_fails => 'skip'"] = "if_dependency_fails must be",
      ["after => array[gen_random_uuid()]"] = "after: there is no task",
      ["after => '{null}'"] = "after: there is no task null",
    } do
      flow.refuses(message, q, ("select moonq.enqueue('a', %s)"):format(options))
    end
  end)
end)

describe("the size limits", function()
  it("let in names and keys of the greatest length", function()
    local function noise(length)
      local sql = "select left(string_agg(md5(random()::text), ''), $1) from generate_series(1, 32)"
      return flow.value(q, sql, length)
    end
    local type, queue, key = noise(255), noise(255), noise(1024)
    q:query("select moonq.set_limit($1, rate => '1/h', per_key => true)", type)
    for _ = 1, 2 do
      q:enqueue(type, {}, { queue = queue, limit_key = key, debounce_key = key, serial_key = key })
      flow.drain(q, type)
    end
    assert.equal(1, flow.count(q, "moonq.tasks where status = 'done'"))
    assert.equal(1, flow.count(q, "moonq.tasks where status = 'pending'"))
  end)

  it("let in a payload of 16 MB and not a byte more", function()
    local enqueue = "select moonq.enqueue('a', to_jsonb(repeat('x', $1)))"
    q:query(enqueue, (16 << 20) - 2)
    flow.refuses("the payload is larger than 16 MB", q, enqueue, (16 << 20) - 1)
  end)

  it("see through a payload that is stored in a few hundred bytes", function()
    db:psql([[create table source as
      select jsonb_agg(1e100000) as payload from generate_series(1, 400)]])
    assert.is_true(flow.value(q, "select pg_column_size(payload) < 1000 from source"))
    local insert = "insert into moonq.tasks (type, payload) select 'a', payload from source"
    flow.refuses("the payload is larger than 16 MB", q, insert)
  end)
end)
