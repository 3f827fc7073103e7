-- Orders of events that random steps are unlikely to hit.
local trial = require "spec.sql.claim.model.trial"

local t

before_each(function()
  t = trial.new(1)
end)

local function add(count, task_type, tenant, queue)
  local tasks = {}
  for i = 1, count do
    tasks[i] = { type = task_type, limit_key = tenant, queue = queue or "north" }
    tasks[i].priority, tasks[i].delay = 0, 0
  end
  t:insert(t.q, tasks, "pending")
end

local function take(count)
  return t:take { types = trial.TYPES, count = count, worker = 3 }
end

describe("tenants take turns at a limit's one slot, while another fair type is busy", function()
  -- Returns the tenants of the limited tasks, in the order in which those started.
  local function serve(between_slots)
    t:set_fair("feed", true)
    t:set_fair("walk", true)
    t:set_limit { type = "feed", concurrency = 1 }
    for tenant in ("abc"):gmatch(".") do
      add(10, "feed", tenant)
    end
    add(200, "walk", "busy")

    local order = ""
    for _ = 1, 9 do
      for _ = 1, 3 do
        for _, task in ipairs(take(4)) do
          order = order .. (task.type == "feed" and task.limit_key or "")
        end
      end
      between_slots()
      t.q:query("select moonq.cancel(id) from moonq.tasks where status = 'running'")
    end
    return order
  end

  it("though one has the oldest tasks", function()
    assert.equal("abcabcabc", serve(function() end))
  end)

  it("though one keeps enqueueing", function()
    local order = serve(function()
      add(1, "feed", "b")
    end)
    assert.equal("abcabcabc", order)
  end)
end)

it("a tenant with tasks in many queues is not held up by those that are paused", function()
  t:set_fair("feed", true)
  for n, queue in ipairs(trial.MANY_QUEUES) do
    add(1, "feed", "a", queue)
    t:set_paused(queue, n <= 3)
  end
  for n = 4, #trial.MANY_QUEUES do
    assert.equal(n, take(1)[1].n)
  end
end)

it("a fold that waits for a limit is let go, though its oldest task was enqueued last", function()
  t:set_fair("feed", true)
  t:set_limit { type = "feed", concurrency = 0 }
  for n, queue in ipairs(trial.MANY_QUEUES) do
    local task = { type = "feed", limit_key = "a", queue = queue, priority = 0, delay = -n }
    t:insert(t.q, { task }, "pending")
  end
  assert.same({}, take(20))
  t:set_limit { type = "feed", concurrency = 20 }
  assert.equal(#trial.MANY_QUEUES, #take(20))
end)

it("a lane gets a slot that was freed while healing was merging its turns", function()
  t:set_limit { type = "feed", concurrency = 1 }
  add(1, "feed")
  local running = take(1)[1]
  for _ = 1, 2 do
    add(1, "feed")
    assert.same({}, take(1))
  end

  t.locker:query("begin isolation level read committed")
  t.locker:query("select moonq._heal()")
  t:cancel(running)
  assert.same({}, take(1))
  t.locker:query("commit")
  assert.equal(1, #take(1))
end)

it("a claim does not wait for another that has met the same refused task", function()
  t.q:query("alter table moonq.tasks add check (status <> 'running' or type <> 'feed')")
  t.bare.q:query("set client_min_messages = error")
  add(1, "feed")
  assert.same({}, t:take { types = trial.TYPES, count = 1, worker = 3, stays_open = true })

  add(1, "walk")
  t.workers[1]:query("set lock_timeout = '2s'")
  assert.equal("walk", t:take({ types = trial.TYPES, count = 1, worker = 1 })[1].type)
  t.bare:commit()
end)
