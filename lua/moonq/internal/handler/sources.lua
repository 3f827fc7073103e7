--- Reads the Lua files under a directory, as editors save them, without running any.
local core = require "moonq.core"
local encoding = require "moonq.internal.util.encoding"
local errors = require "moonq.internal.util.errors"

local sources = {}

---@alias moonq.File { path: string, source: string }
---@alias moonq.Files table<string, moonq.File> by module name

---@param path string
---@return string
local function read_source(path)
  local file <close>, problem = io.open(path, "rb")
  local source = (file or errors.raise("invalid", "cannot read %s", problem)):read("a") or ""
  local foreign = encoding.foreign(source)
  if foreign then
    errors.raise("invalid", "%s: the file is %s", path, foreign)
  end
  return (encoding.converter()(source, true):gsub("^#", "--#"))
end

--- Editors' backups and locks, and what a merge or a file manager leaves.
---@param name string
---@return boolean
local function is_litter(name)
  return name:find("^[.#~]") ~= nil or name:find(" [Cc]opy[ %d()]*%.lua$") ~= nil
end

--- The directory without its links, so that the path still means this release after a link has been
--- pointed at the next. One under the working directory stays relative, for short messages.
---@param directory string
---@return string
function sources.pin(directory)
  local real, here = core.real_path(directory), core.real_path(".")
  if not real or not here or directory:find("^/") then
    return real or directory
  end
  return real == here and "."
    or real:sub(1, #here + 1) == here .. "/" and real:sub(#here + 2)
    or real
end

---@param files moonq.Files
---@param directory string
---@param prefix string
---@param above table<string, true> the directories on the way here, against a loop of links
local function collect(files, directory, prefix, above)
  local names, problem = core.list_directory(directory)
  names = names or errors.raise("invalid", "cannot read the handlers: %s", problem)
  for _, name in ipairs(names) do
    local path, stem = directory .. "/" .. name, name:match("^(.+)%.lua$")
    local found = not is_litter(name) and (core.stat(path) or { kind = "file" })
    local identity = found and found.kind == "directory" and found.device .. ":" .. found.inode
    if identity and not above[identity] then
      collect(
        files,
        sources.pin(path),
        prefix .. name .. ".",
        setmetatable({ [identity] = true }, { __index = above })
      )
    elseif found and found.kind == "file" and stem then
      local twin = files[prefix .. stem]
      if twin then
        errors.raise("invalid", '%s and %s are both "%s"', twin.path, path, prefix .. stem)
      end
      files[prefix .. stem] = { path = path, source = read_source(path) }
    end
  end
end

---@param directory string
---@return moonq.Files
function sources.read(directory)
  directory = sources.pin(directory)
  local files, root = {}, core.stat(directory)
  local above = root and { [root.device .. ":" .. root.inode] = true } or {}
  collect(files, directory, "", above)
  return files
end

--- What a path that is written in a file stands for: a relative one starts beside that file.
---@param file string
---@param path string
---@return string
function sources.beside(file, path)
  return path:find("^/") and path or (file:match("^.*/") or "") .. path
end

return sources
