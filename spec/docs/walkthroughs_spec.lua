local database = require "spec.support.database"
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local sandbox = require "spec.support.sandbox"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local shop = require "spec.support.shop"
local walkthrough = require "spec.support.walkthrough"

it("the tutorial works as printed", function()
  local production = database.create { empty = true }
  assert.is_true(walkthrough(scratch.read("docs/tutorial.md"), { PRODUCTION = production.url }) > 0)
end)

describe("a recipe works as printed:", function()
  local url

  setup(function()
    url = http_server.start([[return function() return { json = { id = "charge 1" } } end]]).url
  end)

  local page = scratch.read("docs/recipes.md"):gsub("\n## ", "\0")
  page = page:gsub("\0Streaming output[^\0]*", "") -- it needs nginx, so relay_spec.lua runs it
  for title, text in page:gmatch("\0(.-)\n([^\0]*)") do
    it(title, function()
      local env =
        { DATABASE_URL = database.create().url, RECEIVER = url, PAYMENTS = url, TRACKER = url }
      assert.is_true(walkthrough(text, env) > 0)
    end)
  end
end)

describe("docs/workflows.md", function()
  local page = scratch.read("docs/workflows.md")
  local excerpts = page:match("^(.*)## The first of several things")
  local order = scratch.read("handlers/order.lua")

  local function example(heading)
    return assert(page:match("\n## " .. heading .. "\n.-```lua\n(.-)```"))
  end

  it("quotes the examples as they are", function()
    local sources = (order .. scratch.read("handlers/order/refund.lua")):gsub("%s+", " ")
    local quoted = 0
    for code in excerpts:gmatch("```lua\n(.-)```") do
      assert(sources:find((code:gsub("%s+", " ")), 1, true), code)
      quoted = quoted + 1
    end
    assert.is_true(quoted > 0)
  end)

  it("ends a search with its result, a reply or a stop, whichever is first", function()
    local s = scene.new()
    local ask = "return function(task)\n" .. example("The first of several things") .. "end"
    local replied, stopped, found = s:enqueue "ask", s:enqueue "ask", s:enqueue "ask"
    s.q:signal(replied, "reply", "here")
    s.q:signal(stopped, "stop")
    s:start { ask = ask, search = "return function() return 'bamboo' end" }
    assert.same({ reply = "here" }, s:await(replied, "done").result)
    assert.matches("You stopped the search", s:await(stopped, "error").error)
    assert.equal("bamboo", s:await(found, "done").result)
  end)

  it("counts the turns of a long loop across a restart", function()
    local s = scene.new()
    local id = s:enqueue "chat"
    for _ = 1, 52 do
      s.q:signal(id, "message")
    end
    s.q:signal(id, "close")
    s:start { chat = example("Long loops") }
    assert.equal(52, s:await(id, "done").result)
  end)

  it("changes the order so that only new ones are screened", function()
    local s, env = scene.new(), shop.start().env
    sandbox.create_tables(s.q, "handlers/order.lua")
    s.q:query("insert into stock values ('bamboo', 2)")
    local function place_under(source)
      local id = s:enqueue("order", { number = 1, item = "bamboo", cents = 1200 })
      local handlers = { order = source }
      for _, name in ipairs { "_shop", "_setting" } do
        handlers[name] = scratch.read("handlers/" .. name .. ".lua")
      end
      host.drain(s.db, handlers, { env = env })
      return id
    end
    local old = place_under(order)
    s.q:signal(old, "approval")
    local new = place_under((order:gsub("local charge =", example("Changing the code") .. "%0")))
    assert.equal("done", s.q:get(old).status)
    assert.matches("screened", s.q:explain(new).message)
  end)
end)

it("a walkthrough fails on a command that fails, or prints something else", function()
  local blocks = { ["$ false"] = "exited with 1", ["$ echo 12\n1"] = "did not print" }
  for block, problem in pairs(blocks) do
    assert.error_matches(function()
      walkthrough("```console\n" .. block .. "\n```", {})
    end, problem)
  end
end)
