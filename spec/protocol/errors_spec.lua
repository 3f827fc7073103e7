local core = require "moonq.core"
local scene = require "spec.support.scene"

it("the core and the schema agree on what every class of error is about", function()
  local rows = scene.new().q:query [[
    select code, moonq._error_kind(code) as kind
    from string_to_table('0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ', null) first,
      string_to_table('0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ', null) second,
      unnest('{000,006,014,501,P01,P02,P03,P04}'::text[]) subclass,
      concat(first, second, subclass) code]]
  assert.equal(36 * 36 * 8, #rows)
  for _, row in ipairs(rows) do
    assert.equal(row.kind, core.error_kind(row.code), row.code)
  end
end)
