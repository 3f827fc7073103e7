--- A directory of handlers with its libraries, read at one moment. Runners load from this snapshot
--- and never from the disk, so a half-finished deploy can't reach them.
local common = require "moonq.internal.handler.common"
local definition = require "moonq.internal.handler.definition"
local describe = require "moonq.internal.util.describe"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local position = require "moonq.internal.util.position"
local sources = require "moonq.internal.handler.sources"

local bundle = {}

---@class moonq.Bundle
---@field files moonq.Files those in the directory
---@field lib moonq.Files those under the roots that _moonq.lua names
---@field loaded table<string, moonq.CheckedHandler>
---@field package is_copy? boolean it was unpacked, and must not look at the disk
---@field package settings? moonq.Common
---@field package modules table<string, true> those that `require` has taken from it
local Bundle = {}
Bundle.__index = Bundle

---@param files moonq.Files
---@return moonq.Bundle
local function new(files)
  return setmetatable({ files = files, lib = {}, loaded = {}, modules = {} }, Bundle)
end

--- Runs none of the files.
---@param directory string
---@return moonq.Bundle
function bundle.read(directory)
  local self = new(sources.read(directory))
  local file = self.files[common.MODULE]
  if file then
    -- These roots are a guess, so a wrong one is reported only once the file has run and named it.
    local ok, lib = pcall(common.read_lib, file.path, common.written_roots(file))
    self.lib = ok and lib or {}
  end
  return self
end

---@return string
function Bundle:pack()
  local parts = {}
  for _, group in ipairs { "files", "lib" } do
    for name, file in pairs(self[group]) do
      parts[#parts + 1] = string.pack("zs4s4s4", group, name, file.path, file.source)
    end
  end
  table.sort(parts)
  return table.concat(parts)
end

---@param packed string
---@return moonq.Bundle
function bundle.unpack(packed)
  local self, at = new {}, 1
  while at <= #packed do
    local group, name, path, source
    group, name, path, source, at = string.unpack("zs4s4s4", packed, at)
    self[group][name] = { path = path, source = source }
  end
  self.is_copy = true
  return self
end

--- Lua shortens a long path in its messages; this puts it back.
---@param file moonq.File
---@param problem any
local function refuse(file, problem)
  local message = describe.value(problem)
  local short, rest = message:match("^%.%.%.(.-)(:%d+:.*)$")
  if short and file.path:sub(-#short) == short then
    message = file.path .. rest
  elseif message:sub(1, #file.path + 1) ~= file.path .. ":" then
    message = file.path .. ": " .. message
  end
  errors.raise("invalid", "%s", message)
end

---@param file moonq.File
---@return function
local function compile(file)
  local chunk, problem = load(file.source, "@" .. file.path, "t")
  if problem and problem:find("near '<\\%d+>'$") then
    problem = problem
      .. " (a pasted character, such as a no-break space, a curly quote or a colour code)"
  elseif problem and file.source:find("^\27[^L]") then
    problem = "it begins with a terminal's colour code, which Lua can't read"
  end
  return chunk or refuse(file, problem) --[[@as function]]
end

---@param file moonq.File
---@param name string
---@return any
local function evaluate(file, name)
  local ok, value = pcall(compile(file), name, file.path)
  if not ok then
    refuse(file, value)
  end
  return value
end

local installed = new {}

---@param name string
---@param file? moonq.File
---@return function? loader
---@return string? path
local function offer(name, file)
  if file then
    installed.modules[name] = true
    return compile(file), file.path
  end
end

--- Comes before Lua's path, so that a library's installed version can't hide the snapshot's. A
--- second copy of moonq would not match the C core that is running, and is passed over.
---@param name string
local function search_lib(name)
  return offer(name, not name:find("^moonq%f[.\0]") and installed.lib[name] or nil)
end

--- Comes last, so that a handler that is called "json" can require the library of that name.
---@param name string
local function search_handlers(name)
  local file = installed.files[name] or installed.files[name .. ".init"]
  if not file then
    return ("no file '%s.lua' among the handlers"):format((name:gsub("%.", "/")))
  end
  return offer(name, file)
end

local has_searchers = false

--- Lets `require` find this bundle's files, in place of the last one's.
---@param self moonq.Bundle
local function install(self)
  if not has_searchers then
    table.insert(package.searchers, 2, search_lib)
    table.insert(package.searchers, search_handlers)
    has_searchers = true
  end
  for name in pairs(installed ~= self and installed.modules or {}) do
    package.loaded[name] = nil
  end
  installed = self
end

--- Runs _moonq.lua, as `require` would, and takes in the libraries that it names.
---@param self moonq.Bundle
---@param file moonq.File
---@return moonq.Common
local function load_common(self, file)
  local value = evaluate(file, common.MODULE)
  local settings = common.check(file.path, value)
  package.loaded[common.MODULE], self.modules[common.MODULE] = value, true
  if not self.is_copy then
    self.lib = common.read_lib(file.path, settings.lib or {})
    for _, module in pairs(self.lib) do
      compile(module)
    end
  end
  return settings
end

---@param self moonq.Bundle
---@return moonq.Common
local function settings_of(self)
  install(self)
  local file = self.files[common.MODULE]
  self.settings = self.settings or file and load_common(self, file) or {}
  return self.settings
end

--- Adds the line to a complaint about `cron`, which has many ways to be wrong.
---@param file moonq.File
---@param problem any
---@return any
local function with_line(file, problem)
  local rest = errors.is(problem) and problem.message:sub(#file.path + 1)
  local line = rest and rest:find("^: cron") and position.of_field(file.source, "cron")
  return line and errors.new("invalid", ("%s:%d%s"):format(file.path, line, rest)) or problem
end

--- Loads a type's handler, once.
---@param name string
---@return moonq.CheckedHandler
function Bundle:handler(name)
  if not self.loaded[name] then
    local file, settings = self.files[name], settings_of(self)
    local ok, handler = pcall(definition.check, file.path, evaluate(file, name), name, settings)
    self.loaded[name] = ok and handler or error(with_line(file, handler), 0)
  end
  return self.loaded[name]
end

--- The module name of every file in the directory, in order.
---@return string[]
function Bundle:names()
  local names = {}
  for name in pairs(self.files) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

--- Loads a handler. Files and directories whose names begin with "_" are not handlers, and are only
--- compiled.
---@param name string
---@return moonq.CheckedHandler?
function Bundle:check(name)
  if name == common.MODULE then
    settings_of(self)
  elseif name:find("^_") or name:find("%._") then
    compile(self.files[name])
  else
    return self:handler(options.value(self.files[name].path, "its type", options.name, name))
  end
end

--- Loads every handler.
---@return table<string, moonq.CheckedHandler>
function Bundle:handlers()
  for _, name in ipairs(self:names()) do
    self:check(name)
  end
  return self.loaded
end

return bundle
