-- Pruning changes nothing that is still stored.
local flow = require "spec.support.flow"
local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

local q

setup(function()
  q = sandbox.database { idle = print }
end)

before_each(function()
  q:query("truncate moonq.tasks")
end)

local function prune()
  repeat
    local more = flow.value(q, "select more from moonq._prune(null)")
  until not more
end

local function after_days(days)
  testing.advance(days .. "d")
  prune()
end

local function stored()
  return flow.value(q, "select coalesce(string_agg(type, ' ' order by type), '') from moonq.tasks")
end

local function id_of(type)
  return flow.value(q, "select id from moonq.tasks where type = $1", type)
end

local function succeed()
  return "result"
end

local function fail(task)
  task:fail("no")
end

local function wait_for_ever(task)
  task:wait_signal("never")
end

describe("a failed workflow", function()
  it("keeps its children, and can be retried after their retention", function()
    local is_mended = false
    local id = q:enqueue("export")
    testing.drain {
      part = succeed,
      export = function(task)
        local part = task:spawn("part", "part")
        return is_mended and task:await(part) or task:fail("no")
      end,
    }
    after_days(8)
    is_mended = q:retry(id)
    testing.drain()
    assert.equal("result", q:get(id).result)
  end)

  it("stays whole until all of it is past its retention, and then goes whole", function()
    q:enqueue("root")
    testing.drain {
      early = succeed,
      root = function(task)
        local early = task:spawn("early", "early")
        task:spawn("late", "late", {}, { after = { early, task.id }, if_dependency_fails = "run" })
        task:fail("no")
      end,
    }
    after_days(40)
    assert.equal("early late root", stored())
    testing.drain { late = fail }
    after_days(29)
    assert.equal("early late root", stored())
    after_days(2)
    assert.equal("", stored())
  end)

  it("goes with another that it waited for, and that waited for it", function()
    local a, b = q:enqueue("a"), q:enqueue("b")
    testing.drain {
      a = function(task)
        task:await(b, "1d")
      end,
      b = function(task)
        task:await(a)
      end,
    }
    assert(q:cancel(a) and q:cancel(b))
    after_days(8)
    assert.equal("", stored())
  end)
end)

describe("a graph of dependencies that has failed", function()
  local ids

  before_each(function()
    local good, bad = q:enqueue("good"), q:enqueue("bad")
    local middle = q:enqueue("middle", {}, { after = { good, bad } })
    ids = { bad, middle, q:enqueue("last", {}, { after = { middle } }) }
    testing.drain { good = succeed, bad = fail }
  end)

  it("can be revived for as long as the failed task is kept", function()
    after_days(29)
    for _, id in ipairs(ids) do
      assert(q:retry(id))
    end
    testing.drain { bad = succeed, middle = succeed, last = succeed }
    assert.equal("done done done", flow.statuses(q, ids))
  end)

  it("goes when that task does", function()
    after_days(8)
    after_days(23)
    assert.equal("", stored())
  end)
end)

describe("a task with a unique key", function()
  local KEY = { unique_key = "prices", unique_for = "30d" }

  it("is there for a workflow that the key gives it to, and until that is done", function()
    q:enqueue("render", {}, KEY)
    testing.drain { render = succeed }
    after_days(29)
    local id = q:enqueue("mail")
    testing.drain {
      mail = function(task)
        local render = task:spawn("pdf", "render", {}, KEY)
        task:sleep("rest", "10d")
        return task:await(render)
      end,
    }
    after_days(10)
    testing.drain()
    assert.equal("result", q:get(id).result)
    prune()
    assert.equal("mail", stored())
  end)
end)

describe("an undo that has failed", function()
  local function is_a_problem()
    return flow.count(q, "moonq._undo_problems()") == 1
  end

  it("stays, with its task, and is a problem until it is put right", function()
    local id = q:enqueue("order")
    testing.drain {
      order = function(task)
        task:step("charge", succeed, { undo = "refund" })
        wait_for_ever(task)
      end,
    }
    q:cancel(id)
    testing.drain { refund = fail }
    after_days(400)
    assert.same({ "order refund", true }, { stored(), is_a_problem() })

    q:query([[
      insert into moonq._steps (task_id, name, kind, undo, undo_id)
      select gen_random_uuid(), 'later', 'step', 'refund', ('f' || substr(md5(n::text), 2))::uuid
      from generate_series(1, 6000) n]])
    assert.is_true(is_a_problem())

    q:retry(id_of("refund"))
    testing.drain { refund = succeed }
    assert.is_false(is_a_problem())
    after_days(8)
    assert.equal("", stored())
  end)
end)

describe("a task that is done", function()
  it("stays while it has a child, so that erasing it reaches that child", function()
    q:enqueue("signup", {}, { limit_key = "ann" })
    testing.drain {
      signup = function(task)
        task:spawn("later", "reminder", {}, { delay = "60d" })
      end,
    }
    after_days(8)
    assert.equal("reminder signup", stored())
    q:delete(id_of("signup"))
    assert.equal("", stored())
  end)
end)

describe("a task that restarts", function()
  it("keeps only the finished children and shared tasks whose ids it hands on", function()
    for _, type in ipairs { "handed", "dropped" } do
      q:enqueue(type .. " share", {}, { unique_key = "key" })
    end
    local id = q:enqueue("agent")
    local function agent(task)
      if task.payload.ids then
        task:sleep("rest", "10d")
        return task:await_all(task.payload.ids)
      end
      local ids = task:spawn_many("all", {
        { type = "handed child" },
        { type = "handed share", unique_key = "key" },
        { type = "dropped child" },
        { type = "dropped share", unique_key = "key" },
      })
      task:await_all(ids)
      task:restart { ids = { ids[1], ids[2] } }
    end
    local handlers = { agent = agent }
    for _, type in ipairs { "handed child", "handed share", "dropped child", "dropped share" } do
      handlers[type] = succeed
    end
    testing.drain(handlers)
    after_days(10)
    assert.equal("agent handed child handed share", stored())
    testing.drain()
    assert.same({ "result", "result" }, q:get(id).result)
  end)

  it("keeps a child that it has spawned since, even if that is backdated", function()
    q:enqueue("agent")
    testing.drain {
      child = succeed,
      agent = function(task)
        if not task.payload.has_restarted then
          task:restart { has_restarted = true }
        end
        task:spawn("child", "child")
        wait_for_ever(task)
      end,
    }
    q:query("update moonq.tasks set finished_at = '2001-01-01' where type = 'child'")
    prune()
    assert.equal("agent child", stored())
  end)

  it("keeps an earlier child of its own that a key gives it again", function()
    q:enqueue("agent")
    testing.drain {
      child = succeed,
      agent = function(task)
        local child = task:spawn("child", "child", {}, { unique_key = "own" })
        if task.payload.has_restarted then
          wait_for_ever(task)
        end
        task:await(child)
        task:restart { has_restarted = true }
      end,
    }
    after_days(8)
    assert.equal("agent child", stored())
  end)
end)

describe("a chain of successors", function()
  local function start_chain(types, ends_by)
    local handlers = {
      root = function(task)
        task:spawn("next", types[1], 1)
        wait_for_ever(task)
      end,
    }
    for _, type in ipairs(types) do
      handlers[type] = function(task)
        local n = task.payload
        task:spawn("next", types[n % #types + 1], n + 1, { delay = n % 40 == 0 and "31d" or 0 })
        return ends_by(task)
      end
    end
    local root = q:enqueue("root")
    testing.drain(handlers)
    return root
  end

  local function live_end()
    return flow.value(q, "select id from moonq.tasks where status = 'pending'")
  end

  it("is reached by its root's cancel, retry and erase after its middle was pruned", function()
    local root = start_chain({ "link" }, succeed)
    local last = q:get(live_end())
    after_days(8)
    assert.equal("link link root", stored())
    assert.equal(last.parent_id, q:get(last.id).parent_id)
    q:cancel(root)
    assert.equal("cancelled", q:get(last.id).status)
    q:retry(root, { children = true })
    assert.equal("pending", q:get(last.id).status)
    q:delete(root)
    assert.same({ "", 0 }, { stored(), flow.count(q, "moonq._gaps") })
  end)

  local ROWS = [[(
    select from moonq.tasks union all select from moonq._gaps union all select from moonq._spared
  ) every_row]]

  for _, types in ipairs { { "link" }, { "ping", "pong" } } do
    it("levels off: " .. table.concat(types, ", "), function()
      local root, counts = start_chain(types, succeed), {}
      for round = 1, 3 do
        testing.drain()
        after_days(31)
        counts[round] = flow.count(q, ROWS)
      end
      assert.is_true(counts[3] <= counts[1] and counts[1] < 10, table.concat(counts, " "))
      local last = live_end()
      q:cancel(root)
      assert.equal("cancelled", q:get(last).status)
    end)
  end

  it("levels off when every link fails", function()
    q:delete(start_chain({ "link" }, fail))
    q:enqueue("link", 1)
    testing.drain()
    after_days(31)
    assert.equal("link", stored())
  end)
end)

describe("thousands of children that their parent keeps", function()
  local parent

  local function tasks_read()
    return q:transaction(function(tx)
      local FETCHED = "select pg_stat_get_xact_tuples_returned('moonq._tasks_finished'::regclass)"
      local before = flow.value(tx, FETCHED)
      tx:query("select moonq._prune(null)")
      return flow.value(tx, FETCHED) - before
    end)
  end

  -- They have all finished at the same time, so a walk has to keep its place among them.
  before_each(function()
    parent = q:enqueue("campaign")
    local sql = [[
      insert into moonq.tasks (type, status, finished_at, parent_id)
      select 'mail', 'done', now() - interval '8 days', case when n % 10 > 0 then $1::uuid end
      from generate_series(1, 2500) n]]
    q:query(sql, parent)
    prune()
    assert.equal(2250, flow.count(q, "moonq.tasks where type = 'mail'"))
  end)

  it("are not read again, and go a batch at a time once it has gone", function()
    assert.equal(0, tasks_read())
    q:query("delete from moonq.tasks where id = $1", parent)
    assert.is_true(flow.value(q, "select pruned from moonq._prune(null, 500)") <= 500)
    prune()
    assert.same({ "", 0 }, { stored(), flow.count(q, "moonq._spared") })
  end)

  it("hide no task that is imported or backdated, and go with their parent", function()
    q:query(
      "insert into moonq.tasks (type, status, finished_at) values ('old', 'done', '2001-01-01')"
    )
    prune()
    assert.is_nil(id_of("old"))
    testing.drain { campaign = succeed }
    q:query("update moonq.tasks set finished_at = '2001-01-01' where id = $1", parent)
    prune()
    assert.equal("", stored())
  end)

  it("are judged again after a day, which mends what was done with triggers off", function()
    q:query("delete from moonq._spared")
    testing.drain { campaign = succeed }
    after_days(1)
    assert.equal("campaign", stored())
  end)
end)

it("a batch of pruning takes fewer tasks when they have many steps", function()
  q:query([[
    with made as (
      insert into moonq.tasks (type, status, finished_at)
      select 'long', 'done', '2001-01-01' from generate_series(1, 9)
      returning id
    )
    insert into moonq._steps (task_id, name, kind)
    select id, n, 'step' from made, generate_series(1, 200) n]])
  assert.equal(2, flow.value(q, "select pruned from moonq._prune(null, 10)"))
  prune()
  assert.equal("", stored())
end)
