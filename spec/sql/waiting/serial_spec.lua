local flow = require "spec.support.flow"
local host = require "spec.support.host"

local q, db

before_each(function()
  q, db = flow.start()
  flow.stop_healing(db)
end)

local function join(on, options)
  options = options or {}
  options.serial_key = options.serial_key or "account"
  return on:enqueue("post", {}, options)
end

describe("tasks with one serial key", function()
  it("run one at a time in order, whatever their type, queue and priority", function()
    local ids = {
      join(q),
      q:enqueue("audit", {}, { serial_key = "account", queue = "other", priority = 9 }),
      join(q, { priority = 99 }),
    }
    for _, id in ipairs(ids) do
      local tasks = flow.claim_all(q, "post", "audit")
      assert.same({ 1, id }, { #tasks, tasks[1].id })
      tasks[1]:complete()
    end
  end)

  it("hold up no other key", function()
    local ids = { join(q), join(q), join(q, { serial_key = "other" }), q:enqueue("post", {}) }
    flow.claim_all(q, "post")
    assert.equal("running waiting running running", flow.statuses(q, ids))
  end)

  it("wait for one that is being retried or rescued", function()
    local ids = { join(q), join(q) }
    flow.claim(q, "post"):retry("not yet")
    assert.equal("pending waiting", flow.statuses(q, ids))
    flow.make_due(q, ids[1])
    flow.claim(q, "post")
    flow.lose_workers(q)
    assert.equal("pending waiting", flow.statuses(q, ids))
    assert.same(ids, flow.drain(q, "post"))
  end)

  it("move on when the holder fails, is cancelled, expires or is deleted", function()
    flow.read_committed(q, db)
    local ids = { join(q), join(q), join(q), join(q), join(q), join(q) }
    flow.claim(q, "post"):fail("no")
    q:cancel(ids[2])
    q:query("update moonq.tasks set expires_at = now() where id = $1", ids[3])
    flow.sweep(q)
    q:query("delete from moonq.tasks where id = $1", ids[4])
    assert.equal("error cancelled error gone pending waiting", flow.statuses(q, ids))
  end)

  it("take a retried task back in its old place, behind the holder", function()
    local ids = { join(q), join(q), join(q) }
    flow.claim(q, "post"):fail("no")
    q:retry(ids[1])
    assert.same({ ids[2], ids[1], ids[3] }, flow.drain(q, "post"))
  end)

  it("don't run beside one that was enqueued earlier and commits later", function()
    local early, late
    flow.connect(db):transaction(function(tx)
      early, late = join(tx), join(q)
      late = flow.claim(q, "post")
    end)
    assert.is_nil(flow.claim(q, "post"))
    late:complete()
    assert.same({ early }, flow.drain(q, "post"))
  end)

  it("wait until the handler of a cancelled one has stopped", function()
    local ids = { join(q), join(q) }
    local worker = host.start(db, { post = "return function() os.execute 'sleep 60' end" })
    flow.until_count(1, q, "moonq.tasks where status = 'running'")
    worker:signal("STOP")
    q:cancel(ids[1])
    assert.equal("cancelled waiting", flow.statuses(q, ids))
    worker:signal("CONT")
    flow.until_count(1, q, "moonq.tasks where status = 'running' and id = $1", ids[2])
  end)

  it("keep their order when a late commit is still to be reviewed as the holder ends", function()
    flow.read_committed(q, db)
    local late = flow.connect(db)
    late:query("begin isolation level repeatable read") -- which leaves its reviews to workers
    local ids = { join(late), join(q), join(q), join(q) }
    flow.claim(q, "post"):complete()
    local holder = flow.claim(q, "post")
    late:query("commit")
    holder:complete()
    assert.equal("pending done done waiting", flow.statuses(q, ids))
  end)

  it("never overlap or swap on three hosts", function()
    for _ = 1, 3 do
      host.start(db, { post = "return function() end" })
    end
    for _ = 1, 20 do
      q:query([[insert into moonq.tasks (type, serial_key)
        select 'post', n % 5 from generate_series(1, 10) n]])
    end
    flow.until_count(200, q, "moonq.tasks where status = 'done'")
    assert.equal(
      195,
      flow.count(
        q,
        [[(
      select started_at >= lag(finished_at) over (partition by serial_key order by _seq) as in_turn
      from moonq.tasks) t where in_turn]]
      )
    )
  end)
end)

describe("an application's BEFORE INSERT trigger", function()
  local function set_key_to(expression)
    db:psql(([[
      create function public.set_key() returns trigger language plpgsql
      as $$ begin new.serial_key := %s; return new; end $$;
      create trigger set_key before insert on moonq.tasks
      for each row execute function public.set_key()]]):format(expression))
  end

  it("makes a line by setting serial_key", function()
    set_key_to "'account'"
    local ids = { q:enqueue("post", {}), q:enqueue("post", {}) }
    ids[3] = q:enqueue("post", {}, { after = { ids[1] } })
    for _, id in ipairs(ids) do
      local tasks = flow.claim_all(q, "post")
      assert.same({ 1, id }, { #tasks, tasks[1].id })
      tasks[1]:complete()
    end
  end)

  it("takes a task out of its line by clearing serial_key, and its dependencies stay", function()
    set_key_to "null"
    local ids = { join(q), join(q) }
    ids[3] = join(q, { after = { ids[1] } })
    flow.claim_all(q, "post")
    assert.equal("running running waiting", flow.statuses(q, ids))
  end)

  it("is refused a serial_key that an INSERT would be refused", function()
    set_key_to "''"
    flow.refuses("serial_key must be 1 to 1024 bytes long", q, "select moonq.enqueue('post')")
  end)
end)

describe("a transaction that joins 500 lines", function()
  local IMPORT = [[
    insert into moonq.tasks (type, serial_key)
    select 'import', 'import:' || $1 || n from generate_series(1, 250) n]]

  local function import_and_stay_open()
    flow.read_committed(q, db)
    local other = flow.connect(db)
    other:query("begin; set constraints all immediate")
    other:query(IMPORT, "a")
    other:query(IMPORT, "b")
    return other
  end

  it("holds up no other key while it stays open with its constraints immediate", function()
    import_and_stay_open()
    q:query("insert into moonq.tasks (type, serial_key) select 'post', generate_series(1, 50)")
    assert.equal(50, #flow.claim_all(q, "post"))
  end)

  it("takes no more than its share of the server's locks, and workers do the rest", function()
    local other = import_and_stay_open()
    local locks = "pg_locks where pid = pg_backend_pid() and locktype = 'advisory' and objid > 2047"
    local share = tonumber(flow.value(q, "show max_locks_per_transaction"))
    assert.equal(share, flow.count(other, locks))
    other:query("commit")
    host.drain(db, { import = "return function() end" })
    assert.equal(500, flow.count(q, "moonq.tasks where status = 'done'"))
  end)
end)

it("a commit that runs out of locks merges its other reviews, and rewrites no lone one", function()
  flow.read_committed(q, db)
  local share = tonumber(flow.value(q, "show max_locks_per_transaction"))
  local PUT_OFF = "moonq._reviews where put_off_since is not null"
  q:query(
    [[insert into moonq.tasks (type, serial_key)
      select 'import', 'lone ' || n from generate_series(1, $1) n
      union all
      select 'import', 'shared' from generate_series(1, 3)]],
    share + 10
  )
  assert.equal(share, flow.count(q, "moonq.tasks where status = 'pending'"))
  assert.equal(11, flow.count(q, "moonq._reviews"))
  assert.equal(1, flow.count(q, PUT_OFF))

  host.drain(db, { import = "return function() end" })
  assert.equal(share + 13, flow.count(q, "moonq.tasks where status = 'done'"))
end)

it("a backlog of reviews does not hold up a newer one of another key", function()
  q:query("set default_transaction_isolation = 'repeatable read'")
  q:query("insert into moonq.tasks (type, serial_key) select 'import', generate_series(1, 2000)")
  local id = join(q)
  assert.equal(id, flow.claim(q, "post").id)
  assert.is_true(flow.count(q, "moonq._reviews") > 1000)
end)
