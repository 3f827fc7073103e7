-- eventually(check, timeout, describe) calls `check` until it returns a true value, and returns
-- that. An error in `check` means "not yet", and is shown if `timeout` (20 seconds) runs out.
--
--   eventually(function() return db:psql("select count(*) from moonq.failures") == "1" end)
--   eventually(function() return assert.equal("done", q:get(id).status) end, 5)
local uv = require "luv"

local LONGEST_PAUSE_MS = 50

return function(check, timeout, describe)
  timeout = timeout or 20
  local deadline, pause = uv.hrtime() + timeout * 1e9, 1
  while true do
    uv.run("nowait")
    local results = table.pack(pcall(check))
    if results[1] and results[2] then
      return table.unpack(results, 2, results.n)
    elseif uv.hrtime() > deadline then
      local last = describe and describe() or "the last try gave " .. tostring(results[2])
      error(("gave up after %g s: %s"):format(timeout, last), 2)
    end
    uv.sleep(pause)
    pause = math.min(pause + 1 + pause // 4, LONGEST_PAUSE_MS)
  end
end
