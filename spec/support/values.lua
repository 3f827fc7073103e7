-- Random values that JSON can hold, and a comparison that is stricter than assert.same.
local json = require "moonq.json"

local values = {}

local INTEGERS = { 0, -1, 42, 999999999999999, (1 << 53) + 1, math.maxinteger, math.mininteger }
local FLOATS = { 0.0, 1.0, 0.1 + 0.2, 1e-7, 1e15, 1e18, 1e21, 2 ^ 63, -2 ^ 63, 1e300, 5e-324 }
local PIECES =
  { '"', "\\", "/", "\n", "\1", "\127", "é", "😀", "\u{FFFF}", "[]", "1.0", "'", "\\u0000" }

-- Returns a function that makes a new value at each call. It leaves math.random alone.
function values.generator(seed)
  local function bits()
    seed = seed + 0x9E3779B97F4A7C15
    local mixed = (seed ~ seed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ~ mixed >> 27) * 0x94D049BB133111EB
    return mixed ~ mixed >> 31
  end

  local function pick(list)
    return list[bits() % #list + 1]
  end

  local function any_float()
    local float = string.unpack("d", string.pack("j", bits()))
    return float - float == 0 and float or any_float()
  end

  local function text()
    local pieces = {}
    for i = 1, bits() % 6 do
      pieces[i] = pick { pick(PIECES), ("word"):rep(bits() % 5), utf8.char(bits() % 0xD7FF + 1) }
    end
    return table.concat(pieces)
  end

  local function scalar()
    local integer = pick { pick(INTEGERS), bits() // (1 << bits() % 63) }
    local float = pick { pick(FLOATS), any_float(), bits() % 100000 / 100, integer + 0.0 }
    return pick { integer, float, text(), pick { true, false, json.null } }
  end

  local function value(depth)
    local kind = depth > 0 and pick { "array", "object", "scalar" } or "scalar"
    if kind == "scalar" then
      return scalar()
    end
    local container = kind == "array" and json.array() or {}
    for i = 1, bits() % 5 do
      container[kind == "array" and i or text()] = value(depth - 1)
    end
    return container
  end

  return function()
    return value(4)
  end
end

local function kind_of(value)
  if type(value) ~= "table" then
    return math.type(value) or type(value)
  end
  return (value[1] ~= nil or getmetatable(value) == getmetatable(json.array())) and "array"
    or "object"
end

-- Says where two values differ, or returns nil. 1 differs from 1.0, and [] from {}.
function values.difference(expected, actual, path)
  path = path or "value"
  local kind = kind_of(expected)
  if kind ~= kind_of(actual) then
    return ("%s: expected %s, got %s"):format(path, kind, kind_of(actual))
  elseif type(expected) ~= "table" then
    return expected ~= actual and ("%s: expected %q, got %q"):format(path, expected, actual) or nil
  end
  for _, side in ipairs { expected, actual } do
    for key in pairs(side) do
      local inner = ("%s[%q]"):format(path, key)
      local found = (side == expected or expected[key] == nil)
        and values.difference(expected[key], actual[key], inner)
      if found then
        return found
      end
    end
  end
end

return values
