-- Undoes what a spec made, newest first. What a test or its before_each made goes after its
-- after_each; what a setup made goes at the end of that describe block.
--
--   cleanup.defer(function() ... end)
--   local scope <close> = cleanup.scope()   -- in a script that runs without busted
local cleanup = {}

local scopes = { {} }

function cleanup.defer(action)
  table.insert(scopes[#scopes], action)
end

function cleanup.enter()
  table.insert(scopes, {})
end

-- Runs every action even if some fail, then raises the first failure.
function cleanup.leave()
  local actions, failure = scopes[#scopes], nil
  while #actions > 0 do
    local ok, problem = pcall(table.remove(actions))
    failure = failure or (not ok and problem)
  end
  table.remove(scopes)
  if failure then
    error(failure, 0)
  end
end

function cleanup.scope()
  cleanup.enter()
  return setmetatable({}, { __close = cleanup.leave })
end

return cleanup
