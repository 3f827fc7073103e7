local module = require "spec.support.module"
local moonq = require "moonq"
local values = require "spec.support.values"

local note, notes, raises, value = module.note, module.notes, module.raises, module.value

local function assert_exactly(expected, actual)
  assert.is_nil(values.difference(expected, actual))
end

describe("q:query", function()
  local t = module.fixture()

  it("returns rows keyed by column, and how many it returned or changed", function()
    local sql = "select n, nullif(n, 2) as odd from generate_series(1, 2) n"
    assert.same({ { { n = 1, odd = 1 }, { n = 2 } }, 2 }, { t.q:query(sql) })
    assert.same({ {}, 2 }, { t.q:query("insert into notes values ($1), ($2)", "a", "b") })
    assert.same({ {} }, { t.q:query("") })
    assert.equal("[]", moonq.json.encode(t.q:query("select where false")))
  end)

  it("runs several statements if there are no parameters, and returns the last rows", function()
    assert.equal(1, value(t.q, "insert into notes values ('a'); select count(*) from notes"))
  end)

  it("reads each type as a Lua value", function()
    t.q:query "set datestyle = iso"
    for sql, expected in pairs {
      ["false"] = false,
      ["(-9223372036854775808)::int8"] = math.mininteger,
      ["7::int2"] = 7,
      ["3::float8"] = 3.0,
      ["0.1::float8 + 0.2"] = 0.1 + 0.2,
      ["'-Infinity'::float4"] = -math.huge,
      ["1.50::numeric"] = "1.50",
      ["'2026-03-08'::date"] = "2026-03-08",
      ["'\\x00ff'::bytea"] = "\0\xff",
      ["'null'::jsonb"] = moonq.null,
      ["'false'::json"] = false,
      ['\'{"a": [], "b": 1.0}\'::jsonb'] = { a = moonq.array {}, b = 1.0 },
      ["'{}'::int[]"] = moonq.array {},
      ["'[0:1]={5,null}'::int8[]"] = { 5, moonq.null },
      ["'{{t},{f}}'::bool[]"] = { { true }, { false } },
      ["'{1,Infinity}'::float8[]"] = { 1.0, math.huge },
      ["array['NULL', '', 'a,\"}\\']"] = { "NULL", "", 'a,"}\\' },
      ["array['[1]', 'false']::jsonb[]"] = { { 1 }, false },
    } do
      assert.is_nil(values.difference(expected, value(t.q, "select " .. sql), sql))
    end
    local nan = value(t.q, "select $1::float8", 0 / 0)
    assert.is_true(nan ~= nan)
  end)

  it("gives each parameter back as it was", function()
    for _, case in ipairs {
      { "int8", math.maxinteger },
      { "int8", math.mininteger },
      { "float8", 5e-324 },
      { "float8", 2 ^ 63 },
      { "float8", math.huge },
      { "bool", false },
      { "text", "" },
      { "text", "\\x41 é" },
      { "bytea", "\\x41" },
      { "bytea", "\0\xff\\" },
      { "bytea[]", { "\0", "\\" } },
      { "int[]", { { 1, moonq.null }, { 3, 4 } } },
      { "text[]", { "NULL", '"', "\\", "{a, b}", "" } },
      { "text[]", moonq.array {} },
      { "jsonb", {} },
      { "jsonb", moonq.array {} },
      { "jsonb", { 1, "two", { 3.0 } } },
      { "jsonb", { n = 2 } },
      { "jsonb[]", { { a = "\\" }, { 1 } } },
    } do
      assert_exactly(case[2], value(t.q, "select $1::" .. case[1], case[2]))
    end
  end)

  it("takes a whole float for an integer, and a string for JSON text", function()
    assert.equal(5, value(t.q, "select $1::int", 10 / 2))
    assert.same({ a = 1 }, value(t.q, "select $1::jsonb", '{"a": 1}'))
    assert.same({ '{"a":1}' }, value(t.q, "select $1::text[]", { { a = 1 } }))
  end)

  it("reads bytea in the escape format too", function()
    t.q:query("set bytea_output = escape")
    assert.equal("\0\\123\xff", value(t.q, "select $1::bytea", "\0\\123\xff"))
  end)

  it("binds 5,000 quotes, and a nil between parameters, exactly", function()
    local quotes = ("'"):rep(5000)
    local sql = "select $1::text as a, $2::text as b, $3::text as c, $4::text as d, $5::text as e"
    assert.same({ { a = quotes, c = '"' } }, t.q:query(sql, quotes, nil, '"', moonq.null, nil))
  end)

  it("refuses a parameter that would lose something, and the transaction survives", function()
    local cycle = {}
    cycle[1] = cycle
    t.q:transaction(function(tx)
      raises("invalid", "$2 holds NUL", tx.query, tx, "select $1::int, $2::text", 1, "a\0b")
      raises("invalid", "invalid UTF-8", tx.query, tx, "select $1::text[]", { "\xff" })
      raises("invalid", "$1 is a function", tx.query, tx, "select $1", print)
      raises("invalid", "$1", tx.query, tx, "select $1::int[]", { 1, 2, more = 3 })
      raises("invalid", "$1", tx.query, tx, "select $1::int[]", { 1, nil, 3 })
      raises("invalid", "dimensions", tx.query, tx, "select $1::int[]", cycle)
      raises("invalid", "65535", tx.query, tx, "select 1", table.unpack({}, 1, 70000))
      raises("invalid", "the SQL must be", tx.query, tx, "select 1\0; drop table notes")
      note(tx, "kept")
    end)
    assert.same({ "kept" }, notes(t.other))
  end)

  it("raises the server's refusal as a sentence with its sqlstate, and goes on", function()
    note(t.q, "a")
    local problem = raises("sql", "violates unique constraint", note, t.q, "a")
    assert.equal("Key (note)=(a) already exists.", problem.detail)
    assert.equal("23505", problem.sqlstate)
    assert.equal("failed: " .. problem.message, "failed: " .. problem)
    assert.equal(problem.message, tostring(problem))
    assert.equal("08P01", raises("sql", "parameters", t.q.query, t.q, "select 1", 1).sqlstate)
    raises("invalid", "COPY", t.q.query, t.q, "copy notes from stdin")
    assert.same({ "a" }, notes(t.q))
  end)
end)

describe("q:transaction", function()
  local t = module.fixture()

  it("commits writes and tasks together, and returns what its function does", function()
    local results = table.pack(t.q:transaction(function(tx)
      note(tx, "a")
      tx:enqueue("feed")
      assert.same({ {}, {} }, { notes(t.other), t.other:list() })
      return 1, nil, 3
    end))
    assert.same({ 1, nil, 3, n = 3 }, results)
    assert.same({ { "a" }, 1 }, { notes(t.other), #t.other:list() })
  end)

  it("rolls back on an error, and raises that very value", function()
    local thrown = {}
    local _, caught = pcall(t.q.transaction, t.q, function(tx)
      tx:enqueue("feed")
      error(thrown)
    end)
    assert.equal(thrown, caught)
    assert.same({}, t.q:list())
  end)

  it("rolls back on nil and a message, but commits on a bare nil or false", function()
    local function attempt(text, ...)
      local results = table.pack(...)
      return t.q:transaction(function(tx)
        note(tx, text)
        return table.unpack(results, 1, results.n)
      end)
    end
    assert.same({ nil, "no" }, { attempt("refused", nil, "no") })
    attempt("false", false)
    attempt("nil", nil)
    assert.same({ "false", "nil" }, notes(t.other))
  end)

  it("makes nested calls savepoints, which a failed statement undoes alone", function()
    t.q:transaction(function(tx)
      note(tx, "outer")
      tx:transaction(function()
        note(tx, "middle")
        raises("sql", "duplicate", tx.transaction, tx, function()
          note(tx, "inner")
          note(tx, "outer")
        end)
      end)
      tx:transaction(function()
        tx:transaction(function()
          note(tx, "released, then undone")
        end)
        return nil, "no"
      end)
    end)
    assert.same({ "middle", "outer" }, notes(t.other))
  end)

  it("never passes for committed when a statement's error was swallowed", function()
    raises("sql", "rolled back", t.q.transaction, t.q, function(tx)
      note(tx, "a")
      pcall(note, tx, "a")
    end)
    assert.same({}, notes(t.q))
  end)

  it("raises when the commit itself fails", function()
    t.q:query("create temp table late (n int unique initially deferred)")
    raises("sql", "duplicate", t.q.transaction, t.q, function(tx)
      tx:enqueue("feed")
      tx:query("insert into late values (1), (1)")
    end)
    assert.same({}, t.q:list())
  end)

  it("refuses to go on after a ROLLBACK of the caller's own", function()
    raises("invalid", "ended early", t.q.transaction, t.q, function(tx)
      tx:query("rollback")
      note(tx, "alone")
    end)
    assert.same({}, notes(t.q))
  end)

  it("is a savepoint inside a BEGIN of the caller's own", function()
    t.q:query("begin")
    t.q:transaction(function(tx)
      tx:enqueue("feed")
    end)
    t.q:query("rollback")
    assert.same({}, t.q:list())
  end)

  it("rolls back when its coroutine is closed", function()
    local thread = coroutine.create(t.q.transaction)
    assert(coroutine.resume(thread, t.q, function(tx)
      note(tx, "abandoned")
      coroutine.yield()
    end))
    coroutine.close(thread)
    note(t.q, "later")
    assert.same({ "later" }, notes(t.other))
  end)

  it("takes another isolation level as its first statement", function()
    local level = t.q:transaction(function(tx)
      tx:query("set transaction isolation level serializable")
      tx:enqueue("feed", {}, { serial_key = "k" })
      return value(tx, "show transaction_isolation")
    end)
    assert.equal("serializable", level)
    assert.truthy(t.q:claim { types = "feed", wait = 10 })
  end)
end)
