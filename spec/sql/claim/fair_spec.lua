local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local scene = require "spec.support.scene"

local s

before_each(function()
  s = scene.new()
end)

-- Each task notes its payload as it starts.
local function handlers(options, body)
  local source = "return { %s, run = function(task) note('ran', task.payload) %s end }"
  return { call = source:format(options, body or "") }
end

local FAIR = handlers("fair = true", "moonq.sleep(0.001)")

-- The payloads are "a 1", "a 2" and so on, or "none 1" for tasks without a key.
local function enqueue(tenant, count, priority)
  local sql = [[
    insert into moonq.tasks (type, limit_key, priority, payload)
    select 'call', $1, $3, to_jsonb(coalesce($1, 'none') || ' ' || n)
    from generate_series(1, $2) n]]
  s.q:query(sql, tenant, count, priority or 0)
end

local function declare(declared)
  s:drain(declared, "--queue", "none")
end

local function numbers_of(tenant, starts, last)
  local numbers = {}
  for i = 1, last or #starts do
    table.insert(numbers, tonumber(starts[i]:match("^" .. tenant .. " (%d+)") or ""))
  end
  return numbers
end

-- A large claim may serve a tenant several tasks in a turn, so shares are only about right.
local function expect_share(tenant, share)
  assert.near(200 * share, #numbers_of(tenant, s:await_notes("ran", 200), 200), 30)
end

describe("the tenants of a fair type", function()
  it("take turns across two hosts", function()
    local held = handlers("fair = true", "hold 'go' moonq.sleep(0.002)")
    s:start(held, "--concurrency", 2)
    s:start(held, "--concurrency", 2)
    s.q:transaction(function()
      enqueue("a", 300)
      enqueue("b", 300)
    end)
    s:await_notes("ran", 4)
    s:open("go")
    expect_share("b", 1 / 2)
  end)

  it("each keep their own order, and take turns only within a priority", function()
    declare(FAIR)
    enqueue("a", 40)
    enqueue("b", 40)
    enqueue("urgent", 40, 1)
    s:drain(FAIR, "--concurrency", 1)
    local starts, in_order = s:notes("ran"), {}
    for n = 1, 40 do
      in_order[n] = n
    end
    assert.same(in_order, numbers_of("urgent", starts, 40))
    assert.same({ in_order, in_order }, { numbers_of("a", starts), numbers_of("b", starts) })
    assert.is_true(#numbers_of("b", starts, 80) >= 10, table.concat(starts, ", "))
  end)

  it("let a newcomer in ahead of another's backlog", function()
    s:start(handlers("fair = true", "hold 'go' moonq.sleep(0.025)"), "--concurrency", 2)
    enqueue("large", 1000)
    s:await_notes("ran", 2)
    enqueue("new", 1)
    s:open("go")
    assert.same({ 1 }, numbers_of("new", s:await_notes("ran", 8), 8))
  end)

  it("get shares by weight", function()
    declare(FAIR)
    s.q:query("select moonq.set_weight('b', 3)")
    enqueue("a", 300)
    enqueue("b", 300)
    s:start(FAIR, "--concurrency", 2)
    expect_share("b", 3 / 4)
  end)

  it("get one share again once their weight is set to null", function()
    declare(FAIR)
    enqueue("a", 300)
    enqueue("b", 300)
    s.q:query("select moonq.set_weight('a', 1000); select moonq.set_weight('a', null)")
    s:start(FAIR, "--concurrency", 2)
    expect_share("b", 1 / 2)
  end)

  it("can't be given a weight outside 1 to 1,000", function()
    for _, weight in ipairs { -1, 0, 1001 } do
      local problem = flow.refuses("weight", s.q, "select moonq.set_weight('a', $1)", weight)
      assert.equal("22023", problem.sqlstate)
    end
  end)

  it("include one for all the tasks without a key", function()
    declare(FAIR)
    enqueue(nil, 300)
    enqueue("a", 300)
    enqueue("b", 300)
    s:start(FAIR, "--concurrency", 2)
    expect_share("none", 1 / 3)
  end)

  it("take turns with the tasks that were enqueued before it was fair", function()
    declare(handlers("fair = false"))
    enqueue(nil, 300)
    enqueue("a", 300)
    enqueue("b", 300)
    s:start(FAIR, "--concurrency", 2)
    expect_share("none", 1 / 3)
    expect_share("b", 1 / 3)
  end)

  it("take turns in q:work too", function()
    enqueue("a", 30)
    enqueue("b", 30)
    local starts = {}
    local function run(task)
      table.insert(starts, task.payload)
    end
    s.q:work({ call = { fair = true, run = run } }, { drain = true })
    assert.near(15, #numbers_of("b", starts, 30), 5)
  end)
end)

describe("a tenant that is alone fills all its slots, and refills each at once,", function()
  local LIMIT = "limits = { { concurrency = 6, per_key = true } }"

  local function expect_full(options, concurrency)
    local held = handlers(options, "hold(task.payload)")
    s:start(held, "--concurrency", concurrency, "--poll", "60s")
    s:start(held, "--concurrency", concurrency, "--poll", "60s")
    enqueue("a", 50)
    for ended = 0, 4 do
      s:open("a " .. ended)
      s:await_notes("ran", 6 + ended)
      s:await_value(ended, "select count(*) from moonq.tasks where status = 'done'")
      assert.equal(6, s:value("select count(*) from moonq.tasks where status = 'running'"))
    end
  end

  it("in a fair type", function()
    expect_full("fair = true", 3)
  end)

  it("under a per-key concurrency", function()
    expect_full(LIMIT, 5)
  end)

  it("under a per-key concurrency in a fair type", function()
    expect_full("fair = true, " .. LIMIT, 5)
  end)
end)

for _, fair in ipairs { "fair = false", "fair = true" } do
  describe("with " .. fair .. ", tasks that a per-key limit holds back", function()
    local function limited(limit, body)
      return handlers(("%s, limits = { { %s, per_key = true } }"):format(fair, limit), body)
    end

    it("are not due in moonq.stats, while another tenant's are", function()
      s:start(limited("concurrency = 2", "hold 'end'"), "--concurrency", 3)
      enqueue("a", 10)
      s:await_notes("ran", 2)
      enqueue("b", 1)
      s:await_notes("ran", 3)
      local stats = "select format('%s %s %s', running, pending + waiting, due) from moonq.stats"
      s:await_value("3 8 0", stats)
      assert.is_nil(s:value("select oldest_due_age from moonq.stats"))
      enqueue("c", 1)
      s:await_value("3 9 1", stats)
    end)

    it("keep --drain waiting for a rate", function()
      enqueue("a", 6)
      s:drain(limited("rate = '2/150ms'"))
      assert.equal("done 1: 6", s:tally())
    end)

    it("keep --drain waiting for a slot that another worker has", function()
      declare(limited("concurrency = 1"))
      enqueue("a", 3)
      local task = assert(flow.claim(s.q, "call"))
      enqueue("b", 1)
      local worker = s:spawn(limited("concurrency = 1"), "--drain")
      eventually(function()
        return s:tally():find("done 1: 1")
      end)
      task:complete()
      assert.equal(0, worker:wait())
      assert.equal("done 1: 4", s:tally())
    end)
  end)
end
