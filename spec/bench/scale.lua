-- scale(count, least) is `count` as SCALE changes it.
local setting = require "spec.support.setting"

return function(count, least)
  return math.max(math.floor(count * setting.amount("SCALE", 1) + 0.5), least or 1)
end
