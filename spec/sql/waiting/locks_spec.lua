-- Reviews and chores lock a row before they change it, and pass over one that is locked already.
-- races_spec.lua has the locks that put two changes in order.
local flow = require "spec.support.flow"

local q, db

before_each(function()
  q, db = flow.start()
  flow.read_committed(q, db)
end)

-- Runs `action` while another transaction has these rows locked. If it waits for them, the server
-- ends that transaction, whose commit then fails.
local function while_locked(rows, action)
  local other = flow.connect(db)
  other:query("set idle_in_transaction_session_timeout = '15s'")
  other:query("begin; select from " .. rows .. " for update")
  action()
  other:query("commit")
end

local function finish(id)
  q:query("select moonq._commit(id, _token, null, null) from moonq.tasks where id = $1", id)
end

local function heal()
  q:query("delete from moonq._healing; select moonq._heal()")
end

local function with_triggers_off(sql)
  q:query(
    ("set session_replication_role = replica; %s; reset session_replication_role"):format(sql)
  )
end

local function line_of_two()
  local ids = { q:enqueue("a", {}, { serial_key = "k" }), q:enqueue("b", {}, { serial_key = "k" }) }
  flow.claim(q, "a")
  return ids
end

local function assert_b_runs()
  assert.is_not_nil(q:claim { types = { "b" }, wait = 10 })
end

local B = "moonq.tasks where type = 'b'"

describe("an ending does not wait for a lock on", function()
  before_each(function()
    flow.stop_healing(db)
  end)

  it("the next task in its line, which runs afterwards", function()
    local ids = line_of_two()
    while_locked(B, function()
      finish(ids[1])
    end)
    assert_b_runs()
  end)

  it("a task that comes after it, which runs afterwards", function()
    local a = q:enqueue("a")
    q:enqueue("b", {}, { after = { a } })
    flow.claim(q, "a")
    while_locked(B, function()
      finish(a)
    end)
    assert_b_runs()
  end)
end)

it("a retry does not wait for a lock on the holder that has to make way for it", function()
  flow.stop_healing(db)
  local a = q:enqueue("a", {}, { serial_key = "k" })
  q:cancel(a)
  local other = q:enqueue("other")
  local retry = flow.connect(db)
  retry:query("begin isolation level repeatable read")
  retry:query("select moonq.retry($1)", a)
  local options = { serial_key = "k", after = { a, other }, if_dependency_fails = "run" }
  local b = q:enqueue("b", {}, options)
  retry:query("commit")
  while_locked(B, function()
    q:query("select moonq._resolve_due()")
  end)
  assert.equal(a, q:claim({ types = { "a" }, wait = 10 }).id)
  assert.equal("waiting", flow.statuses(q, { b }))
end)

it("a claim does not wait for the reviews that another worker is resolving", function()
  flow.stop_healing(db)
  q:query("begin isolation level repeatable read")
  q:query("insert into moonq.tasks (type, serial_key) select 'b', generate_series(1, 200); commit")
  while_locked("moonq._reviews where key in ('1', '200')", assert_b_runs)
end)

describe("a chore does not wait for a lock on", function()
  it("a task that has expired", function()
    q:query("insert into moonq.tasks (type, expires_at) values ('a', now()), ('b', now())")
    while_locked(B, function()
      flow.sweep(q)
      assert.equal(1, flow.count(q, "moonq.tasks where status = 'error'"))
    end)
  end)

  it("a task that was finished by hand", function()
    q:query("insert into moonq.tasks (type) values ('a'), ('b')")
    q:query("update moonq.tasks set status = 'done'")
    while_locked(B, function()
      flow.sweep(q)
      assert.equal(1, flow.count(q, "moonq.tasks where finished_at is not null"))
    end)
  end)
end)

describe("healing does not wait for a lock on", function()
  for what, case in pairs {
    ["a spare holder"] = { B, "update moonq.tasks set status = 'pending', _wait = null" },
    ["a waiter that has no key"] = { B, "update moonq.tasks set serial_key = null" },
    ["a stale front"] = { "moonq._lines", "update moonq._lines set expires_at = 'infinity'" },
    ["a stale review"] = {
      "moonq._reviews",
      "insert into moonq._reviews (kind, key, due_at) values ('line', 'k', 'infinity')",
    },
    ["a dependency that missed an ending"] = {
      "moonq._dependencies",
      [[update moonq.tasks set serial_key = null, _wait = 'tasks' where type = 'b';
      insert into moonq._dependencies select gen_random_uuid(), id, 'armed' from ]] .. B,
    },
  } do
    it(what, function()
      line_of_two()
      with_triggers_off(case[2])
      while_locked(case[1], heal)
    end)
  end
end)
