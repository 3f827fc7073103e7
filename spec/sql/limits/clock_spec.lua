-- Setting the server's clock back leaves every stored time in the future, and so does `shift`.
local claimer = require "spec.support.claimer"
local database = require "spec.support.database"
local shift = require "spec.support.shift"

local db, q, w

before_each(function()
  db = database.create()
  q, w = claimer.connect(db), claimer.new(db)
end)

describe("after the server's clock has been set back, a rate", function()
  local function enqueue(names)
    claimer.enqueue(q, names, { run_at = "now() - interval '2 days'" })
  end

  before_each(function()
    q:query("select moonq.set_limit('call', rate => '3/m')")
    enqueue("a")
    assert.same({ "a" }, w:drain())
  end)

  for _, step in ipairs { "10 seconds", "1 hour" } do
    it("counts the starts from before and after a step of " .. step, function()
      shift(q, "-" .. step)
      local started = {}
      for name in ("bcdefg"):gmatch(".") do
        enqueue(name)
        table.insert(started, w:take(1)[1])
      end
      assert.same({ "b", "c" }, started)
    end)
  end

  for when, waits_before in pairs { before = true, after = false } do
    it(
      ("opens a period later for the tasks that began to wait %s the step"):format(when),
      function()
        enqueue(waits_before and "b c d e f g" or "b c")
        assert.same({ "b", "c" }, w:drain())
        shift(q, "-1 hour")
        enqueue(waits_before and "" or "d e f g")
        assert.same({}, w:drain())
        claimer.heal(q)
        assert.same({}, w:drain())
        shift(q, "30 seconds")
        assert.same({}, w:drain())
        shift(q, "31 seconds")
        assert.same({ "d", "e", "f" }, w:drain())
      end
    )
  end
end)
