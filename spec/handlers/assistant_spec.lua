local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

local QUESTION = { messages = { { role = "user", content = "Any bamboo?" } } }

-- A model whose answer to `request` is Lua source, which may `say`, `call`, `wait` and be `done`.
local MODEL = [[
  return function(request)
    if %s then
      return { status = 429, headers = { ["retry-after"] = 600 } }
    end
    return { stream = function(send, wait)
      local function event(name, data) send("event: " .. name .. "\ndata: " .. data .. "\n\n") end
      local function say(text) event("text", '"' .. text .. '"') end
      local function call(tool, input)
        event("call", '{"tool": "' .. tool .. '", "input": ' .. input .. "}")
      end
      local function done() event("done", "{}") end
      %s
    end }
  end]]

describe("assistant", function()
  local q, server

  local function start_model(answer, refuses)
    server = http_server.start(MODEL:format(refuses or "false", answer))
    return { MODEL_API_URL = server.url, MODEL_API_KEY = "secret", no_proxy = "*" }
  end

  local function stock_up()
    sandbox.create_tables(q, "handlers/order.lua")
    q:query("insert into stock values ('bamboo', 2)")
  end

  local function in_sandbox(answer, refuses)
    q = sandbox.database()
    stock_up()
    sandbox.environment(start_model(answer, refuses))
  end

  local function on_host(answer)
    local db = database.create()
    q = host.connect(db)
    stock_up()
    host.start(db, "handlers", { env = start_model(answer) })
  end

  local function after(duration)
    testing.advance(duration)
    testing.drain()
  end

  -- All of the output: "[1]" where the first answer begins, and "?" where it waits for a reply.
  local function shown(id)
    local parts = {}
    for i, row in ipairs(q:output(id)) do
      local value = row.value
      parts[i] = value.text or value.waits_for and "?" or "[" .. value.begins .. "]"
    end
    return table.concat(parts)
  end

  local function await_shown(id, expected)
    eventually(function()
      return assert.equal(expected, shown(id))
    end)
  end

  local function sent(number)
    return server:requests()[number].json
  end

  it("streams, uses tools, takes a reply and stops, and no replay emits anything twice", function()
    on_host [[
      if request.number == 1 then
        say "Let me " wait() say "look."
        call("stock", '{"item": "bamboo"}') call("stock", '{"item": "hay"}')
      else
        say(request.number == 2 and "We have 2." or "Bye.")
      end
      done()]]
    local id = q:enqueue("assistant", QUESTION)
    await_shown(id, "[1]Let me ")
    server:release()
    await_shown(id, "[1]Let me look.[2]We have 2.?")
    local results = { { item = "bamboo", units = 2 }, { item = "hay", units = 0 } }
    assert.same({ role = "tool", content = results }, sent(2).messages[3])
    assert.equal(2, #q:query("select id from moonq.tasks where parent_id = $1", id))

    for _, signal in ipairs { "reply", "stop" } do
      eventually(function()
        local steps = q:steps(id)
        return q:get(id).status == "waiting" and steps[2] and not steps[2].finished_at
      end)
      q:signal(id, signal, "Thanks")
      await_shown(id, "[1]Let me look.[2]We have 2.?[3]Bye.?")
    end
    assert.same({ answers = 3 }, q:wait(id, 60).result)
    assert.equal("[1]Let me look.[2]We have 2.?[3]Bye.?", shown(id))
    assert.same({ role = "user", content = "Thanks" }, sent(3).messages[5])
    assert.equal(3, #server:requests())
    assert.equal("Bearer secret", server:requests()[1].headers.authorization)
    assert.equal(2, #q:steps(id))
  end)

  it("hangs up on the model when it is cancelled in mid-sentence", function()
    on_host [[say "Well, " while true do wait(0.02) send ": thinking\n" end]]
    local id = q:enqueue("assistant", QUESTION)
    await_shown(id, "[1]Well, ")
    q:cancel(id)
    server:wait_for_hangup(1)
  end)

  it("begins an answer again if it is cut off or ends early, and forgets that part", function()
    in_sandbox [[
      say "We "
      if request.number <= 2 then return request.number == 1 and "cut" or nil end
      say "do." done()]]
    local id = testing.run("assistant", QUESTION).id
    assert.matches("ended early", q:get(id).error)
    after("1m")
    assert.matches("before it was done", q:get(id).error)
    after("1m")
    assert.equal("[1]We [1]We [1]We do.?", shown(id))
    q:signal(id, "reply", "Good")
    testing.drain()
    assert.equal("We do.", sent(4).messages[2].content)
    assert.equal("[1]We [1]We [1]We do.?[2]We do.?", shown(id))
  end)

  it("makes every conversation wait after a 429, at no cost in attempts", function()
    in_sandbox([[say "Yes." done()]], "request.number == 1")
    local first, second = q:enqueue("assistant", QUESTION), q:enqueue("assistant", QUESTION)
    testing.drain()
    after("5m")
    assert.equal(1, #server:requests())
    after("5m")
    assert.same({ "[1]Yes.?", "[1]Yes.?" }, { shown(first), shown(second) })
    assert.equal(1, q:output(first)[1].attempt)
  end)

  it("stops while a tool is at work, and asks the model nothing more", function()
    in_sandbox [[call("stock", '{"item": "bamboo"}') done()]]
    local id = testing.run("assistant", QUESTION).id
    q:signal(id, "stop")
    testing.drain()
    assert.same({ answers = 1 }, q:get(id).result)
    assert.equal(1, #server:requests())
  end)

  it("tells the model of a tool that fails or is slow", function()
    in_sandbox [[
      if request.number == 1 then call("stock", "7") call("stock", '{"item": "hay"}') end
      done()]]
    q:set_limit { type = "assistant.stock", rate = "1/h" }
    testing.run("assistant", QUESTION)
    testing.drain()
    after("2m")
    local failure = { error = "The tool gave no result." }
    assert.same({ failure, failure }, sent(2).messages[3].content)
  end)

  it("offers tools five times in a row, and runs none that it did not offer", function()
    in_sandbox [[call("stock", '{"item": "bamboo"}') done()]]
    local id = testing.run("assistant", QUESTION).id
    testing.drain()
    assert.same({}, sent(6).tools)
    assert.equal(5, #testing.enqueued("assistant.stock"))
    assert.matches("not offered", q:get(id).error)
  end)

  it("remembers the last 100 messages, and ends after a day of silence", function()
    in_sandbox "done()"
    local messages = {}
    for i = 1, 100 do
      messages[i] = { role = "user", content = "message " .. i }
    end
    local id = testing.run("assistant", { messages = messages }).id
    q:signal(id, "reply", "More")
    testing.drain()
    assert.same({ 100, "message 3" }, { #sent(2).messages, sent(2).messages[1].content })
    after("1d")
    assert.same({ answers = 2 }, q:get(id).result)
  end)

  it("says what is wrong with a question, a reply or its settings", function()
    in_sandbox "done()"
    assert.matches("Say something", testing.run("assistant").user_message)
    local id = testing.run("assistant", QUESTION).id
    q:signal(id, "reply", 7)
    testing.drain()
    assert.equal("A reply must be text.", q:get(id).user_message)
    sandbox.environment {}
    assert.matches("set MODEL_API_URL", testing.run("assistant", QUESTION).error)
  end)
end)
