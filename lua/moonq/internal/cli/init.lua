--- The command line: finds the command, loads its file alone, and turns its end into an exit code.
local COMMANDS = require "moonq.internal.cli.commands"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"

local HELP = { ["--help"] = true, ["-h"] = true, help = true }

---@param family string "cron " for those commands, or "" for all
---@return integer code
local function overview(family)
  local rows = {}
  for _, entry in ipairs(COMMANDS) do
    if entry.name:sub(1, #family) == family then
      table.insert(rows, ("  %-12s  %s"):format(entry.name, entry.summary))
    end
  end
  terminal.print(([[
Usage: moonq COMMAND [ARGUMENTS] [OPTIONS]

A task queue that lives in PostgreSQL.

Commands:
%s

The database is --database, else DATABASE_URL, else libpq's PG* variables, else ./.moonq,
else the server at libpq's default socket.
`moonq COMMAND --help` describes a command, and `moonq --version` prints the version.

Example:
  moonq %s]]):format(table.concat(rows, "\n"), family == "" and "dev" or family .. "list"))
  return 0
end

--- Takes the next word of a command's name from `words`.
---@param family string
---@param words string[]
---@return table? entry nil if the word begins several names
---@return string name so far
local function take_command(family, words)
  local word, known = table.remove(words, 1), {}
  for _, entry in ipairs(COMMANDS) do
    local next_word = entry.name:match("^" .. family .. "(%S+)")
    if word and next_word == word then
      return entry.name == family .. word and entry or nil, family .. word
    elseif next_word and next_word ~= known[#known] then
      table.insert(known, next_word)
    end
  end
  if not word then
    usage.refuse("missing command (choose from %s)", table.concat(known, ", "))
  elseif word:find("^%-") then
    local hint = options.suggest(word, { "--help", "--version", table.unpack(known) })
    usage.refuse('a command must come before "%s" (%s)', word:match("^[^=]*"), hint)
  end
  return usage.refuse('unknown command "%s" (%s)', family .. word, options.suggest(word, known))
end

--- Moves `help` and `--database URL` from before the command to after it.
---@param words string[]
local function put_command_first(words)
  if words[1] == "--database" and words[2] then
    words[1] = "--database=" .. table.remove(words, 2)
  end
  if #words > 1 and (HELP[words[1]] or words[1]:find("^%-%-database=")) then
    local first = table.remove(words, 1)
    table.insert(words, HELP[first] and "--help" or first)
  end
end

---@param words string[]
---@param call { name: string } filled in, as far as the command is known
---@return integer? code
local function dispatch(words, call)
  if words[1] == "--version" or words[1] == "version" then
    return terminal.print("moonq " .. core.version)
  end
  put_command_first(words)
  local entry, name = nil, ""
  while not entry do
    if HELP[words[1]] or not words[1] and name == "" then
      return overview(call.name)
    end
    entry, name = take_command(call.name, words)
    call.name = name .. " "
  end
  local command = require("moonq.internal.cli." .. entry.file)[name]
  local given = usage.parse(name, entry.summary, command, words)
  return given and command.run(given)
end

---@param problem any
---@return moonq.Error|string
local function trace_bugs(problem)
  return errors.is(problem) and problem or debug.traceback(tostring(problem), 2)
end

---@param problem moonq.Error or the traceback of a bug
---@param command string
---@return integer code
local function complain(problem, command)
  if problem == terminal.CLOSED then
    return 0
  elseif problem.code == "usage" or problem.sqlstate == errors.REFUSED_VALUE then
    terminal.fail(("%s\nSee `moonq %s--help`."):format(problem, command))
    return 2
  end
  terminal.fail(tostring(problem))
  return 1
end

---@param words string[]
---@return integer code 0, 1 for a failure, 2 for bad usage
return function(words)
  local call = { name = "" }
  terminal.log_format = table.concat(words, "="):match("%-%-log%-format=(json)") or "text"
  local ok, result = xpcall(dispatch, trace_bugs, words, call)
  if ok then
    return result or 0
  end
  return complain(result --[[@as any]], call.name)
end
