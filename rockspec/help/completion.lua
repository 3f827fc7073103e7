--- completion.lua bash|zsh|fish prints that shell's completion script, which argparse writes.
local shell = assert(arg[1], "name a shell: bash, zsh or fish")

local program = require("argparse")("moonq")
program:flag("--version", "print the version")

local families = {}

--- "cron add" is the command "add" in the family "cron".
---@param name string
---@param summary string
---@return table parser
local function add_command(name, summary)
  local family, member = name:match("^(%S+) (%S+)$")
  if not family then
    return program:command(name, summary)
  end
  families[family] = families[family] or program:command(family, ("The %s commands"):format(family))
  return families[family]:command(member, summary)
end

for _, outline in ipairs(require "rockspec.help.outlines") do
  local command = add_command(outline.name, outline.summary)
  for _, argument in ipairs(outline.arguments) do
    command:argument(argument.label, argument.help):args(argument.parameter.many and "*" or "?")
  end
  for _, flag in ipairs(outline.flags) do
    local add = flag.placeholder and command.option or command.flag
    add(command, flag.label, flag.help)
  end
end

print(program["get_" .. shell .. "_complete"](program))
