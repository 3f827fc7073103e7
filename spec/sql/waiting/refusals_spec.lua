local flow = require "spec.support.flow"

local q

before_each(function()
  q = flow.start()
end)

describe("a refusal", function()
  it("is an error about a row, and not about the schema, locks or the connection", function()
    local sql =
      "select string_agg(c, ' ') from unnest($1::text::text[]) c where moonq._is_refusal(c)"
    local codes = "{23503,P0001,55000,42P01,08006,25006,40001,40P01,53200,55P03,57014,58030}"
    assert.equal("23503 P0001 55000", flow.value(q, sql, codes))
  end)

  it("is kept once for each row, and tried again after longer pauses", function()
    local note = [[select round(extract(epoch from
      moonq._note_refusal('prune', 'x', '23503', $1) - clock_timestamp()))::int]]
    assert.equal(10, flow.value(q, note, "first"))
    q:query("update moonq._refusals set since = since - interval '50 s'")
    assert.is_true(flow.value(q, note, "second") >= 60)
    assert.equal("second", flow.value(q, "select string_agg(message, '') from moonq._refusals"))
  end)
end)
