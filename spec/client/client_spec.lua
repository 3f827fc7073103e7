local any_lua = require "spec.support.any_lua"
local database = require "spec.support.database"
local host = require "spec.support.host"
local moonq = require "moonq"
local scratch = require "spec.support.scratch"
local values = require "spec.support.values"

local AWKWARD = [[it's \ \' \\'); drop table t; -- ? $1 %s %% $$ "é" 😀 \u0022 [] 1.0 \/]]
  .. "\n\t\1"
local REFUSALS = scratch.read("spec/client/refusals.lua")

local db, q

setup(function()
  db = database.create()
  q = host.connect(db)
  host.drain(db, { listener = "return { topics = { 'news' }, run = function() end }" })
end)

before_each(function()
  q:query("delete from moonq.tasks; delete from moonq._keys")
end)

local function only_task()
  local tasks = q:list()
  assert.equal(1, #tasks)
  return tasks[1]
end

local function describe_client(runtime)
  local function run(source, ...)
    return any_lua.run(runtime, db.url, source:format(...))
  end

  local function has_integers()
    return run("print(math.type ~= nil)") == "true"
  end

  it("enqueues in the application's transaction, which outlives a refusal", function()
    local id = run [[
      assert(connection:execute("begin"))
      q:enqueue("undone")
      q:enqueue_many { { type = "undone" }, { type = "undone" } }
      assert(connection:execute("rollback; begin"))
      assert(not pcall(q.enqueue, q, "feed", { "\255" }))
      assert(not pcall(q.signal, q, "01890000-0000-7000-8000-000000000000", "go"))
      print(q:enqueue(nil, { action = "feed" }, {
        queue = "zoo", priority = -5, run_at = 4102444800.25, max_attempts = 3, serial_key = "s",
        limit_key = "l", unique_key = "u", unique_for = "1h30m", meta = { user = 7 },
      }))
      assert(connection:execute("commit"))]]
    local t = only_task()
    assert.same(
      { id, "feed", "zoo", -5, "2100-01-01T00:00:00.250000Z", 3, "s", "l", { user = 7 } },
      {
        t.id,
        t.type,
        t.queue,
        t.priority,
        t.run_at,
        t.max_attempts,
        t.serial_key,
        t.limit_key,
        t.meta,
      }
    )
    assert.equal(id, q:enqueue("feed", nil, { unique_key = "u" }))
  end)

  it("refuses what the module refuses, in the same words", function()
    local expected = assert(load(REFUSALS))(q, moonq.array)
    assert.equal(expected, run("print((loadstring or load)(%q)(q, client.array))", REFUSALS))
    assert.same({}, q:list())
  end)

  for _, session in ipairs {
    "set standard_conforming_strings = on",
    "set standard_conforming_strings = off; set backslash_quote = off",
    "set client_encoding = 'SJIS'; set timezone = 'Asia/Tokyo'; set datestyle = 'German'",
  } do
    it("keeps text as text after " .. session, function()
      local source = [[
        assert(connection:execute(%q))
        local text = %q
        local id = q:enqueue(text, { [text] = text }, { queue = text, debounce_key = text })
        local task = q:get(id)
        assert(q:signal(id, text, text) and #q:publish(text, text) == 0)
        print(table.concat({ task.type, task.queue, task.payload[text], task.created_at }, "|"))]]
      local printed, task = run(source, session, AWKWARD), only_task()
      assert.equal(AWKWARD:rep(3, "|") .. "|" .. task.created_at, printed)
      assert.same({ AWKWARD, { [AWKWARD] = AWKWARD } }, { task.type, task.payload })
      local signals = q:query("select name, value from moonq._signals where task_id = $1", task.id)
      assert.same({ { name = AWKWARD, value = AWKWARD } }, signals)
    end)
  end

  it("reads and sends back random values exactly, or not at all", function()
    local random, tasks, copied = values.generator(17), {}, 0
    for i = 1, 300 do
      tasks[i] = { type = "original", payload = { random() } }
    end
    local ids, exact = q:enqueue_many(tasks), has_integers()
    local source = [[
      for id in (%q):gmatch("%%S+") do
        q:enqueue("copy", q:get(id).payload or { "left out" }, { limit_key = id })
      end]]
    run(source, table.concat(ids, " "))
    local pairs_sql = [[
      select c.payload as copy, o.payload as original, c.payload = o.payload as equal,
        jsonb_path_exists(o.payload, '$.** ? (@.abs() >= 9007199254740992)') as large
      from moonq.tasks c join moonq.tasks o on o.id = c.limit_key::uuid]]
    for _, row in ipairs(q:query(pairs_sql)) do
      if exact then
        assert.is_nil(values.difference(row.original, row.copy))
      else
        assert.same(row.large and { "left out" } or row.original, row.copy)
        assert.is_true(row.large or row.equal)
      end
      copied = copied + (row.equal and 1 or 0)
    end
    assert.is_true(copied > 150)
  end)

  it("reads output, and gets past a value that it can't hold", function()
    local id = q:enqueue("feed")
    local task = q:claim { types = "feed" }
    for _, value in ipairs { "skipped", AWKWARD, 9007199254740993, false, moonq.null, "beyond" } do
      task:emit(value)
    end
    task:complete()
    local source = [[
      local rows = q:output(%q, 1, 4)
      assert(#rows == 4 and rows[3].value == false and rows[4].value == client.null)
      assert(#q:output(%q, 6) == 0 and not pcall(q.output, q, %q, "0); --"))
      local first = rows[1]
      print(table.concat({ first.seq, first.attempt, first.value, first.emitted_at,
        tostring(rows[2].value) }, "|"))]]
    local large = has_integers() and "9007199254740993" or "nil"
    local expected = ("2|1|%s|%s|%s"):format(AWKWARD, q:output(id)[2].emitted_at, large)
    assert.equal(expected, run(source, id, id, id))
  end)

  it("never rounds a number", function()
    local printed = run [[
      q:enqueue("feed", { 9007199254740991, 0.1 + 0.2, -1e-7, {}, client.array(), client.null })
      local ok, problem = pcall(q.enqueue, q, "large", { id = 9007199254740993 })
      print(ok or problem)
      if jit then q:enqueue("large", { id = loadstring("return 9007199254740993LL")() }) end]]
    assert.equal(
      "[9007199254740991, 0.30000000000000004, -0.0000001, {}, [], null]",
      db:psql("select payload from moonq.tasks where type = 'feed'")
    )
    local refusal =
      "enqueue: payload.id is a number too large for Lua to hold exactly; send it as a string"
    assert.equal(has_integers() and "true" or refusal, printed)
    assert.equal(
      run("print(jit ~= nil or math.type ~= nil)") == "true" and "9007199254740993" or "",
      db:psql("select payload -> 'id' from moonq.tasks where type = 'large'")
    )
    local id = db:psql("select moonq.enqueue('feed', '[123456789012345678901234567]')")
    assert.equal("nil", run("print(q:get(%q).payload)", id))
  end)

  it("enqueues many in order, all or none, without a transaction", function()
    local printed = run [[
      assert(#q:enqueue_many {} == 0)
      local tasks = { { type = "feed", payload = 1, unique_key = "b" } }
      tasks[2] = { type = "feed", payload = 2, unique_key = "a" }
      for n = 3, 2001 do tasks[n] = { type = "feed", payload = n } end
      tasks[2002] = { type = "feed", after = "01890000-0000-7000-8000-000000000000" }
      local ok, problem = pcall(q.enqueue_many, q, tasks)
      assert(not ok and problem.code == "sql" and problem.message:find("there is no task"))
      tasks[2002] = nil
      print(table.concat(q:enqueue_many(tasks), " "))]]
    for _, order in ipairs { "payload", "_seq" } do
      local sql = "select string_agg(id::text, ' ' order by %s) from moonq.tasks"
      assert.equal(printed, db:psql(sql:format(order)))
    end
  end)

  it("publishes, signals and reads as a role that is only a producer", function()
    local role, finished = db:create_role(), q:enqueue("feed", { secret = 1 })
    q:query("select moonq.grant($1, 'producer')", role)
    q:claim({ types = "feed" }):complete(false)
    local source = [[
      local task, ids = q:get(%q), q:publish("news", { n = 1 }, { limit_key = "zoo" })
      assert(task.status == "done" and task.progress == 1 and task.result == false)
      assert(task.payload == nil and q:get("01890000-0000-7000-8000-000000000000") == nil)
      assert(q:signal(task.id, "go") == false and q:signal(ids[1], "go", false) == true)
      print(table.concat(ids))]]
    local task = q:get(any_lua.run(runtime, db:url_with { user = role }, source:format(finished)))
    assert.same({ "listener", { n = 1 }, "zoo" }, { task.type, task.payload, task.limit_key })
    assert.equal("false", db:psql("select value from moonq._signals"))
  end)
end

for _, runtime in ipairs(any_lua.RUNTIMES) do
  describe("moonq.client under " .. runtime, function()
    if any_lua.is_installed(runtime) then
      describe_client(runtime)
    else
      pending("needs: sh .ci/packages.sh extra")
    end
  end)
end
