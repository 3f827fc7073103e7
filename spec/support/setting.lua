-- The variables that `make bench` and `make chaos` take. An empty one counts as not given.
--
--   setting.text("ONLY")   setting.count("ROUNDS", 3)   setting.amount("SCALE", 1)
local setting = {}

function setting.text(name)
  return (os.getenv(name) or ""):match(".+")
end

local function positive(convert, expected)
  return function(name, default)
    local text = setting.text(name)
    local value = not text and default or convert(tonumber(text) or 0)
    if not value or value <= 0 then
      error(("%s must be %s above 0, not %q"):format(name, expected, text), 0)
    end
    return value
  end
end

setting.count = positive(math.tointeger, "a whole number")
setting.amount = positive(tonumber, "a number")

return setting
