local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"

local q, db

before_each(function()
  q, db = flow.start()
end)

local function history(status, age, count)
  local sql = [[insert into moonq.tasks (type, status, created_at, finished_at)
    select $2::text, $1, '2001-01-01', now() - $2::interval from generate_series(1, $3)]]
  q:query(sql, status, age, count or 1)
end

local function kept()
  flow.sweep(q)
  local sql =
    "select string_agg(status || ' ' || type, ', ' order by status, type) from moonq.tasks"
  return flow.value(q, sql)
end

local function keep_nothing()
  q:query("select moonq.set_retention('0', '0', '0')")
end

describe("retention", function()
  it("is 7 days, and 30 for errors, until it is set", function()
    for status, days in pairs { done = 7, cancelled = 7, error = 30 } do
      history(status, days - 1 .. " days")
      history(status, days + 1 .. " days")
    end
    q:query("insert into moonq.tasks (type, created_at) values ('old', '2001-01-01')")
    assert.equal("cancelled 6 days, done 6 days, error 29 days, pending old", kept())
    q:query("select moonq.set_retention(error => '1 day')")
    assert.equal("cancelled 6 days, done 6 days, pending old", kept())
    flow.refuses("from 0 to 1000 years", q, "select moonq.set_retention(done => '-1 s')")
  end)

  it("is a type's own if its handler says so, and what is set at run time wins", function()
    local function age_one_of_each()
      q:query("delete from moonq.tasks")
      q:query(
        [[
        insert into moonq.tasks (type, status, finished_at)
        select type, status, now() - interval '10 days'
        from unnest('{audit, other, ping}'::text[]) type, unnest('{done, error}'::text[]) status]]
      )
      return kept()
    end
    flow.declare(db, {
      audit = "return { retention = { done = '90d' }, run = print }",
      ping = "return { retention = { error = '1h' }, run = print }",
    })
    assert.equal("done audit, error audit, error other", age_one_of_each())
    q:set_retention { type = "audit", done = "1d" }
    q:set_retention { type = "ping", done = "11d" }
    assert.equal("done ping, error audit, error other", age_one_of_each())
    q:set_retention { type = "audit" }
    flow.declare(db, { ping = "return print" })
    assert.equal("done audit, done ping, error audit, error other, error ping", age_one_of_each())
  end)

  it("finds a type's tasks among thousands that are kept longer, and follows a change", function()
    history("done", "3 days", 2500)
    history("done", "2 days", 10)
    q:set_retention { type = "2 days", done = "1d" }
    flow.sweep(q)
    flow.sweep(q)
    assert.equal(2500, flow.count(q, "moonq.tasks"))
    q:set_retention { type = "3 days", done = "1d" }
    flow.sweep(q)
    assert.equal(500, flow.count(q, "moonq.tasks"))
  end)

  it("is refused, with the handler's file, if it is no period or is out of range", function()
    for retention, message in pairs {
      ["'1h'"] = "retention",
      ["{ failed = '1h' }"] = "failed",
      ["{ done = '400000d' }"] = "",
    } do
      local source = ("return { retention = %s, run = print }"):format(retention)
      local ok, problem = pcall(flow.declare, db, { ping = source })
      assert.is_false(ok)
      assert.matches("ping.lua.*" .. message, problem)
    end
  end)

  it("spares what an unfinished dependant or parent needs, for that long", function()
    keep_nothing()
    local needed, child, open =
      q:enqueue("needed", {}), q:enqueue("child", {}), q:enqueue("open", {})
    local last = q:enqueue("last", {}, { after = { needed, open } })
    q:query("update moonq.tasks set parent_id = $1 where id = $2", last, child)
    flow.drain(q, "needed", "child")
    assert.equal("done child, done needed, pending open, waiting last", kept())
    flow.drain(q, "open", "last")
    assert.is_nil(kept())
  end)

  it("works in bounded batches, and passes over a locked row", function()
    history("done", "8 days", 4500)
    flow.connect(db):transaction(function(tx)
      tx:query("select from moonq.tasks limit 1 for update")
      for _, left in ipairs { 2501, 501, 1 } do
        flow.sweep(q)
        assert.equal(left, flow.count(q, "moonq.tasks"))
      end
    end)
  end)

  it("spares a task whose key expires while a spawn that was given it is still open", function()
    keep_nothing()
    local spawner, id = q:enqueue("flow"), q:enqueue("render", {}, { unique_key = "key" })
    flow.drain(q, "render")
    flow.connect(db):transaction(function(tx)
      tx:query("select moonq._set_spawner($1)", spawner)
      assert.equal(id, tx:enqueue("render", {}, { unique_key = "key" }))
      q:query("update moonq._keys set expires_at = now()")
      flow.sweep(q)
    end)
    assert.equal("done render, pending flow", kept())
  end)

  it("is one transaction's work at a time, for which only `moonq prune` waits", function()
    flow.read_committed(q, db)
    history("done", "8 days", 3)
    local waiting
    flow.connect(db):transaction(function(tx)
      assert.equal(1, flow.value(tx, "select pruned from moonq._prune(null, 1)"))
      flow.sweep(q)
      assert.equal(3, flow.count(q, "moonq.tasks"))
      waiting = flow.blocked(q, db, "select moonq._prune(null, waits => true)")
    end)
    waiting:wait()
    assert.equal(0, flow.count(q, "moonq.tasks"))
  end)

  it("is a host's own chore, batch after batch", function()
    history("done", "8 days", 9000)
    host.start(db, { other = "return print" })
    flow.until_count(0, q, "moonq.tasks")
  end)
end)

describe("every table that grows with the work", function()
  local GROWING =
    [[pg_class where relnamespace = 'moonq'::regnamespace and relkind = 'r' and relname
    not in ('_migrations', '_grants', '_retention', '_types', '_limits', '_paused', '_schedules',
      '_type_retention', '_weights', '_declarations', '_healing', '_journal', '_dead_workers')]]

  local function occupied()
    local names = {}
    for _, row in ipairs(q:query("select relname::text from " .. GROWING .. " order by 1")) do
      if flow.count(q, "moonq." .. row.relname) > 0 then
        table.insert(names, row.relname)
      end
    end
    return table.concat(names, " ")
  end

  it("has autovacuum settings of its own", function()
    local tuned = GROWING .. " and reloptions::text like '%autovacuum_vacuum_threshold%'"
    assert.equal(flow.count(q, GROWING), flow.count(q, tuned))
  end)

  it("is emptied in the end", function()
    local first = q:enqueue("job", {}, { unique_key = "u", unique_for = 0.001, serial_key = "k" })
    local second = q:enqueue("job", {}, { debounce_key = "d", after = { first } })
    q:query("select moonq.signal($1, 'unread'), moonq.signal($1, 'go'), moonq._watch($1)", first)
    local worker = host.start(db, {
      job = [[return { backoff = 0, limits = { { rate = "9/10ms", per_key = true } },
        run = function(task) assert(task.attempt > 1) return task:wait_signal("go", "30d") end }]],
    })
    flow.until_count(1, q, "moonq.tasks where id = $1 and _wait = 'signal'", second)
    q:cancel(second)
    worker:destroy()
    assert.matches(
      "_dependencies.*_reviews _signals.* _steps.* _watchers _workers failures",
      occupied()
    )

    keep_nothing()
    q:query("update moonq._watchers set expires_at = now()")
    q:query("update moonq._lines set expires_at = now()")
    q:query("update moonq._keys set expires_at = now()")
    eventually(function()
      flow.lose_workers(q)
      flow.claim(q, "job")
      return assert.equal("", occupied())
    end)
  end)
end)
