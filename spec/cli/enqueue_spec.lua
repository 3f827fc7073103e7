local cli = require "spec.support.cli"
local database = require "spec.support.database"
local host = require "spec.support.host"
local read_payloads = require "moonq.internal.cli.payloads"
local scratch = require "spec.support.scratch"

local LINES = {
  '{"action":"feed","animal":"Bär \\"]}\\\\","tags":[],"n":9007199254740993}',
  '{"action":"mail","to":"😀","o":{},"price":0.1}',
}
local CLEAN = table.concat(LINES, "\n") .. "\n"

local function utf16(text, unit)
  return (
    text:gsub(utf8.charpattern, function(character)
      local code = utf8.codepoint(character) - 0x10000
      return code < 0 and unit:pack(code + 0x10000)
        or unit:pack(0xd800 | code >> 10) .. unit:pack(0xdc00 | code & 0x3ff)
    end)
  )
end

local function payloads_in(contents)
  local file <close>, found = io.tmpfile(), {}
  file:write(contents):seek("set")
  read_payloads(file, "f", function(payload)
    table.insert(found, payload)
  end)
  return found
end

describe("a file of payloads", function()
  it("reads the same however it was saved", function()
    local windows = CLEAN:gsub("\n", "\r\n")
    local pretty = CLEAN:gsub(',"', ',\n  "'):gsub('{"', '{\n  "')
    local expected = payloads_in(CLEAN)
    assert.same({ 'Bär "]}\\', 9007199254740993 }, { expected[1].animal, expected[1].n })
    assert.equal(2, #expected)
    for name, contents in pairs {
      bom = "\u{feff}" .. CLEAN,
      crlf = windows,
      cr = CLEAN:gsub("\n", "\r"),
      blank_lines = "\n \n" .. CLEAN:gsub("\n", "\n\t\n"),
      no_last_newline = CLEAN:sub(1, -2),
      joined = "\u{feff}" .. LINES[1] .. "\u{feff}" .. LINES[2],
      powershell = utf16("\u{feff}" .. windows, "<I2"),
      big_endian = utf16("\u{feff}" .. CLEAN, ">I2"),
      pretty = pretty,
      array = "[" .. table.concat(LINES, ",") .. "]",
      pretty_array = "[\n" .. pretty:gsub("}\n{", "}\n,\n{") .. "]\n",
    } do
      assert.same(expected, payloads_in(contents), name)
    end
  end)

  it("reads the same wherever a piece of it ends", function()
    local text = '{"a":"😀\\"\\\\"}\r\n12345\r\n"é"\r\n'
    local expected = { { a = '😀"\\' }, 12345, "é" }
    for shift = 0, #text do
      assert.same(expected, payloads_in((" "):rep(65536 - shift) .. text))
      local wide = "\xff\xfe" .. (" \0"):rep(32767 - shift) .. utf16(text, "<I2")
      assert.same(expected, payloads_in(wide))
      assert.matches("^f:4: ", tostring(select(2, pcall(payloads_in, wide .. "x\0"))))
    end
  end)

  it("costs no more steps of Lua for a payload of many objects than for one of few", function()
    local function steps(objects)
      local count, text = 0, '{"a":[' .. ('{"b":"c"}'):rep(objects, ",") .. "]}\n"
      debug.sethook(function()
        count = count + 1
      end, "c")
      local payloads = payloads_in(text)
      debug.sethook()
      assert.equal(objects, #payloads[1].a)
      return count
    end
    assert.is_true(steps(5000) < 2 * steps(1))
  end)

  it("is refused at its first piece if it is endless zeros", function()
    local reads = 0
    local zeros = {
      read = function(_, size)
        reads = reads + 1
        return ("\0"):rep(size)
      end,
    }
    local _, problem = pcall(read_payloads, zeros, "f", error)
    assert.matches("^f:1: .*a NUL byte", tostring(problem))
    assert.equal(1, reads)
  end)

  it("is refused with the line and the cause", function()
    for contents, message in pairs {
      ['{}\n{"a":1\n{"b":2}\n{}\n'] = "^f:3: .*expected comma.*starts on line 2",
      ['{}\n\n{"a":"x\n{}\n'] = "^f:3: .*a string is not closed",
      ['{\n"a": 1,\n}'] = "^f:3: .*remove the comma",
      ['{}\r\n{"a":NaN}'] = "^f:2: .*JSON has no NaN",
      ["{}\n// note\n"] = "^f:2: .*JSON has no comments",
      ["{'a':1}"] = "^f:1: .*double quotes",
      ["```json\n{}\n```"] = "^f:1: .*Markdown",
      ["name,age\nx,1\n"] = "^f:1: not valid JSON.*`name`",
      ['{}\n{"a":"\xe9"}'] = "^f:2: not UTF%-8",
      ['{}\n{"a":[1e999]}'] = "^f:2: payload.a%[1%] is a number too large",
      ["{},\n{}"] = "^f:1: a comma follows",
      ["{} 1"] = "^f:1: more follows",
      ["[{},\n]"] = "^f:1: a comma follows the array's last",
      ["[{}\n{}]"] = "^f:2: expected a comma",
      ["[\n{},\n{}\n"] = "^f:4: .*from line 1 has no closing",
      ["[1]\n[2]\n"] = "^f:2: .*must be one array",
      ['{}\n{"a":\0}'] = "^f:2: .*a NUL byte",
      [utf16(CLEAN, "<I2")] = "^f:1: .*no byte order mark: save it as UTF%-8",
      [utf16(CLEAN, ">I2")] = "^f:1: .*no byte order mark: save it as UTF%-8",
      ["\x1f\x8b\8\0"] = "^f:1: .*gzip",
      [utf16("\u{feff}{}\n", "<I2") .. "{"] = "^f:2: not UTF%-8",
    } do
      local ok, problem = pcall(payloads_in, contents)
      assert.is_false(ok, contents)
      assert.matches(message, tostring(problem))
    end
  end)
end)

describe("moonq enqueue", function()
  local db, moonq
  before_each(function()
    db = database.create()
    moonq = cli.on(db)
  end)

  it("stores the payload as typed, with its options, and prints the id", function()
    local payload = '{"n": 0.12345678901234567890123}'
    local id = moonq.ok("enqueue", "a", payload, "--priority", -5, "--queue", "7", "--delay", "1h")
    local row = db:psql(
      [[
      select id, payload, priority, queue, run_at > now() + interval '59 min' from moonq.tasks]]
    )
    assert.equal(("%s|%s|-5|7|t"):format(id, payload), row)

    local keyed = moonq.ok("enqueue", '{"action": "b"}', "--unique-key", "007", "--after", id)
    assert.equal(keyed, moonq.ok("enqueue", "b", "--unique-key=007"))
    assert.equal(
      "waiting|007",
      db:psql("select status, key from moonq.tasks, moonq._keys where id = task_id")
    )
  end)

  it("takes a file's types from TYPE, or else from each action", function()
    local file = scratch { f = CLEAN } .. "/f"
    local ids = moonq.ok("enqueue", "--file", file, "--queue", "q")
    assert.equal(ids, db:psql("select id from moonq.tasks order by _seq"))
    moonq.ok("enqueue", "other", "--file", "-", { stdin = CLEAN })
    local stored = db:psql("select type, queue from moonq.tasks order by _seq")
    assert.equal("feed|q\nmail|q\nother|default\nother|default", stored)
    moonq.fails(
      1,
      'stdin:3: the payload names no type in "action"',
      "enqueue",
      "--file=-",
      { stdin = CLEAN .. "{}" }
    )
    moonq.fails(1, "cannot read", "enqueue", "--file", file .. "x")
  end)

  it("enqueues all of a long file in order, or none of it", function()
    local long = ("{}\n"):rep(10500)
    local bad = { stdin = long .. '{"a": "\\u0000"}' }
    local done = moonq.fails(
      1,
      "nothing was enqueued: stdin:10501: payload.a",
      "enqueue",
      "a",
      "--file=-",
      bad
    )
    assert.same({ "", "0" }, { done.stdout, db:psql("select count(*) from moonq.tasks") })
    local ids = moonq.ok("enqueue", "a", "--file=-", { stdin = long })
    assert.equal(10500 * 37 - 1, #ids)
    assert.is_true(ids == db:psql("select id from moonq.tasks order by _seq"))
  end)

  it("sends a file's tasks before it has read to its end", function()
    local running = moonq.spawn("enqueue", "a", "--file=-", { stdin = true })
    running:write(('{"a": "%s"}\n'):format(("x"):rep(100000)):rep(25))
    require("spec.support.eventually")(function()
      return db:psql("select pg_relation_size('moonq.tasks') > 0") == "t"
    end)
    running:signal("INT")
    running:wait()
    assert.equal("0", db:psql("select count(*) from moonq.tasks"))
  end)

  it("waits, and ends with the result or the failure", function()
    local q = host.connect(db)
    local one = moonq.spawn("enqueue", "a", "--wait")
    local task = q:claim { types = { "a" }, wait = 20 }
    task:complete { sum = 3 }
    assert.equal(0, one:wait())
    assert.equal(task.id .. '\n{"sum":3}\n', one.stdout)

    local many = moonq.spawn("enqueue", "a", "--wait", "--file=-", { stdin = "{}\n{}\n" })
    q:claim({ types = { "a" }, wait = 20 }):fail("no such animal")
    q:claim({ types = { "a" }, wait = 20 }):complete()
    assert.equal(1, many:wait())
    assert.matches("1 of 2 done\n.*failed: no such animal", many.stderr)
    moonq.fails(1, "--timeout has passed", "enqueue", "a", "--wait", "--timeout", "10ms")
  end)
end)
