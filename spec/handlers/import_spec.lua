local database = require "spec.support.database"
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

describe("import", function()
  local function product(sku, cents)
    return ('{"sku": "%s", "name": "bamboo", "cents": %d}'):format(sku, cents)
  end

  local function stored(q)
    return q:query("select string_agg(sku || cents, ' ' order by sku) as all from products")[1].all
  end

  local function in_sandbox(url)
    local q = sandbox.database()
    sandbox.create_tables(q, "handlers/import.lua")
    sandbox.environment { CATALOGUES_URL = url or "http://localhost" }
    return q
  end

  it("imports a file of 40 MB in a host that allows it 16 MB", function()
    local server = http_server.replying [[{ stream = function(send)
      for n = 1, 5000 do
        send(('{"sku": "%d", "name": "%s", "cents": %d}\n'):format(n, ("x"):rep(8400), n))
      end
    end }]]
    local db = database.create()
    local q = host.connect(db)
    sandbox.create_tables(q, "handlers/import.lua")
    local id = q:enqueue("import", { file = "spring.jsonl" })
    host.drain(db, "handlers", { env = { CATALOGUES_URL = server.url, no_proxy = "*" } })
    local task = q:get(id)
    assert.same({ "done", 1, { products = 5000 } }, { task.status, task.attempt, task.result })
    assert.equal("Imported 5000 products.", task.user_message)
    local totals = q:query("select count(*), sum(cents)::bigint, min(length(name)) from products")
    assert.same({ { count = 5000, sum = 5000 * 5001 // 2, min = 8400 } }, totals)
    assert.equal("/spring.jsonl", server:requests()[1].path)
  end)

  it("tries again when the file is cut short, and never imports half a line", function()
    local server = http_server.replying [[{ stream = function(send)
      send('{"sku": "a", "name": "bamboo", "cents": 1}\n{"sku": "b", "name": "bamboo", "cents": 2')
      return request.number == 1 and "cut" or send("5}")
    end }]]
    local q = in_sandbox(server.url)
    local task = testing.run("import", { file = "a" })
    assert.equal("pending", task.status)
    assert.matches("ended early", task.error)
    testing.advance("1h")
    testing.drain()
    assert.same({ "done", "a1 b25" }, { q:get(task.id).status, stored(q) })
  end)

  it("reads a file as Windows saves it, and lets a product's last line win", function()
    local q = in_sandbox()
    local lines = { "\u{FEFF}" .. product("a", 1), "", product("b", 2), product("a", 3), "" }
    local _ <close> = testing.stub_http { body = table.concat(lines, "\r\n") }
    assert.equal("done", testing.run("import", { file = "a" }).status)
    assert.equal("a3 b2", stored(q))
  end)

  it("tells the user of a bad line, a missing file or a bad name", function()
    local q = in_sandbox()
    local _ <close> = testing.stub_http(function(request)
      local body = product("a", 1) .. '\n\n{"sku": "b"}\n' .. product("c", 3)
      return { status = request.url:find("absent") and 404 or 200, body = body }
    end)
    local messages = { bad = "^Line 3 ", absent = "no such file", ["../a"] = "Say which" }
    for file, pattern in pairs(messages) do
      local task = testing.run("import", { file = file })
      assert.equal("error", task.status)
      assert.matches(pattern, task.user_message)
    end
    assert.equal("a1", stored(q))
  end)
end)
