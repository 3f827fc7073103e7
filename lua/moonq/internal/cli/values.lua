--- The kinds of value, and the arguments, that several commands take.
local kinds = require "moonq.internal.kinds"
local options = require "moonq.internal.options"

local values = {}

---@type moonq.Kind
values.path = { expects = "a path", read = options.text(4096).read }

---@type moonq.Kind
values.address = {
  expects = "HOST:PORT, :PORT or PORT",
  read = function(value)
    local port = type(value) == "string" and (value:match("^%d+$") or value:match("^%S*:(%d+)$"))
    return port and tonumber(port) <= 65535 and value or nil
  end,
}

---@type moonq.Parameter
values.DIRECTORY =
  { name = "dir", kind = values.path, default = "handlers", help = "where the handlers are" }

---@type moonq.Parameter
values.ID = { name = "id", kind = kinds.id, required = true, help = "the task's id" }

return values
