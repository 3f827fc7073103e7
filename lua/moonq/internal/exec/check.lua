--- Checks what moonq.exec is given, and works out the program's file and its environment.
local core = require "moonq.core"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local spans = require "moonq.internal.tracing.spans"

local check = {}

local DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"

--- A program and its arguments, and beside them:
---@class moonq.Program
---@field [integer] string|number
---@field env? table<string, string|number|false> added to the environment; false removes one
---@field dir? string its working directory
---@field max_output? integer|string the most bytes on stdout, and on stderr; 16 MB

---@class moonq.ExecOptions: moonq.Program
---@field stdin? string
---@field timeout? moonq.Duration

---@class moonq.CheckedExec
---@field words string[]
---@field env? table<string, string|false>
---@field dir? string
---@field max_output integer
---@field stdin? string
---@field timeout? number

---@type moonq.Kind
local word = {
  expects = "a number, or a string without NUL",
  read = function(value)
    local text = type(value) == "number" and tostring(value) or value
    return type(text) == "string" and not text:find("\0", 1, true) and text or nil
  end,
}

---@type moonq.Kind
local variables = {
  expects = 'a table like { LANG = "C" }',
  read = function(value, where)
    if type(value) ~= "table" then
      return nil
    end
    local checked = {}
    for name, text in pairs(value) do
      if type(name) ~= "string" or not name:find("^[^=\0]+$") then
        return nil
      end
      checked[name] = text and options.value(where, "env." .. name, word, text)
    end
    return checked
  end,
}

check.COMMAND = options.set {
  { name = "env", kind = variables },
  { name = "dir", kind = word },
  { name = "max_output", kind = options.size, default = "16MB" },
}

check.EXEC = options.set {
  { name = "stdin", kind = options.string },
  { name = "timeout", kind = kinds.period },
  table.unpack(check.COMMAND),
}

---@param where string
---@param set moonq.OptionSet
---@param given table
---@return moonq.CheckedExec
function check.options(where, set, given)
  local named, last = {}, 1
  for key, value in pairs(given) do
    if math.type(key) == "integer" and key > 0 then
      last = math.max(last, key)
    else
      named[key] = value
    end
  end
  local checked = set:check(where, named)
  checked.words = { options.value(where, "the program", word, given[1]) }
  for i = 2, last do
    checked.words[i] = options.value(where, "argument " .. i - 1, word, given[i])
  end
  return checked
end

---@type moonq.Kind
check.list = {
  expects = 'a list like { "convert", "a.png", "b.jpg" }, as no shell splits it',
  read = options.table.read,
}

--- The database's address and password, the dashboard's token, and a collector's headers.
---@param name string
---@return boolean
local function is_secret(name)
  return name == "DATABASE_URL"
    or name:find("^PG") ~= nil
    or name:find("^MOONQ_WEB_") ~= nil
    or name:find("^OTEL_EXPORTER_OTLP_.*HEADERS$") ~= nil
end

--- moonq's own secrets are withheld, unless `env` gives them.
---@param request moonq.CheckedExec
---@return string[] variables each as "NAME=value"
function check.environment(request)
  local given, list = spans.environment(), {}
  for name, value in pairs(request.env or {}) do
    given[name] = value
  end
  for _, variable in ipairs(core.environment()) do
    local name = variable:match("^[^=]*")
    if given[name] == nil and not is_secret(name) then
      list[#list + 1] = variable
    end
  end
  for name, value in pairs(given) do
    list[#list + 1] = value and name .. "=" .. value or nil
  end
  return list
end

--- A path as this process sees it, which may have another working directory than the program.
---@param request moonq.CheckedExec
---@param path string
---@return string
function check.from_here(request, path)
  return request.dir and not path:find("^/") and request.dir .. "/" .. path or path
end

--- Finds the program as a shell would, in its own directory and by its own PATH.
---@param request moonq.CheckedExec
---@return string? path
---@return string? problem
function check.find(request)
  local name = request.words[1]
  if request.dir and (core.stat(request.dir) or {}).kind ~= "directory" then
    return nil, "there is no directory " .. request.dir
  elseif name:find("/") then
    local path = check.from_here(request, name)
    if core.is_executable(path) then
      return name
    end
    return nil, path .. (core.stat(path) and " is not an executable file" or " does not exist")
  end
  local search = request.env and request.env.PATH or os.getenv("PATH") or DEFAULT_PATH
  for directory in search:gmatch("[^:]+") do
    if core.is_executable(check.from_here(request, directory .. "/" .. name)) then
      return directory .. "/" .. name
    end
  end
  local hint = name:find("%s") and "; give each argument as a string of its own" or ""
  return nil, "it is not on the PATH" .. hint
end

return check
