--- The exact JSON codec. moonq.json is its public part.
local core = require "moonq.core"
local refusals = require "moonq.internal.util.refusals"

-- A private instance, so that a program's own cjson settings and ours leave each other alone.
local cjson = require("cjson").new()
cjson.encode_keep_buffer(false)

---@class moonq.Codec
---@field encode fun(value: any, name?: string): string
---@field decode fun(text: string, name?: string): any
---@field decode_rounded fun(text: string, name?: string): any refuses no number for its size
---@field compact fun(value: any, name?: string): string one line, sorted keys, no size limit
---@field pretty fun(value: any, name?: string): string indented, sorted keys, no size limit
local codec, Array = core.json_codec(cjson.encode, cjson.decode, refusals.field)

---@type lightuserdata
codec.null = cjson.null

--- Marks a table as an array, so that it is `[]` when empty.
---@param items? table
---@return table items
function codec.array(items)
  return setmetatable(refusals.check_array(items, Array), Array)
end

return codec
