--- Reads a command's words by its description, from which its help comes too.
local errors = require "moonq.internal.util.errors"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local terminal = require "moonq.internal.cli.terminal"

local usage = {}

---@class moonq.Parameter: moonq.Option
---@field flag? string its spelling, if that is not its name's
---@field placeholder? string stands for its value in the help
---@field many? boolean an argument that takes all of the words that are left

---@class moonq.Command
---@field description? string
---@field examples string[]
---@field arguments? moonq.Parameter[]
---@field flags? moonq.Parameter[] besides --database and --help
---@field database_help? string for --database, where that has another default
---@field run fun(given: table): integer? takes the checked values by name; returns the exit code

local DATABASE = {
  name = "database",
  kind = options.string,
  placeholder = "URL",
  help = "a URL or a conninfo string (default: DATABASE_URL)",
}

local PLACEHOLDERS = {
  [options.duration] = "DURATION",
  [options.name] = "NAME",
  [kinds.id] = "ID",
  [kinds.key] = "KEY",
  [kinds.status] = "STATUS",
  [kinds.time] = "TIME",
}

---@type moonq.Parameter
usage.JSON = { name = "json", kind = options.boolean, help = "print JSON" }

--- Ends the command with exit code 2. The complaint may quote a misplaced word, and go to a log, so
--- the address of a database is cut out of it.
---@param format string
---@param ... any
---@return any ... # never returns
function usage.refuse(format, ...)
  local complaint = format:format(...)
  complaint =
    complaint:gsub('(postgres%a*://)[^%s"]+', "%1..."):gsub('(password ?= ?)[^"]+', "%1...")
  errors.raise("usage", "%s", complaint)
end

--- Calls one of the module's checks, whose refusal is then bad usage.
---@param check function
---@param ... any
---@return any
function usage.check(check, ...)
  local ok, result = pcall(check, ...)
  if ok then
    return result
  end
  return result.code == "invalid" and usage.refuse("%s", result) or error(result, 0)
end

--- Joins lists of flags.
---@param ... moonq.Parameter[]|moonq.OptionSet
---@return moonq.Parameter[]
function usage.flags(...)
  local all = {}
  for _, list in ipairs { ... } do
    table.move(list, 1, #list, #all + 1, all)
  end
  return all
end

---@param flag moonq.Parameter
---@return string
local function spelling(flag)
  return "--" .. (flag.flag or flag.name):gsub("_", "-")
end

---@param parameter moonq.Parameter
---@return string
local function placeholder(parameter)
  local kind = parameter.kind
  return parameter.placeholder
    or PLACEHOLDERS[kind]
    or kind.item and (PLACEHOLDERS[kind.item] or "NAME") .. ",..."
    or kind.expects:find("whole number") and "N"
    or "WORD"
end

---@param parameter moonq.Parameter
---@return string
local function describe(parameter)
  local default = parameter.default and (" (default: %s)"):format(parameter.default)
  return (parameter.help or "") .. (default or "")
end

---@param command moonq.Command
---@return moonq.Parameter[] flags its own, and --database
local function flags_of(command)
  local database = setmetatable({ help = command.database_help }, { __index = DATABASE })
  return usage.flags(command.flags or {}, { database })
end

---@class moonq.OutlineEntry
---@field label string such as "DIR" or "--queue"
---@field placeholder? string stands for a flag's value, if it takes one
---@field help string
---@field parameter moonq.Parameter

--- A command's parameters as people read them: in its help, the manual page and shell completion.
---@param name string
---@param command moonq.Command
---@return { synopsis: string, arguments: moonq.OutlineEntry[], flags: moonq.OutlineEntry[] }
function usage.outline(name, command)
  local synopsis, arguments, flags = { "moonq", name }, {}, {}
  for i, argument in ipairs(command.arguments or {}) do
    local label = argument.name:upper() .. (argument.many and "..." or "")
    arguments[i] = { label = label, help = describe(argument), parameter = argument }
    table.insert(synopsis, argument.required and label or "[" .. label .. "]")
  end
  for i, flag in ipairs(flags_of(command)) do
    flags[i] = {
      label = spelling(flag),
      placeholder = flag.kind ~= options.boolean and placeholder(flag) or nil,
      help = describe(flag),
      parameter = flag,
    }
  end
  table.insert(synopsis, "[OPTIONS]")
  return { synopsis = table.concat(synopsis, " "), arguments = arguments, flags = flags }
end

---@param name string
---@param summary string
---@param command moonq.Command
---@return table parser
local function build_parser(name, summary, command)
  local parser, outline = require("argparse")():add_help(false), usage.outline(name, command)
  for _, argument in ipairs(outline.arguments) do
    parser
      :argument(argument.label, argument.help)
      :target(argument.parameter.name)
      :args(argument.parameter.many and "*" or "?")
  end
  for _, flag in ipairs(outline.flags) do
    local option = flag.placeholder
        and parser:option(flag.label, flag.help):argname(flag.placeholder)
      or parser:flag(flag.label, flag.help)
    option:target(flag.parameter.name)
    option:count(flag.parameter.kind.item and "*" or "?"):overwrite(false)
  end
  parser:flag("-h --help", "show this help")
  return parser {
    usage = "Usage: " .. outline.synopsis,
    description = summary .. "." .. (command.description and "\n\n" .. command.description or ""),
    epilog = "Examples:\n   " .. table.concat(command.examples, "\n   "),
    help_description_margin = 32,
    help_max_width = 100,
  }
end

--- Gives each flag its value and puts the arguments last, so that either may be a negative number.
---@param words string[]
---@param flags moonq.Parameter[]
---@return string[]? words nil if they ask for help
local function arrange(words, flags)
  local known, names, arranged, arguments = {}, { "--help" }, {}, { "--" }
  for _, flag in ipairs(flags) do
    known[spelling(flag)], names[#names + 1] = flag, spelling(flag)
  end
  local i = 1
  while words[i] and words[i] ~= "--" do
    local word, name = words[i], words[i]:match("^%-[%a-][^=]*")
    if name == "--help" or name == "-h" then
      return nil
    elseif name and not known[name] then
      usage.refuse('unknown option "%s" (%s)', name, options.suggest(name, names))
    elseif name == word and known[name].kind ~= options.boolean then
      i = i + 1
      word = words[i] and not words[i]:find("^%-%-%a") and word .. "=" .. words[i]
        or usage.refuse("%s needs a value", name)
    end
    table.insert(name and arranged or arguments, word)
    i = i + 1
  end
  table.move(words, i + 1, #words, #arguments + 1, arguments)
  return table.move(arguments, 1, #arguments, #arranged + 1, arranged)
end

---@param label string
---@param kind moonq.Kind
---@param word string|number|boolean
---@return any
local function read_word(label, kind, word)
  local number = type(word) == "string" and word:find("^%-?[%d.]+$") and tonumber(word)
  local value = kind.read(word, label) or number and kind.read(number, label)
  return value or usage.refuse("%s must be %s, not %s", label, kind.expects, options.show(word))
end

---@param label string
---@param parameter moonq.Parameter
---@param given any what argparse has found
---@return any
local function read(label, parameter, given)
  local kind = parameter.kind
  if type(given) == "table" and #given > 0 then
    local list = {}
    for word in (table.concat(given, ",") .. ","):gmatch("%s*([^,]-)%s*,") do
      table.insert(list, read_word(label, kind.item or kind, word))
    end
    return list
  end
  given = type(given) ~= "table" and given or parameter.default
  if given == nil and parameter.required then
    usage.refuse("missing %s: %s", label, parameter.help)
  end
  return given and read_word(label, kind, given)
end

---@param name string
---@param summary string
---@param command moonq.Command
---@param words string[]
---@return table? given the checked values by name; nil once it has printed the help
function usage.parse(name, summary, command, words)
  local flags = flags_of(command)
  local parser, arranged = build_parser(name, summary, command), arrange(words, flags)
  package.loaded.argparse = nil -- a host lives long, and has no more use for it
  if not arranged then
    return terminal.print(parser:get_help())
  end
  local ok, found = parser:pparse(arranged)
  if not ok then
    usage.refuse("%s", (found:gsub("at most 1 time", "only once")))
  end
  local given = {}
  for _, argument in ipairs(command.arguments or {}) do
    given[argument.name] = read(argument.name:upper(), argument, found[argument.name])
  end
  for _, flag in ipairs(flags) do
    given[flag.name] = read(spelling(flag), flag, found[flag.name])
  end
  return given
end

return usage
