--- The client's JSON, by the rules of core/binding/json. cjson alone would round numbers, take any
--- bytes for text, and lose empty arrays, so it only escapes strings and parses.
local numbers = require "moonq.internal.client.numbers"
local refusals = require "moonq.internal.util.refusals"
local unicode = require "moonq.internal.util.unicode"

local cjson = require("cjson").new()
cjson.encode_keep_buffer(false)

local unpack = table.unpack or rawget(_G, "unpack")

local MOST_DEPTH, MOST_MEGABYTES = 200, 16
local UNESCAPED = { ["\\/"] = "/" }

-- OpenResty's cjson has marks of its own for arrays. Using them keeps both codecs in agreement.
local Array = cjson.array_mt or { __name = "moonq.array" }

local codec = { null = cjson.null }

--- Marks a table as an array, so that it is `[]` when empty.
---@param items? table
---@return table items
function codec.array(items)
  return setmetatable(refusals.check_array(items, Array), Array)
end

---@class moonq.Encoder
---@field name? string
---@field pieces string[]
---@field bytes integer
---@field path (string|integer)[] the keys that lead to the value being written
---@field open table<table, true> the tables that contain it
local Encoder = {}
Encoder.__index = Encoder

---@param format string
---@param ... any
function Encoder:refuse(format, ...)
  error(refusals.field(self.name, format:format(...), unpack(self.path)))
end

---@param piece string
function Encoder:put(piece)
  self.pieces[#self.pieces + 1], self.bytes = piece, self.bytes + #piece
  if self.bytes > MOST_MEGABYTES * 2 ^ 20 then
    self.path = {}
    self:refuse("is over %d MB as JSON; store it elsewhere and pass a reference", MOST_MEGABYTES)
  end
end

---@param text string
---@param verb string begins the complaint, since a key's problem is reported on its table
function Encoder:put_string(text, verb)
  local at = unicode.first_bad_byte(text)
  if at then
    local what = text:byte(at) == 0 and "a NUL" or "invalid UTF-8"
    self:refuse("%s %s at byte %d, which PostgreSQL can't store", verb, what, at)
  end
  -- cjson escapes each slash, which is needless and would count towards the limits on size. Or it
  -- doesn't, if the application has told OpenResty's not to. So each escape is read whole.
  local quoted = cjson.encode(text)
  self:put(text:find("/", 1, true) and quoted:gsub("\\.", UNESCAPED) or quoted)
end

---@param key any
---@return boolean
local function is_position(key)
  return type(key) == "number" and key >= 1 and key % 1 == 0
end

--- Explains a key that fits neither an object nor an array.
---@param key any
function Encoder:refuse_key(key)
  if type(key) == "string" or is_position(key) then
    self:refuse("mixes an array with named fields; use one or the other")
  elseif type(key) == "number" then
    self:refuse("has the key %s; use strings, or 1, 2, 3... for an array", tostring(key))
  end
  self:refuse("has a %s as a key; use strings", type(key))
end

---@param key string|integer
---@param value any
function Encoder:put_child(key, value)
  self.path[#self.path + 1] = key
  self:put_value(value)
  self.path[#self.path] = nil
end

---@param items table
function Encoder:put_array(items)
  local count = 0
  for key in next, items do
    if not is_position(key) then
      self:refuse_key(key)
    end
    count = count + 1
  end
  for i = 1, count do
    if rawget(items, i) == nil then
      self:refuse("is a sparse array with no item %d; use string keys, or fill holes with null", i)
    end
    self:put(i == 1 and "[" or ",")
    self:put_child(i, rawget(items, i))
  end
  self:put(count == 0 and "[]" or "]")
end

---@param object table
function Encoder:put_object(object)
  local before = "{"
  for key, value in next, object do
    if type(key) ~= "string" then
      self:refuse_key(key)
    end
    self:put(before)
    self:put_string(key, "has a key with")
    self:put(":")
    self:put_child(key, value)
    before = ","
  end
  self:put(before == "{" and "{}" or "}")
end

---@param value table
---@return boolean
local function is_array(value)
  local mark = getmetatable(value)
  if type(mark) ~= "table" then
    return is_position(next(value))
  end
  return mark == Array
    or mark.__name == "moonq.array"
    or mark == cjson.empty_array_mt and next(value) == nil
    or is_position(next(value))
end

---@param value table
function Encoder:put_table(value)
  if self.open[value] then
    self:refuse("refers to a table that contains it; JSON can't hold a cycle")
  elseif #self.path >= MOST_DEPTH then
    self:refuse("is nested more than %d deep", MOST_DEPTH)
  end
  self.open[value] = true
  if is_array(value) then
    self:put_array(value)
  else
    self:put_object(value)
  end
  self.open[value] = nil
end

---@param value any
function Encoder:put_value(value)
  local kind = type(value)
  if kind == "string" then
    self:put_string(value, "has")
  elseif kind == "number" then
    local text, problem = numbers.write(value)
    self:put(text or self:refuse("%s", problem) --[[@as string]])
  elseif kind == "table" then
    self:put_table(value)
  elseif kind == "boolean" then
    self:put(tostring(value))
  elseif kind == "userdata" and (value == cjson.null or value == cjson.empty_array) then
    self:put(value == cjson.null and "null" or "[]")
  else
    -- LuaJIT prints its 64-bit integers with every digit, and then a suffix.
    local digits = kind == "cdata" and tostring(value):match("^(-?%d+)U?LL$")
    self:put(digits or self:refuse("is a %s, which JSON can't hold", kind))
  end
end

---@param value any not nil
---@param name? string begins the path in an error
---@return string
function codec.encode(value, name)
  local encoder = { name = name, pieces = {}, bytes = 0, path = {}, open = {} }
  setmetatable(encoder, Encoder):put_value(value)
  return table.concat(encoder.pieces)
end

--- No valid UTF-8 holds this byte. A number's text follows it, or nothing for an empty array.
local TAG = "\255"

--- Hides numbers and empty arrays in tagged strings, where cjson leaves them as they are.
---@param between string JSON up to the next string
---@param quoted string that string
---@return string
local function tag(between, quoted)
  return between:gsub("[%d.-]+", '"' .. TAG .. '%0"'):gsub("%[%]", '"' .. TAG .. '"') .. quoted
end

---@param value any
---@return any
local function untag(value)
  if type(value) == "table" then
    for key, item in pairs(value) do
      value[key] = untag(item)
    end
    return value[1] ~= nil and setmetatable(value, Array) or value
  elseif type(value) ~= "string" or value:sub(1, 1) ~= TAG then
    return value
  elseif value == TAG then
    return codec.array()
  end
  return numbers.read(value:sub(2)) or error(refusals.field("value", numbers.TOO_LARGE))
end

--- Reads JSON as jsonb prints it.
---@param text string
---@return any
function codec.decode(text)
  -- Once escaped quotes are spelled another way, every quote begins or ends a string.
  text = text:gsub("\\.", { ['\\"'] = "\\u0022" }):gsub('([^"]*)("?[^"]*"?)', tag)
  return untag(cjson.decode(text))
end

return codec --[[@as moonq.Codec]]
