-- Each test counts buffers at two sizes, ten times apart.
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local meter = require "spec.support.meter"
local scene = require "spec.support.scene"

local server, s, m

setup(function()
  server = meter.start_cluster()
end)

before_each(function()
  s = scene.new(database.create { cluster = server })
  m = meter.new(s.db)
end)

local function expect_flat(size, buffers_at)
  buffers_at(1) -- reads the catalogs
  meter.expect_flat(size, buffers_at)
end

it("ending a task costs no more when more come after it, and they all run later", function()
  local AFTER = [[
    select count(moonq.enqueue('next', after => array[$1::uuid])) from generate_series(1, $2)]]
  local enqueued = 0
  expect_flat(500, function(size)
    enqueued = enqueued + 1 + size
    local id = s:enqueue("root")
    s.q:query(AFTER, id, size)
    local task = flow.claim(m.q, "root")
    return m:measure(function()
      m.q:transaction(function(tx)
        tx:query(
          "select moonq._commit(id, _token, null, null) from moonq.tasks where id = $1",
          task.id
        )
      end)
    end).buffers
  end)
  s:drain { next = scene.EMPTY }
  assert.equal("done 1: " .. enqueued, s:tally())
end)

it("repeating a debounce key costs no more after more repeats in the transaction", function()
  local REPEAT = [[
    select count(moonq.enqueue('index', to_jsonb(n), debounce_key => $1, run_at => now() + '1h'))
    from generate_series(1, $2) n]]
  local sizes = {}
  expect_flat(300, function(size)
    table.insert(sizes, size)
    return m:measure(function()
      m.q:transaction(function(tx)
        tx:query(REPEAT, "page " .. #sizes, size)
      end)
    end).buffers / size
  end)
  assert.equal(
    table.concat(sizes, " "),
    s:value "select string_agg(payload::text, ' ' order by payload) from moonq.tasks"
  )
end)

it("under an old snapshot, joining a line reads no more index entries after more joins", function()
  local JOIN = "select count(moonq.enqueue('next', serial_key => 'k')) from generate_series(1, $1)"
  local ENTRIES = [[
    select sum(pg_stat_get_xact_tuples_returned(oid))::int as entries from pg_class
    where relnamespace = 'moonq'::regnamespace and relkind = 'i']]
  s:transaction("set transaction isolation level repeatable read; select 1")
  expect_flat(40, function(size)
    s.q:query(JOIN, size)
    s:drain { next = scene.EMPTY }
    s.q:query("vacuum analyze moonq._reviews") -- tells the planner of pages with no live rows
    s.q:query(JOIN, 1)
    return s.q:transaction(function(tx)
      local before = tx:query(ENTRIES)[1].entries
      tx:query(JOIN, 1)
      tx:query("set constraints all immediate")
      return tx:query(ENTRIES)[1].entries - before
    end)
  end)
end)

describe("a task that comes after another costs no more beside more dependencies,", function()
  local OTHERS = [[
    with needed as (
      insert into moonq.tasks (type) select 'other' from generate_series(1, $1) returning id
    )
    select moonq.enqueue('other', after => array_agg(id)) from needed]]

  -- At a stricter level, a commit would leave work on the others to the claims that are measured.
  before_each(function()
    s.q:query("set default_transaction_isolation = 'read committed'")
  end)

  local function from_enqueue_to_pruning(size)
    s.q:query(OTHERS, size)
    assert.equal(0, s:value "select count(*) from moonq._dependencies where state = 'new'")
    return m:measure(function()
      local first = m.q:enqueue("first")
      local second = m.q:enqueue("next", {}, { after = { first }, serial_key = "line" })
      local third = m.q:enqueue("next", {}, { after = { first } })
      for _, id in ipairs { second, third } do
        assert(m.q:cancel(id))
        assert(m.q:retry(id))
      end
      for _, type in ipairs { "first", "next", "next" } do
        assert(m.q:claim { types = { type }, wait = 20 }):complete()
      end
      assert.equal(3, m.q:query("select pruned from moonq._prune(0)")[1].pruned)
    end).buffers
  end

  it("if there was one at the last analyze", function()
    s.q:query(OTHERS, 1)
    s.q:query("vacuum analyze")
    expect_flat(3000, from_enqueue_to_pruning)
  end)

  it("if there were few among many dead ones", function()
    s:transaction("set transaction isolation level repeatable read; select 1")
    s.q:query(OTHERS, 3000)
    s.q:query("delete from moonq.tasks")
    s.q:query(OTHERS, 3)
    s.q:query("vacuum analyze")
    expect_flat(3000, from_enqueue_to_pruning)
  end)
end)
