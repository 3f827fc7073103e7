-- Each test counts buffers at two sizes, ten times apart.
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local meter = require "spec.support.meter"
local scene = require "spec.support.scene"

local ENTRIES = [[
  select sum(pg_stat_get_xact_tuples_returned(oid))::int as entries from pg_class
  where relnamespace = 'moonq'::regnamespace and relkind = 'i']]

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

-- The index entries that `sql` reads, with what it leaves for the commit.
local function entries_for(sql, ...)
  s.q:query("begin isolation level read committed")
  local before = s:value(ENTRIES)
  s.q:query(sql, ...)
  s.q:query("set constraints all immediate")
  local entries = s:value(ENTRIES) - before
  s.q:query("commit")
  return entries
end

describe("a claim with no review to resolve reads none", function()
  local RESOLVE = "select moonq._chore('releasing', 0, 15, now(), 100, null)"
  local JOIN = "insert into moonq.tasks (type, serial_key) select 'a', generate_series(1, 1000)"

  local function expect_nothing_read()
    entries_for(RESOLVE)
    for _ = 1, 3 do
      s.q:query("select pg_current_xact_id()") -- so that the snapshot moves on
      assert.equal(0, entries_for(RESOLVE))
    end
  end

  it("of an open transaction's, and finds them when that commits", function()
    local producer = s:transaction("set transaction isolation level repeatable read; " .. JOIN)
    s.q:query("select pg_current_xact_id()")
    expect_nothing_read()
    producer:query("commit")
    assert.is_not_nil(flow.claim(s.q, "a"))
  end)

  it("of those that were written on a server with higher transaction ids", function()
    s.q:query [[
      insert into moonq._reviews (kind, key, due_at, author)
      select 'timeout', gen_random_uuid(), now() + '30 days', '9999999999'
      from generate_series(1, 1000)]]
    expect_nothing_read()
  end)

  it("of the dead ones that an old snapshot keeps", function()
    s:transaction("set transaction isolation level repeatable read; select 1")
    s.q:query(JOIN)
    s:drain { a = scene.EMPTY }
    expect_nothing_read()
  end)
end)

for _, order in ipairs { "asc", "desc" } do
  it("under an old snapshot, a review skips dependencies that ended in order " .. order, function()
    local FAN_IN = [[
      with parts as (
        insert into moonq.tasks (type) select 'part' from generate_series(1, $1) returning id
      )
      select moonq.enqueue('sum', after => array_agg(id), if_dependency_fails => 'run') from parts]]
    local CANCEL = ([[
      select moonq._cancel(array(
        select id from moonq.tasks where type = 'part' order by id %s limit $1
      ))]]):format(order)
    local LOOK = "select moonq._dependency_in_state($1, 'armed')"
    s:transaction("set transaction isolation level repeatable read; select 1")
    s.q:query("set default_transaction_isolation = 'read committed'")
    local id = s:value(FAN_IN, 2000)
    s.q:query(CANCEL, 1000)
    -- Each entry is dead by a chance of one in two.
    assert.is_true(entries_for(LOOK, id) < 40)
    assert.equal(1000, s:value "select count(*) from moonq._dependencies where state = 'armed'")
  end)
end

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
    m:measure(function()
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
    end)
    return m:buffers_for_tasks()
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
