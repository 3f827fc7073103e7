--- The templates, SQL and static files beside this one. All are read at the start, so that an
--- upgrade can't mix two versions in a running server.
local core = require "moonq.core"

local HERE = assert(debug.getinfo(1, "S").source:match("^@(.*)/"))

---@param directory string
---@param extension string left out of the names
---@return table<string, string> contents by name
return function(directory, extension)
  local contents = {}
  for _, name in ipairs(assert(core.list_directory(HERE .. "/" .. directory))) do
    local stem = name:match("^(%w[%w_.]*)" .. extension:gsub("%.", "%%.") .. "$")
    if stem then
      local file <close> = assert(io.open(("%s/%s/%s"):format(HERE, directory, name), "rb"))
      contents[stem] = file:read("a")
    end
  end
  return contents
end
