--- handlers/_moonq.lua: what all the handlers of a directory have in common.
local core = require "moonq.core"
local definition = require "moonq.internal.handler.definition"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local sources = require "moonq.internal.handler.sources"

local common = { MODULE = "_moonq" }

---@alias moonq.Around fun(task: moonq.Task, run: fun(): any, string?): any, string?

---@class moonq.Common
---@field defaults? table handler options
---@field lib? string[] directories for `require`, relative to the handlers
---@field around? moonq.Around wraps each attempt, and returns what `run` does
---@field on_failure? string a type to enqueue for each failed attempt

---@type moonq.Kind
local defaults = {
  expects = "a table of handler options",
  read = function(value, where)
    return type(value) == "table" and definition.check_defaults(where, value) or nil
  end,
}

local COMMON = options.set {
  { name = "defaults", kind = defaults },
  { name = "lib", kind = options.list_of(options.text(4096)) },
  { name = "around", kind = options.callback },
  { name = "on_failure", kind = options.name },
}

---@param path string
---@param value any what the file returned
---@return moonq.Common
function common.check(path, value)
  if type(value) ~= "table" then
    local keys = table.concat(COMMON.names, ", ")
    errors.raise("invalid", "%s: must return a table, with any of %s", path, keys)
  end
  return COMMON:check(path, value)
end

---@param path string of the file
---@param root string
---@return moonq.Files
local function read_root(path, root)
  local directory, home = sources.beside(path, root), core.real_path(sources.beside(path, "."))
  local real = core.real_path(directory)
  if not real or core.stat(real).kind ~= "directory" then
    errors.raise("invalid", "%s: lib: there is no directory %s", path, directory)
  elseif real:sub(1, #home + 1) == home .. "/" and not real:find("/[_.]", #home) then
    local problem = "%s: lib: the files in %s would be handlers too; begin its name with _"
    errors.raise("invalid", problem, path, directory)
  end
  return sources.read(directory)
end

--- The modules under some roots. Where two roots have the same one, the first wins.
---@param path string of the file
---@param roots string[]
---@return moonq.Files
function common.read_lib(path, roots)
  local modules = {}
  for _, root in ipairs(roots) do
    local files = read_root(path, root)
    for name, file in pairs(files) do
      local short = name:match("^(.+)%.init$")
      modules[name] = modules[name] or file
      if short then
        modules[short] = modules[short] or files[short] or file
      end
    end
  end
  return modules
end

--- The roots that the file spells out as plain strings. They must be known without running it:
--- it may itself require a module from them, and `moonq dev` watches them but runs no handler code.
---@param file moonq.File
---@return string[]
function common.written_roots(file)
  local code, roots = file.source:gsub("%-%-[^\n]*", ""), {}
  local list = code:match("%f[%w_]lib%s*=%s*(%b{})") or code:match("%f[%w_]lib%s*=([^\n,]*)")
  for _, root in (list or ""):gmatch("([\"'])(.-)%1") do
    roots[#roots + 1] = root
  end
  return roots
end

return common
