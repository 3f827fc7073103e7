local cli = require "spec.support.cli"
local filtering = require "spec.support.filtering"
local flow = require "spec.support.flow"
local json = require "moonq.json"
local search = require "moonq.internal.operating.search"
local url = require "moonq.internal.web.url"
local web = require "spec.support.web"

local SEED = tonumber(os.getenv("SEED")) or 16

local function ids_of(tasks)
  local ids = {}
  for i, task in ipairs(tasks) do
    ids[i] = task.id
  end
  return ids
end

describe("filters", function()
  local q, db, moonq
  before_each(function()
    q, db = flow.start()
    moonq = cli.on(db)
  end)

  local function page_through(filter, limit)
    local ids, asked = {}, { limit = limit }
    for name, value in pairs(filter) do
      asked[name] = value
    end
    repeat
      local page = ids_of(q:list(asked))
      table.move(page, 1, #page, #ids + 1, ids)
      asked.before = page[limit]
    until not asked.before
    return ids
  end

  it("find a running task by its time, though its id tells another", function()
    q:query "insert into moonq.tasks (type, created_at) values ('feed', '2020-06-01')"
    local id = flow.claim(q, "feed").id
    local in_2020 =
      { created_after = "2020-01-01T00:00:00Z", created_before = "2021-01-01T00:00:00Z" }
    assert.same({ id }, page_through(in_2020, 10))
    assert.same({}, page_through({ created_after = "2021-01-01T00:00:00Z" }, 10))
  end)

  local RANDOM_IDS =
    "insert into moonq.tasks (id, type) select gen_random_uuid(), 'own' from generate_series(1, $1)"

  for _, count in ipairs { 60, 2500 } do
    it(("list the newest first, among %d tasks with random ids"):format(count), function()
      q:enqueue("first")
      q:query(RANDOM_IDS, count)
      q:enqueue("last")
      local sql = "select array_agg(id order by _seq desc) as ids from moonq.tasks"
      assert.same(q:query(sql)[1].ids, page_through({}, count // 7))
      local page = search.page(q._source, { type = "last" }, { limit = 1, seconds = 0 })
      assert.equal("last", q:get(page.ids[1]).type)
      q:query("delete from moonq.tasks")
      assert.equal(0, flow.count(q, "moonq._misdated"))
    end)
  end

  it("find tasks that were loaded with triggers off, in order after a migrate", function()
    db:psql [[
      set session_replication_role = replica;
      insert into moonq.tasks (id, type, created_at)
      values ('f0000000-0000-4000-8000-000000000000', 'old', '2020-06-01')]]
    q:enqueue("new")
    assert.equal("old", q:list({ created_before = "2021-01-01" })[1].type)
    q:migrate()
    assert.equal("old", q:list()[2].type)
  end)

  it("test no task from outside the period that they ask for", function()
    q:query("insert into moonq.tasks (type) select 'a' from generate_series(1, 2500)")
    q:query(RANDOM_IDS, 2500)
    local periods = { { created_after = "2999-01-01" }, { created_before = "2020-01-01" } }
    for _, filter in ipairs(periods) do
      local page = search.page(q._source, filter, { limit = 50, seconds = 0 })
      assert.same({ {}, false }, { page.ids, page.is_cut })
    end
  end)

  it("find a whole string or number at any depth, and neither a part nor a key", function()
    local ann = q:enqueue("a", { to = { { mail = "Ann@Shop.test" } }, user = 7, name = "Émile" })
    q:enqueue("a", { to = "joann@shop.test", ["ann@shop.test"] = true, user = 77, text = "7 a" })
    for _, value in ipairs { "ann@shop.test", 7, "7", "éMILE" } do
      assert.same({ ann }, ids_of(q:list { value = value }), value)
    end
    assert.same({ ann }, ids_of(moonq.json("list", "--value", 7)))
    assert.same({}, q:list { value = "true" })
  end)

  it("find JSON in a payload, however it is spaced and ordered", function()
    local id = q:enqueue("a", { user = 7, plan = "pro", tags = { "x", "y" }, deep = { n = 1 } })
    q:enqueue("a", { user = 8 })
    local texts = { '{"user":7,"plan":"pro"}', '"user":7', '["x","y"]', '"n":1', '{"n":1}' }
    for _, text in ipairs(texts) do
      assert.same({ id }, ids_of(q:list { payload = text }), text)
    end
    assert.same({}, q:list { payload = '{"user":' .. "9" })
    assert.same({}, q:list { payload = "[]" })
  end)

  it("find the tasks that wait for a signal, by its name", function()
    local approved, waiting = q:enqueue("order"), q:enqueue("order")
    q:signal(approved, "approval")
    local function order(task)
      task:wait_signal("approval")
      task:wait_any("next", { signals = { "packed", "lost" } })
    end
    q:work({ order = order }, { drain = true })
    assert.same({ waiting }, ids_of(moonq.json("list", "--signal", "approval")))
    assert.same({ approved }, ids_of(q:list { signal = "lost" }))
    q:cancel(waiting)
    assert.same({}, q:list { signal = "approval" })
  end)

  it("select the same tasks everywhere, whatever they are combined with", function()
    math.randomseed(SEED)
    local tasks, found = filtering.fill(q, 200), 0
    local site = web.start(db)
    -- Each returns the ids of all that match, newest first.
    local ways = {
      module = function(filter)
        return page_through(filter, 30)
      end,
      ["command line"] = function(filter)
        return ids_of(moonq.json("list", "--limit=1000", filtering.flags(filter)))
      end,
      dashboard = function(filter)
        return site:ids(url.build("/tasks", filter))
      end,
    }
    for _ = 1, 40 do
      local filter = filtering.random_filter(tasks)
      local expected = filtering.select(tasks, filter)
      local context = ("seed %d, %s"):format(SEED, json.encode(filter))
      for name, way in pairs(ways) do
        assert.same(expected, way(filter), name .. ", " .. context)
      end
      assert.equal(#expected, search.count(q._source, filter), context)
      found = found + #expected
    end
    assert.is_true(found > 400)
  end)

  it("find old tasks behind many newer ones, and a scan that is cut short can go on", function()
    math.randomseed(SEED)
    local tasks = filtering.fill(q, 100)
    db:psql([[
      insert into moonq.tasks (type, status, payload)
      select 'newer', 'cancelled', '0' from generate_series(1, 14000)]])
    for _ = 1, 25 do
      local filter = filtering.random_filter(tasks)
      filter.type = filter.type or "a"
      assert.same(filtering.select(tasks, filter), page_through(filter, 5), json.encode(filter))
    end

    local filter, ids, page, cuts = { payload = "ann@" }, {}, {}, 0
    repeat
      page = search.page(q._source, filter, { before = page.next, limit = 50, seconds = 0 })
      table.move(page.ids, 1, #page.ids, #ids + 1, ids)
      cuts = cuts + (page.is_cut and 1 or 0)
    until not page.next
    assert.same(filtering.select(tasks, filter), ids)
    assert.is_true(cuts >= 3)
    assert.same(ids, page_through(filter, 50))
  end)

  it("find rare tasks through an index, without testing those in between", function()
    local rare = { q:enqueue("rare", 0, { meta = { user = 7 } }) }
    db:psql [[
      insert into moonq.tasks (type, status) select 'a', 'done' from generate_series(1, 9000)]]
    for _, filter in ipairs { { status = "pending" }, { meta = "user=7" } } do
      local page = search.page(q._source, filter, { limit = 50, seconds = 0 })
      assert.same({ rare, false }, { page.ids, page.is_cut })
    end
  end)

  it("ignore the case of a payload's text beyond ASCII", function()
    local id = q:enqueue("a", { name = "ÉMILE Ørsted" })
    assert.same({ id }, ids_of(q:list { payload = "émile øRSTED" }))
  end)

  it("are refused by name when they are unknown or malformed", function()
    assert.error_matches(function()
      q:list { limitkey = "acme" }
    end, 'unknown option "limitkey" %(did you mean "limit_key"')
    moonq.fails(2, '"--tenant"', "delete", "--tenant", "acme")
    moonq.fails(2, '--meta must be KEY=VALUE, not "user"', "list", "--meta", "user")
    moonq.fails(2, '--status must be one of "done"', "rerun", "--status", "pending")
  end)

  it("take a short id wherever the command line takes an id, unless it is ambiguous", function()
    local parent, child = q:enqueue("a"), q:enqueue("b")
    q:query("update moonq.tasks set parent_id = $1 where id = $2", parent, child)
    local short = parent:sub(-8)
    assert.equal(parent, moonq.json("show", short:upper()).id)
    assert.same({ child }, ids_of(moonq.json("list", "--parent-id", short)))
    moonq.ok("signal", short, "go")
    assert.equal(parent, q:explain(moonq.ok("enqueue", "c", "--after", short)).blocker)
    assert.equal("Cancelled 1 task.", moonq.ok("cancel", "--parent-id", short))
    moonq.fails(1, "there is no task 00000000", "watch", "00000000")

    local twin = "00000000-0000-7000-8000-0000" .. short
    q:query("insert into moonq.tasks (id, type) values ($1, 'a')", twin)
    assert.matches(twin, moonq.fails(1, "ambiguous", "delete", short).stderr, 1, true)
    assert.equal("Deleted 1 task.", moonq.ok("delete", twin:sub(-12)))
  end)
end)
