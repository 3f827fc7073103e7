local client = require "moonq.client"
local cleanup = require "spec.support.cleanup"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local moonq = require "moonq"
local postgres = require("luasql.postgres").postgres()
local process = require "spec.support.process"

local db, q

setup(function()
  db = database.create()
  q = host.connect(db)
end)

local function connect(url)
  local connection = assert(postgres:connect(url))
  cleanup.defer(function()
    connection:close()
  end)
  return connection
end

local function failure(queue, ...)
  local ok, problem = pcall(queue.enqueue, queue, "feed", ...)
  assert.is_false(ok)
  return { problem.code, problem.message, problem.sqlstate }
end

describe("moonq.client", function()
  it("takes the module's arrays and null", function()
    local id = client.luasql(connect(db.url)):enqueue("feed", { moonq.array(), moonq.null })
    assert.equal("[[],null]", moonq.json.encode(q:get(id).payload))
  end)

  it("gives the record that the module gives", function()
    local id = q:enqueue("record", { a = moonq.null }, { meta = { n = 1 }, expires_at = 4e9 })
    q:claim({ types = "record" }):fail("no")
    assert.same(q:get(id), client.luasql(connect(db.url)):get(id))
  end)

  it("tells a missing schema, a missing grant and a lost connection apart", function()
    local empty = database.create { empty = true }
    local expected = failure(host.connect(empty))
    assert.same({ "schema", expected[2] }, failure(client.luasql(connect(empty.url))))

    local denied = failure(client.luasql(connect(db:url_with { user = db:create_role() })))
    assert.equal("sql", denied[1])
    assert.matches("moonq.grant(role, 'producer')", denied[2], 1, true)

    local connection = connect(db.url)
    assert.is_nil(connection:execute("select pg_terminate_backend(pg_backend_pid())"))
    assert.equal("connection", failure(client.luasql(connection))[1])
  end)

  it("locks keys in the module's order before it enqueues, so that none deadlock", function()
    local source = [[
      local connection = require("luasql.postgres").postgres():connect(%q)
      require("moonq.client").luasql(connection):enqueue_many {
        { type = "keyed", debounce_key = "b" }, { type = "keyed", debounce_key = "a" } }]]
    local other
    flow.read_committed(q, db)
    q:transaction(function(tx)
      tx:enqueue("keyed", nil, { debounce_key = "a" })
      other = process.spawn { process.LUA, "-e", source:format(db.url) }
      eventually(function()
        local sql = "select from pg_locks where pg_backend_pid() = any (pg_blocking_pids(pid))"
        return tx:query(sql)[1]
      end)
      tx:enqueue("keyed", nil, { debounce_key = "b" })
    end)
    assert(other:wait() == 0, other)
    assert.equal(2, #q:list { type = "keyed" })
  end)

  it("refuses more than 128 MB of tasks before it sends any", function()
    local task, tasks = { type = "feed", payload = ("x"):rep(15 << 20) }, {}
    for i = 1, 9 do
      tasks[i] = task
    end
    local queue = client.new(error)
    assert.error_matches(function()
      queue:enqueue_many(tasks)
    end, "over 128 MB")
  end)

  it("reads a failure as pgmoon reports it", function()
    local pg = {}
    function pg.query()
      return nil, "ERROR: no room\nOn the disk.", nil, 1
    end
    assert.same({ "sql", "no room" }, failure(client.pgmoon(pg)))
    function pg.query()
      return nil, "receive_message: failed to get type: timeout"
    end
    assert.equal("timeout", failure(client.pgmoon(pg))[1])
  end)

  it("tells a refusal from a lost connection in any language", function()
    local function answering(first, later)
      local pg, answer = {}, first
      function pg.query()
        local this = answer
        answer = later
        return this == nil and { {} } or nil, this
      end
      return failure(client.pgmoon(pg))
    end
    for _, severity in ipairs { "FEHLER", "ОШИБКА", "错误", "BŁĄD" } do
      assert.same({ "sql", "no room" }, answering(severity .. ": no room"))
      assert.same(
        { "sql", "no room" },
        answering(severity .. ":  no room", severity .. ":  aborted")
      )
    end
    for _, severity in ipairs { "FATALE", "ВАЖНО" } do
      assert.equal("connection", answering(severity .. ": shutting down", "closed")[1])
    end
  end)

  it("keeps a backslash before a slash, also if cjson has been told to leave slashes", function()
    local source = [[
      local cjson = require "cjson"
      local new = cjson.new
      function cjson.new()
        local instance = new()
        local encode = instance.encode
        function instance.encode(value) return (encode(value):gsub("\\.", { ["\\/"] = "/" })) end
        return instance
      end
      local connection = require("luasql.postgres").postgres():connect(%q)
      print(require("moonq.client").luasql(connection):enqueue("feed", %q))]]
    local text = [[https:\/\/example.com/a\\/b]]
    local id = process.output { process.LUA, "-e", source:format(db.url, text) }
    assert.equal(text, q:get(id).payload)
    assert.equal(text, q:get(client.luasql(connect(db.url)):enqueue("feed", text)).payload)
  end)

  it("keeps the payload out of a failure as Lapis raises it", function()
    local lapis = client.lapis {
      query = function(sql)
        error(sql .. "\nERROR: no room")
      end,
    }
    assert.same({ "sql", "no room" }, failure(lapis, { secret = "ERROR: " }))
  end)

  it("runs on any function that returns rows", function()
    local id = client
      .new(function(sql)
        return q:query(sql)
      end)
      :enqueue("feed", 7)
    assert.equal(7, q:get(id).payload)
  end)

  it("passes on the SQLSTATE of a driver that gives one", function()
    local queue = client.new(function()
      return nil, "ERROR: no room", "53100"
    end)
    assert.same({ "sql", "no room", "53100" }, failure(queue))
  end)

  it("says what is wrong with a driver", function()
    for _, name in ipairs { "new", "pgmoon", "lapis", "luasql" } do
      local _, problem = pcall(client[name], "postgres://")
      assert.matches("^client." .. name .. ": ", problem.message)
    end
    for _, rows in ipairs { true, { answer = "x" }, { { "x" } }, { "x" }, {} } do
      local queue = client.new(function()
        return rows
      end)
      assert.matches("must return a list of rows", failure(queue)[2])
    end
  end)
end)
