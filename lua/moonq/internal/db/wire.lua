--- Converts between Lua values and PostgreSQL's text format.
local codec = require "moonq.internal.util.codec"
local errors = require "moonq.internal.util.errors"

local wire = {}

local BYTEA, JSON, JSONB = 17, 114, 3802
local MOST_DIMENSIONS = 6
local TAKES_JSON = { [JSON] = true, [JSONB] = true, [25] = true, [1043] = true }
local SPECIAL_FLOATS = { Infinity = math.huge, ["-Infinity"] = -math.huge, NaN = 0 / 0 }

--- The item type of each built-in array type.
-- stylua: ignore
local ITEM_TYPES = {
  [143] = 142, [199] = JSON, [651] = 650, [1000] = 16, [1001] = BYTEA, [1002] = 18, [1003] = 19,
  [1005] = 21, [1007] = 23, [1009] = 25, [1014] = 1042, [1015] = 1043, [1016] = 20, [1021] = 700,
  [1022] = 701, [1028] = 26, [1041] = 869, [1115] = 1114, [1182] = 1082, [1183] = 1083,
  [1185] = 1184, [1187] = 1186, [1231] = 1700, [2951] = 2950, [3807] = JSONB,
}

---@param text string
---@return boolean
function wire.is_text(text)
  return utf8.len(text) ~= nil and not text:find("\0", 1, true)
end

---@param bytes string
---@return string
local function to_hex(bytes)
  return "\\x" .. bytes:gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end)
end

---@param value number
---@return string
local function number_text(value)
  if math.type(value) == "integer" then
    return tostring(value)
  elseif value ~= value then
    return "NaN"
  elseif value == math.huge or value == -math.huge then
    return value > 0 and "Infinity" or "-Infinity"
  end
  return value == value // 1 and math.abs(value) < 2 ^ 53 and ("%d"):format(value)
    or codec.encode(value)
end

---@param value any
---@return boolean
local function is_list(value)
  if type(value) ~= "table" then
    return false
  end
  local count = 0
  for _ in pairs(value) do
    count = count + 1
    if value[count] == nil then
      return false
    end
  end
  return true
end

---@param items table
---@param name string
---@param item_type? integer
---@param dimension integer
---@return string
local function array_text(items, name, item_type, dimension)
  if dimension > MOST_DIMENSIONS then
    errors.raise("invalid", "%s has more than %d dimensions", name, MOST_DIMENSIONS)
  end
  local parts = {}
  for i, item in ipairs(items) do
    if item_type ~= JSON and item_type ~= JSONB and is_list(item) then
      parts[i] = array_text(item, name, item_type, dimension + 1)
    else
      local text = wire.encode(item, name, item_type)
      parts[i] = text and '"' .. text:gsub('["\\]', "\\%0") .. '"' or "NULL"
    end
  end
  return "{" .. table.concat(parts, ",") .. "}"
end

--- Whether a value's text depends on the type that the server expects.
---@param value any
---@return boolean
function wire.is_ambiguous(value)
  if type(value) == "string" then
    return value:find("\\", 1, true) ~= nil or not wire.is_text(value)
  end
  return is_list(value)
end

--- A parameter's text, or nil for NULL. Without `oid`, a list is an array and a map is JSON.
---@param value any
---@param name string for errors
---@param oid? integer the type that the server expects
---@return string?
function wire.encode(value, name, oid)
  local kind = type(value)
  if kind == "string" then
    if oid == BYTEA then
      return to_hex(value)
    elseif not wire.is_text(value) then
      errors.raise("invalid", "%s holds NUL or invalid UTF-8, which only bytea can take", name)
    end
    return value
  elseif kind == "number" then
    return number_text(value)
  elseif kind == "boolean" then
    return tostring(value)
  elseif value == nil or value == codec.null then
    return nil
  elseif kind ~= "table" then
    errors.raise("invalid", "%s is a %s, which the database can't take", name, kind)
  end
  local is_array = not TAKES_JSON[oid] and is_list(value)
  return is_array and array_text(value, name, ITEM_TYPES[oid], 1) or codec.encode(value, name)
end

---@param text string
---@return string
local function from_bytea(text)
  if text:sub(1, 2) == "\\x" then
    return (
      text:sub(3):gsub("..", function(digits)
        return string.char(tonumber(digits, 16))
      end)
    )
  end
  return (
    text:gsub("\\(\\?)(%d?%d?%d?)", function(backslash, digits)
      return backslash ~= "" and backslash .. digits or string.char(tonumber(digits, 8))
    end)
  )
end

---@param text string
---@return number
local function from_float(text)
  return SPECIAL_FLOATS[text] or tonumber(text) + 0.0
end

---@type table<integer, fun(text: string, name: string): any>
local COLUMN_READERS = { [BYTEA] = from_bytea, [JSON] = codec.decode, [JSONB] = codec.decode }

--- The binding reads these itself when they are not in an array.
---@type table<integer, fun(text: string, name: string): any>
local ITEM_READERS = setmetatable({
  [16] = function(text)
    return text == "t"
  end,
  [20] = math.tointeger,
  [21] = math.tointeger,
  [23] = math.tointeger,
  [26] = math.tointeger,
  [700] = from_float,
  [701] = from_float,
}, { __index = COLUMN_READERS })

---@param text string
---@param at integer the place of the opening quote
---@return string item
---@return integer after
local function read_quoted(text, at)
  local stop = text:find('["\\]', at + 1)
  while text:byte(stop) ~= 34 do
    stop = text:find('["\\]', stop + 2)
  end
  return (text:sub(at + 1, stop - 1):gsub("\\(.)", "%1")), stop + 1
end

--- A NULL item is `moonq.null`, so that the list has no hole.
---@param text string
---@param at integer the place of the opening brace
---@param read? fun(text: string, name: string): any
---@param name string
---@return table items
---@return integer after
local function read_array(text, at, read, name)
  local items = codec.array()
  if text:sub(at + 1, at + 1) == "}" then
    return items, at + 2
  end
  repeat
    local first = text:sub(at + 1, at + 1)
    local item
    if first == "{" then
      item, at = read_array(text, at + 1, read, name)
    elseif first == '"' then
      item, at = read_quoted(text, at + 1)
    else
      item, at = text:match("([^,}]*)()", at + 1)
      item = item == "NULL" and codec.null or item
    end
    if read and type(item) == "string" then
      item = read(item, name)
    end
    items[#items + 1] = item
  until text:sub(at, at) == "}"
  return items, at + 1
end

for array_type, item_type in pairs(ITEM_TYPES) do
  COLUMN_READERS[array_type] = function(text, name)
    return (
      read_array(text, text:find("{", 1, true) --[[@as integer]], ITEM_READERS[item_type], name)
    )
  end
end

--- Finishes, in place, the rows that the binding began.
---@param rows table[]
---@param types table<string, integer>
---@return table[] rows
function wire.decode(rows, types)
  for name, oid in pairs(types) do
    local read = COLUMN_READERS[oid]
    for i = 1, read and #rows or 0 do
      local row = rows[i]
      if row[name] then
        row[name] = read(row[name], name)
      end
    end
  end
  return rows
end

return wire
