--- The kinds of value, and the arguments, that several commands take.
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local search = require "moonq.internal.operating.search"
local usage = require "moonq.internal.cli.usage"

local values = { EXAMPLE_ID = "019b5482-7c3e-7a41-9d2f-5b8e6c1a04d7" }

local PATH = options.text(4096)

--- An error about a path quotes it, which must not happen to the address of a database.
---@type moonq.Kind
values.path = {
  expects = "a path",
  read = function(value, where)
    local path = PATH.read(value, where)
    if path and (path:find("^[%w+]+://") or path:find("%f[%w]password ?=")) then
      usage.refuse("%s must be a path. To name a database, use --database", where)
    end
    return path
  end,
}

---@type moonq.Kind
values.address = {
  expects = "HOST:PORT, :PORT or PORT",
  read = function(value)
    local port = type(value) == "string" and (value:match("^%d+$") or value:match("^%S*:(%d+)$"))
    return port and tonumber(port) <= 65535 and value or nil
  end,
}

--- PORT alone is on loopback, and :PORT is on every IPv4 address.
---@param address string
---@return string host
---@return string port
function values.split_address(address)
  local host, port = address:match("^%[?(.-)%]?:(%d+)$")
  return host == "" and "0.0.0.0" or host or "127.0.0.1", port or address
end

---@type moonq.Parameter
values.DIRECTORY =
  { name = "dir", kind = values.path, default = "handlers", help = "where the handlers are" }

---@type moonq.Parameter
values.ID = {
  name = "id",
  kind = search.SHORT_ID,
  required = true,
  help = "the task's id, or its last 8 digits",
}

--- The same flags, but those that take an id take a short one too.
---@param flags moonq.Parameter[]
---@return moonq.Parameter[]
function values.with_short_ids(flags)
  local changed = {}
  for i, flag in ipairs(flags) do
    local short = flag.kind == kinds.id and { kind = search.SHORT_ID, placeholder = "ID" }
      or flag.kind.item == kinds.id
        and { kind = options.list_of(search.SHORT_ID), placeholder = "ID,..." }
    changed[i] = short and setmetatable(short, { __index = flag }) or flag
  end
  return changed
end

--- Checks JSON from the command line, which is bad usage if a handler could not read it.
---@param name string
---@param text? string
---@return any
function values.decode(name, text)
  local codec = require "moonq.internal.util.codec"
  return text and usage.check(codec.decode, text, name)
end

---@type moonq.Parameter
values.PAYLOAD = { name = "json", kind = options.string, help = "the payload (default: {})" }

return values
