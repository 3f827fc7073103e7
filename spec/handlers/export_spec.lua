local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

describe("export", function()
  local q

  local function csv(id)
    local sql =
      "select string_agg(csv, '' order by number) as csv from export_parts where export_id = $1"
    return q:query(sql, id)[1].csv
  end

  before_each(function()
    q = sandbox.database()
    sandbox.create_tables(q, "handlers/export.lua")
    q:query("insert into orders select n, n % 2, 'bamboo', 10 from generate_series(1, 5000) n")
  end)

  it("exports an account's orders in parts, and sums them up", function()
    local id = testing.run("export", { account_id = 1 }).id
    assert.equal(3, #testing.enqueued("export.part"))
    testing.drain()
    local task = q:get(id)
    assert.same({ parts = 3, rows = 2500, cents = 25000 }, task.result)
    assert.equal("Exported 2500 orders.", task.user_message)
    assert.matches('^id,item,cents\r\n1,"bamboo",10\r\n3,.*\n4999,"bamboo",10\r\n$', csv(id))
    assert.equal(2501, select(2, csv(id):gsub("\n", "")))
  end)

  it("shows how far it has come, and tells the user if a part fails for good", function()
    q:query("alter table export_parts add check (number < 3)")
    local id = testing.run("export", { account_id = 1 }).id
    testing.drain()
    assert.same({ 2 / 3, "Exported part 2 of 3." }, { q:get(id).progress, q:get(id).user_message })
    for _ = 1, 4 do
      testing.advance("1m")
      testing.drain()
    end
    assert.equal("error", q:get(id).status)
    assert.matches("could not be finished", q:get(id).user_message)
  end)

  it("quotes customers' text, and copes with no orders or no account", function()
    q:query("insert into orders values (9000, 7, $1, 5)", '=1+"a",b')
    local id = testing.run("export", { account_id = 7 }).id
    testing.drain()
    assert.equal('id,item,cents\r\n9000,"\'=1+""a"",b",5\r\n', csv(id))
    assert.same(
      { parts = 0, rows = 0, cents = 0 },
      testing.run("export", { account_id = 8 }).result
    )
    assert.equal("error", testing.run("export").status)
  end)
end)
