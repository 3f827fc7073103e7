--- A runner process. Its first frame says what it is for: see core/host/channel/frame.h.
local bundle = require "moonq.internal.handler.bundle"
local channel = require "moonq.internal.channel"
local core = require "moonq.core"
local declarations = require "moonq.internal.handler.declarations"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local sources = require "moonq.internal.handler.sources"

--- A host that was started inside a link to a release goes where that link leads now. If it leads
--- nowhere, a relative directory can't be read: that would be the old release's.
---@param home string the working directory as the host's shell named it, or ""
---@param directory string
---@return string entered without links, or "" if the process has stayed where it was
local function enter_release(home, directory)
  if home == "" then
    return ""
  end
  local has_entered, problem = channel.change_directory(home)
  if not has_entered and not directory:find("^/") then
    errors.raise("invalid", "cannot read the handlers: %s", problem)
  end
  return has_entered and core.real_path(".") or ""
end

--- Loads every handler, so that the supervisor never has to, and reports on them.
---@param directory string
---@param home string
local function inspect(directory, home)
  local entered = enter_release(home, directory)
  directory = sources.pin(directory)
  local files, origin = bundle.read(directory), core.real_path(directory)
  local by_type = files:handlers()
  if not next(by_type) then
    errors.raise("invalid", "%s has no handlers: add a file like %s/TYPE.lua", directory, directory)
  end
  local declared = declarations.encode(by_type)
  for name, h in pairs(by_type) do
    channel.send("type", h.cooperative and 1 or 0, h.max_attempts, h.timeout, h.memory, name)
    if h.batch then
      channel.send("batches", nil, h.batch.size, h.batch.wait)
    end
  end
  local release = string.pack("z", entered) .. files:pack()
  channel.send("loaded", nil, nil, nil, nil, release, declared, origin or directory)
end

--- If the release has been deleted, its Lua still serves, but no other release's files may.
---@param release string as `inspect` packed it
---@return moonq.Bundle
local function open_release(release)
  local entered, rest = string.unpack("z", release)
  if entered ~= "" and not channel.change_directory(entered) then
    channel.change_directory("/")
  end
  return bundle.unpack(release:sub(rest))
end

return function()
  os.exit = channel.exit -- luacheck: ignore 122
  local kind, _, first, second = channel.receive(true)
  if kind == "inspect" then
    local ok, problem = pcall(inspect, first, second)
    if not ok then
      channel.send("broken", nil, nil, nil, nil, describe.value(problem))
    end
  else
    local mode = kind == "share" and "shared" or "single"
    require("moonq.internal.runner." .. mode)(open_release(first), second)
  end
  return 0
end
