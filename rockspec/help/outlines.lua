--- Every command, as the command line itself describes it.
local usage = require "moonq.internal.cli.usage"

-- These C modules exist only inside the moonq program. A command needs them to run, not to be read.
for _, name in ipairs { "host", "httpd", "system" } do
  package.loaded["moonq.internal." .. name] = {}
end

local outlines = {}
for i, entry in ipairs(require "moonq.internal.cli.commands") do
  local command = require("moonq.internal.cli." .. entry.file)[entry.name]
  local outline = usage.outline(entry.name, command)
  outlines[i] = {
    name = entry.name,
    summary = entry.summary,
    description = command.description,
    examples = command.examples,
    synopsis = outline.synopsis,
    arguments = outline.arguments,
    flags = outline.flags,
  }
end
return outlines
