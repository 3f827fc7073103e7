-- Fair tenants beside other priorities and over many queues, one claim at a time.
local claimer = require "spec.support.claimer"
local database = require "spec.support.database"

local db, q, w

before_each(function()
  db = database.create()
  q, w = claimer.connect(db), claimer.new(db)
  claimer.make_fair(q)
end)

local function enqueue(tenant, count, priority)
  local payload = ([['"%s"']]):format(tenant)
  claimer.insert(
    q,
    count,
    { limit_key = "'" .. tenant .. "'", payload = payload, priority = priority }
  )
end

describe(
  "while each start is followed by three urgent tasks of a fair type, two tenants",
  function()
    local function starts_of(count)
      local starts = { large = 0, small = 0 }
      for _ = 1, count do
        local tenant = w:take(1)[1]
        starts[tenant] = starts[tenant] + 1
        enqueue("urgent", 3, 5)
        assert.same({ "urgent", "urgent", "urgent" }, w:take(3))
      end
      return starts
    end

    it("take turns", function()
      enqueue("large", 100)
      enqueue("small", 100)
      assert.near(15, starts_of(30).small, 1)
    end)

    it("get shares of 10 to 1 by their weights", function()
      q:query("select moonq.set_weight('large', 10)")
      enqueue("large", 100)
      enqueue("small", 100)
      assert.near(5, starts_of(55).small, 1)
    end)

    it("take turns from the moment that the second arrives", function()
      enqueue("large", 100)
      starts_of(15)
      enqueue("small", 100)
      assert.near(10, starts_of(20).small, 1)
    end)
  end
)

describe("a fair tenant with tasks in 500 queues", function()
  local function buffers_over(queues)
    q:query("truncate moonq.tasks, moonq._turns")
    claimer.insert(q, 1500, { queue = "'q' || n % " .. queues })
    w:take(10)
    return w:cost_of(function()
      for n = 11, 40 do
        w:age_cursor("0 s")
        assert.same({ tostring(n) }, w:take(1))
      end
    end).buffers
  end

  it("starts them in order, at no more than three times the cost of one queue", function()
    local one, many = buffers_over(1), buffers_over(500)
    assert.is_true(one > 0 and many <= 3 * one, ("%d buffers against %d"):format(many, one))
  end)

  it("gets no more than a tenant with one queue", function()
    claimer.insert(q, 500, { queue = "'q' || n" })
    enqueue("small", 100)
    local small = 0
    for _ = 1, 30 do
      small = small + (w:take(1)[1] == "small" and 1 or 0)
    end
    assert.near(15, small, 1)
  end)
end)
