local cli = require "spec.support.cli"
local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local scene = require "spec.support.scene"

local HANDLERS = {
  job = [[return {
    backoff = 0, fair = true, cron = "@yearly", topics = { "news" },
    limits = { { concurrency = 1, per_key = true }, { rate = "1000/1s" } },
    run = function(task)
      assert(task.attempt > 1)
      task:step("first", function() end)
      task:await(task:spawn("helper", "part"))
      return task:wait_signal("go", "1h")
    end }]],
  part = scene.EMPTY,
}

-- Between them, these write to nearly every table.
local function enqueue_round(q, round)
  local ids = {}
  for tenant = 1, 3 do
    local key = round .. tenant
    local options = { serial_key = "line", unique_key = key, limit_key = key, after = { ids[1] } }
    options.unique_for = round == "done" and "1ms" or nil -- or the key would keep its task
    ids[tenant] = q:enqueue("job", round, options)
  end
  q:transaction(function(tx)
    for call = 1, 3 do
      tx:enqueue("part", call, { debounce_key = round, delay = 0 })
    end
  end)
  q:query("select moonq._watch($1)", ids[1])
  q:pause(round)
  q:resume(round)
  return ids
end

local function signal(q, ids)
  q:query("select moonq.signal(unnest($1::uuid[]), 'go')", ids)
end

local CONTENTS = [[
  select format('select %L, array(select t::text from moonq.%1$I t order by 1)', relname)
  from pg_class where relnamespace = 'moonq'::regnamespace and relkind = 'r'
    and relname <> '_migrations' order by relname \gexec]]

describe("under a publication of all tables", function()
  it("everything works, and a subscriber takes over after a migrate", function()
    local publisher = cluster.start { settings = { wal_level = "logical" } }
    local old = scene.new(database.create { cluster = publisher })
    local new = scene.new(database.create { cluster = cluster.start() })
    old.db:psql "create publication everything for all tables"
    local subscribe = "create subscription copy connection '%s' publication everything"
    new.db:psql(subscribe:format(old.db.url))
    new:await_value(true, "select bool_and(srsubstate = 'r') from pg_subscription_rel", 60)

    local worker = old:start(HANDLERS)
    signal(old.q, enqueue_round(old.q, "done"))
    assert.not_matches("running", old:settle())
    cli.on(old.db).ok("prune", "--older-than", "0s")
    local unfinished = enqueue_round(old.q, "open")
    old:await_value(1, "select count(*) from moonq.tasks where _wait = 'signal'")
    worker:signal "TERM"
    assert.equal(0, worker:wait())
    assert.not_matches("database_trouble", worker.stderr)
    assert.not_matches("upkeep", worker.stderr)
    eventually(function()
      return assert.equal(old.db:psql(CONTENTS), new.db:psql(CONTENTS))
    end)

    new.db:psql "drop subscription copy"
    cli.on(new.db).ok "migrate"
    unfinished[4] = new:enqueue("job", "last", { serial_key = "line" })
    signal(new.q, unfinished)
    new:start(HANDLERS)
    new:settle()
    local order = "select array(select id from moonq.tasks where type = 'job' order by finished_at)"
    assert.same(unfinished, new:value(order))
    assert.equal("done done done done", flow.statuses(new.q, unfinished))
  end)
end)
