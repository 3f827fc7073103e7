local scene = require "spec.support.scene"

describe("a drain fires every schedule that is due, though that takes several sweeps,", function()
  local s

  before_each(function()
    s = scene.new()
    s.q:query [[
      select moonq.schedule('tenant ' || n, '@yearly', 'report') from generate_series(1, 220) n;
      update moonq._schedules set next_at = date_trunc('year', now(), 'UTC')]]
  end)

  it("in a host", function()
    s:drain { report = scene.EMPTY }
    assert.equal("done 1: 220", s:tally())
  end)

  it("in q:work, also those of types that it doesn't serve", function()
    s.q:work({ other = function() end }, { drain = true })
    assert.equal("pending 0: 220", s:tally())
  end)
end)
