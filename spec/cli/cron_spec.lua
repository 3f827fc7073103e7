local cli = require "spec.support.cli"
local flow = require "spec.support.flow"
local module = require "spec.support.module"

describe("moonq cron", function()
  local t = module.fixture()
  local moonq

  before_each(function()
    moonq = cli.on(t.db)
  end)

  it("adds a schedule by interval, with the options of its tasks, and lists it", function()
    local flags = { "--overlap=skip", "--priority=-2", "--max-attempts=3", "--limit-key=acme" }
    table.insert(flags, '--meta={"by": "ops"}')
    moonq.ok("cron", "add", "poll", "--every", "90m", "feed", '{"n": 1}', table.unpack(flags))
    assert.matches("\npoll +1h30m +feed +default +run time +%S+ +skip$", moonq.ok("cron", "list"))
    local s = moonq.json("cron", "list")[1]
    assert.same(
      { 5400, { n = 1 }, -2, 3, "acme", { by = "ops" } },
      { s.every, s.payload, s.priority, s.max_attempts, s.limit_key, s.meta }
    )
  end)

  it("takes the last day of the month", function()
    moonq.ok("cron", "add", "invoices", "0 18 L 4 *", "feed")
    assert.matches("%-04%-30T18:00", moonq.json("cron", "list")[1].next_at)
    assert.matches("%-04%-28", moonq.ok("cron", "next", "0 18 L-2 4 *"))
  end)

  it("refuses a schedule with no times, or with two kinds", function()
    for text, words in pairs {
      ["give EXPR or --every, not both"] = { "0 9 * * *", "feed", "--every=1m" },
      ["--every must be a duration of at least 1s"] = { "feed", "--every=0.5" },
      ["timezone goes with a cron expression"] = { "feed", "--every=1d", "--timezone=Asia/Tokyo" },
      ["--meta must be a JSON object"] = { "feed", "--every=1m", "--meta=[1]" },
      ["missing TYPE"] = { "--every=1m" },
      ["missing EXPR"] = {},
    } do
      moonq.fails(2, text, "cron", "add", "poll", table.unpack(words))
    end
  end)

  it(
    "runs a schedule's task now, which shifts no tick, and which a skipping tick waits for",
    function()
      t.q:schedule { name = "poll", every = "1000w", type = "feed", queue = "q", overlap = "skip" }
      local before = moonq.json("cron", "list")
      local task = t.q:get(moonq.ok("cron", "run", "poll"))
      assert.same({ "feed", "q", "pending" }, { task.type, task.queue, task.status })
      assert.same(before, moonq.json("cron", "list"))
      t.q:query("update moonq._schedules set next_at = next_at - every")
      flow.sweep(t.q)
      assert.equal(1, flow.count(t.q, "moonq.tasks"))
      moonq.fails(1, 'there is no schedule "pol"', "cron", "run", "pol")
    end
  )

  it("runs the run-time one of two schedules with one name, unless asked", function()
    t.q:work({ own = { cron = "@yearly", run = print } }, { drain = true })
    assert.equal("own", t.q:get(moonq.ok("cron", "run", "own")).type)
    t.q:schedule("own", "@yearly", "other")
    assert.equal("other", t.q:get(moonq.ok("cron", "run", "own")).type)
    assert.equal("own", t.q:get(moonq.ok("cron", "run", "own", "--declared")).type)
  end)
end)
