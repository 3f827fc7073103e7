-- The scheduler against a reference model. SEED=n runs the seeds from n on, and SEEDS=n runs n
-- times as many.
local reference = require "spec.sql.claim.model.reference"
local setting = require "spec.support.setting"
local trial = require "spec.sql.claim.model.trial"

local FIRST_SEED, SEEDS, STEPS = setting.count("SEED", 1), setting.count("SEEDS", 1), 70

-- stylua: ignore
local EVERYDAY = {
  "enqueue", 8, "enqueue_slowly", 3, "claim", 16, "finish", 10, "cancel", 2, "retry", 1,
  "pause", 2, "limit", 2, "let_time_pass", 1, "move", 1, "heal", 1,
}

local function with_seeds(count, body)
  for seed = FIRST_SEED, FIRST_SEED + SEEDS * count - 1 do
    local t = trial.new(seed)
    t:run(function()
      body(t)
    end)
  end
end

describe(
  "after random steps, each claim keeps the order and the limits, and leaves nobody out",
  function()
    local function wander(t, steps)
      t:wander(math.random(2, 6), { "limit", 1 })
      t:wander(STEPS, steps)
      t:drain()
    end

    it("with limits on totals", function()
      with_seeds(1, function(t)
        wander(t, EVERYDAY)
      end)
    end)

    it("with limits for each tenant", function()
      with_seeds(1, function(t)
        t.has_per_key_limits = true
        wander(t, EVERYDAY)
      end)
    end)

    it("with those, weights, and types that become fair or cease to be", function()
      with_seeds(1, function(t)
        t.has_per_key_limits = true
        t:set_fair("feed", true)
        wander(t, { "weigh", 1, "declare", 1, table.unpack(EVERYDAY) })
      end)
    end)

    it("with tasks that come one at a time", function()
      with_seeds(1, function(t)
        t:wander(25, { "trickle", 8, "enqueue_slowly", 1, "move", 2, "lock", 1, "finish", 2 })
        t:drain()
      end)
    end)

    it("with limits that change while a claim is open", function()
      with_seeds(1, function(t)
        t.has_per_key_limits = t.seed % 2 == 0
        t:set_fair("feed", true)
        t:wander(40, { "limit_under_way", 3, "enqueue", 5, "claim", 2, "finish", 3 })
        t:drain()
      end)
    end)

    it("with tasks that another transaction keeps locked", function()
      with_seeds(1, function(t)
        t.has_per_key_limits = true
        t:set_fair("feed", true)
        wander(t, { "lock", 4, table.unpack(EVERYDAY) })
      end)
    end)

    local function spread_out(t)
      t.queues, t.has_per_key_limits = trial.MANY_QUEUES, true
      t:set_fair("feed", true)
      t:set_limit { type = "feed", concurrency = math.random(2, 12), per_key = t.seed % 2 == 0 }
    end

    it("with tenants whose tasks are in many queues", function()
      with_seeds(1, function(t)
        spread_out(t)
        wander(t, { "enqueue_widely", 4, "lock", 1, table.unpack(EVERYDAY) })
      end)
    end)

    it("with hints that are spoilt, and then healed", function()
      with_seeds(1, function(t)
        spread_out(t)
        t:wander(3, { "limit", 1 })
        t:wander(15, { "damage", 6, "finish", 6, "pause", 1, "limit", 1, "let_time_pass", 1 })
        t:drain()
      end)
    end)
  end
)

describe("in each window of starts", function()
  -- A large claim may serve a tenant several tasks in a turn, so a count may be off by this many
  -- tasks, and this part of what is expected.
  local SLACK, TOLERANCE = 15, 0.1
  local WINDOW = 400

  local function add(t, count, task_type, tenant, statements, priority, queue)
    for _ = 1, statements or 1 do
      local tasks = {}
      for i = 1, count // (statements or 1) do
        tasks[i] = { type = task_type, limit_key = tenant, delay = 0 }
        tasks[i].priority, tasks[i].queue = priority or 0, queue or "north"
      end
      t:insert(t.q, tasks, "pending")
    end
  end

  -- `weights` is keyed by what `group_of` gives for a task. Each claim is for up to `largest`,
  -- unless `take` is there to make it.
  local function expect_shares(t, weights, group_of, largest, window, take)
    local counts, total, sum = {}, 0, 0
    while total < window do
      local wanted = { types = trial.TYPES, count = math.random(largest) }
      local taken = (take or t.take)(t, wanted)
      assert(taken[1], "the claim took nothing")
      for _, task in ipairs(taken) do
        local group = group_of(task)
        assert(weights[group], group .. " should have had no share")
        counts[group], total = (counts[group] or 0) + 1, total + 1
      end
    end
    for _, weight in pairs(weights) do
      sum = sum + weight
    end
    for group, weight in pairs(weights) do
      local expected, count = total * weight / sum, counts[group] or 0
      local complaint = ("%s had %d of %d starts, not about %.0f"):format(
        group,
        count,
        total,
        expected
      )
      assert(math.abs(count - expected) <= SLACK + TOLERANCE * expected, complaint)
    end
  end

  local function tenant_of(task)
    return task.limit_key or "keyless"
  end

  local function kind_of(task)
    return task.type == "feed" and "fair" or "other"
  end

  local function weigh(t, weights, tenant)
    weights[tenant] = math.random(4)
    t:set_weight(tenant, weights[tenant])
  end

  it("tenants get shares by weight, however and whenever they enqueued", function()
    with_seeds(2, function(t)
      local weights = { keyless = 1 }
      t:set_fair("feed", true)
      if t.seed % 2 == 0 then
        t:set_limit { type = "feed", concurrency = 10 * WINDOW, per_key = true }
        t:set_limit { type = "feed", concurrency = 0, per_key = true, limit_key = "blocked" }
        add(t, 50, "feed", "blocked")
      end
      add(t, 2 * WINDOW, "feed", "a")
      add(t, 2 * WINDOW, "feed", "b", 80)
      add(t, 2 * WINDOW, "feed", nil)
      weigh(t, weights, "a")
      weigh(t, weights, "b")
      expect_shares(t, weights, tenant_of, 40, WINDOW)
      add(t, 2 * WINDOW, "feed", "c")
      weigh(t, weights, "c")
      expect_shares(t, weights, tenant_of, 8, WINDOW)
      weigh(t, weights, "a")
      expect_shares(t, weights, tenant_of, 20, WINDOW)
    end)
  end)

  it("weights count when tasks are claimed one at a time", function()
    with_seeds(1, function(t)
      t:set_fair("feed", true)
      t:set_weight("b", 5)
      add(t, 150, "feed", "a")
      add(t, 150, "feed", "b")
      expect_shares(t, { a = 1, b = 5 }, tenant_of, 1, 120)
    end)
  end)

  for workers, worker in pairs { ["keep their cursors"] = 3, ["claim only once"] = 4 } do
    it("shares hold within each priority, for workers that " .. workers, function()
      with_seeds(1, function(t)
        local weights = { a = 1, b = 3 }
        t:set_fair("feed", true)
        t:set_weight("b", 3)
        for tenant in ("ab"):gmatch(".") do
          add(t, WINDOW, "feed", tenant)
          add(t, WINDOW, "feed", tenant, 1, -1, "south")
        end
        local function take_from(queue, wanted)
          wanted.worker, wanted.queues = worker, { queue }
          return t:take(wanted)
        end
        -- Between the claims that count, one tenant has a burst of urgent tasks.
        local function take_after_burst(_, wanted)
          local burst = math.random(20)
          add(t, burst, "feed", "a", 1, 5)
          repeat
            burst = burst - #take_from("north", { types = trial.TYPES, count = burst })
          until burst == 0
          return take_from("north", wanted)
        end
        expect_shares(t, weights, tenant_of, 12, 160, take_after_burst)
        add(t, WINDOW, "feed", "c")
        expect_shares(t, { a = 1, b = 3, c = 1 }, tenant_of, 12, 160, take_after_burst)
        expect_shares(t, weights, tenant_of, 12, 160, function(_, wanted)
          take_from("north", { types = trial.TYPES, count = 5 })
          return take_from("south", wanted)
        end)
      end)
    end)

    it("shares hold among tenants that wait for limits, for workers that " .. workers, function()
      with_seeds(1, function(t)
        local function take_and_finish(_, wanted)
          wanted.worker = worker
          local taken = t:take(wanted)
          t.q:query("select moonq.cancel(id) from moonq.tasks where status = 'running'")
          return taken
        end
        local function hold_back(tenant, most)
          t:set_limit { type = "feed", concurrency = most, per_key = true, limit_key = tenant }
        end
        t:set_fair("feed", true)
        t:set_weight("b", 3)
        t:set_limit { type = "feed", concurrency = 8 }
        hold_back("c", 0)
        for tenant in ("abc"):gmatch(".") do
          add(t, WINDOW, "feed", tenant)
        end
        expect_shares(t, { a = 1, b = 3 }, tenant_of, 20, 200, take_and_finish)
        hold_back("c", nil)
        add(t, WINDOW, "feed", "d")
        expect_shares(t, { a = 1, b = 3, c = 1, d = 1 }, tenant_of, 20, 200, take_and_finish)
      end)
    end)
  end

  it("fair tasks and others of the same priority get about half each", function()
    with_seeds(2, function(t)
      t:set_fair("feed", true)
      t:set_weight("a", math.random(1000))
      local first, second = "feed", "walk"
      if t.seed % 2 == 0 then
        first, second = second, first
      end
      for _, task_type in ipairs { first, second } do
        for i = 1, 4 do
          add(t, WINDOW // 2, task_type, trial.TENANTS[i])
        end
      end
      add(t, WINDOW, "wash", nil)
      expect_shares(t, { fair = 1, other = 1 }, kind_of, 40, WINDOW)
      expect_shares(t, { fair = 1, other = 1 }, kind_of, 1, 80)
    end)
  end)
end)

describe("the model refuses a claim that", function()
  local model, tasks
  local ANY = { types = { "feed" }, count = 9 }

  before_each(function()
    model = reference.new()
    tasks = model.tasks
    for n, tenant in ipairs { "a", "a", "b" } do
      tasks[n] = { n = n, type = "feed", queue = "north", priority = 0, run_at = 0, attempt = 0 }
      tasks[n].limit_key, tasks[n].status = tenant, "pending"
    end
  end)

  local function refuses(complaint, ...)
    local taken = { ... }
    assert.error_matches(function()
      model:claim(ANY, taken)
    end, complaint)
  end

  it("passes over a task, unless it is another tenant's in a fair type", function()
    refuses("#1 .* was passed over for #3", tasks[3])
    model.fair.feed = true
    refuses("#1 .* was passed over for #2", tasks[2])
    model:claim(ANY, { tasks[3] })
  end)

  it("exceeds a limit, or gives its last slot to a later task", function()
    model:set_limit { type = "feed", rate = 1, per_key = true }
    refuses("#2 .* exceeds the rate", tasks[1], tasks[2])
    refuses("#1 .* was passed over", tasks[2], tasks[3])
    model:claim(ANY, { tasks[1], tasks[3] })
  end)

  it("takes from a paused queue, or takes nothing from one that isn't", function()
    refuses("took nothing")
    model.paused.north = true
    refuses("#1 .* was not available", tasks[1])
  end)
end)
