--- Writes attributes in the JSON form of OTLP.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"

local attributes = {}

local LONGEST_TEXT = 1024

--- A JSON string, whatever the bytes.
---@param text string
---@return string
function attributes.quote(text)
  return codec.compact(core.clean_text(text, LONGEST_TEXT))
end

--- The items of a list, with commas between them and no brackets around.
---@param values table<string, string|integer|nil>
---@return string
function attributes.encode(values)
  local items = {}
  for key, value in pairs(values) do
    local typed = type(value) == "string" and '"stringValue":' .. attributes.quote(value)
      or ('"intValue":"%d"'):format(value)
    items[#items + 1] = ('{"key":%s,"value":{%s}}'):format(attributes.quote(key), typed)
  end
  return table.concat(items, ",")
end

return attributes
