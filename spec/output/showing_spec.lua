local cli = require "spec.support.cli"
local flow = require "spec.support.flow"
local json = require "moonq.json"
local scratch = require "spec.support.scratch"
local web = require "spec.support.web"

local HOSTILE = "<b>\27[2J\ndone      100%\u{202e}"

local q, db, moonq, id, task

setup(function()
  q, db = flow.start()
  moonq = cli.on(db)
end)

before_each(function()
  q:query("delete from moonq.tasks")
  id = q:enqueue("feed")
  task = q:claim { types = "feed" }
end)

describe("moonq watch", function()
  it("follows output as marked text, attempt by attempt, and ends with the result", function()
    task:emit("one\n")
    local lines = moonq.spawn("watch", id)
    local bar = moonq.on_terminal("watch", id, { env = { NO_COLOR = "1" } })
    lines:wait_for("running")
    bar:wait_for("running")
    task:emit(HOSTILE)
    lines:wait_for("u202e")
    bar:wait_for("\r\27%[K> <b>.*running")
    task:retry("no", 0)
    task = q:claim { types = "feed", wait = 10 }
    task:emit { n = 2 }
    task:complete("result")
    assert.same({ 0, 0 }, { lines:wait(), bar:wait() })
    assert.equal(
      "> one\n> <b>\\u001b[2J\n> done      100%\\u202e\n"
        .. 'attempt 2:\n> {"n":2}\ndone      100%\n"result"\n',
      (lines.stdout:gsub("running [^\n]*\n", ""):gsub("pending [^\n]*\n", ""))
    )
  end)

  it("gives every row a line of JSON, before the line of the finished task", function()
    for n = 1, 450 do
      task:emit(n)
    end
    task:emit(HOSTILE)
    task:complete()
    local lines = {}
    for line in moonq.ok("watch", id, "--json"):gmatch("[^\n]+") do
      table.insert(lines, json.decode(line))
    end
    assert.equal("done", table.remove(lines).status)
    assert.same(q:output(id), lines)
  end)
end)

it("the task's page follows the latest output, as text", function()
  local site, path = web.start(db), "/tasks/" .. id
  assert.not_matches("Output", site:text(path))
  task:emit("<script>alert(1)</script>")
  site:shows(path, "Output 1 <script>alert(1)</script>")
  assert.not_matches("<script>alert", site:get(path).body)
  task:retry("no", 0)
  task = q:claim { types = "feed", wait = 10 }
  for n = 2, 201 do
    task:emit(n < 201 and { n = n } or ("x"):rep(5000))
  end
  task:complete()
  site:shows(path, 'the last 200 of 201 Attempt 2 2 {"n": 2}')
  site:shows(path, "201 " .. ("x"):rep(1000) .. "…")
end)

it("moonq run shows output on stderr, and stores it", function()
  local handlers =
    scratch { ["say.lua"] = [[return function(task) task:emit "a\27b" return 1 end]] }
  local done = moonq.run("run", "say", "--dir", handlers)
  assert.same({ 0, "> a\\u001bb\n", "1\n" }, { done.code, done.stderr, done.stdout })
  assert.equal("a\27b", q:output(q:list({ type = "say" })[1].id)[1].value)
end)
