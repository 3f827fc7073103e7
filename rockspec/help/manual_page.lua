--- Prints moonq(1): manual_page.in, with the version and a section for each command filled in.
local core = require "moonq.core"

-- roff would print these as typographic marks, which a shell would not understand.
local ESCAPES = {
  ["\\"] = "\\e",
  ["-"] = "\\-",
  ["'"] = "\\(aq",
  ['"'] = "\\(dq",
  ["`"] = "\\(ga",
  ["^"] = "\\(ha",
  ["~"] = "\\(ti",
}

--- Text that roff prints as it is. A line that began with a dot would be a request.
---@param text string
---@return string
local function literal(text)
  return (("\n" .. text:gsub(".", ESCAPES)):gsub("\n%.", "\n\\&."):sub(2))
end

local lines = {}

--- Adds a line of roff, with each %s replaced by literal text.
---@param format string
---@param ... string
local function add(format, ...)
  local texts = {}
  for i, text in ipairs { ... } do
    texts[i] = literal(text)
  end
  table.insert(lines, format:format(table.unpack(texts)))
end

for _, outline in ipairs(require "rockspec.help.outlines") do
  add('.SS "%s"', outline.synopsis)
  add("%s.", outline.summary)
  if outline.description then
    add("%s", outline.description)
  end
  for _, argument in ipairs(outline.arguments) do
    add(".TP\n.I %s\n%s", argument.label, argument.help)
  end
  for _, flag in ipairs(outline.flags) do
    if flag.placeholder then
      add('.TP\n.BI "%s " "%s"\n%s', flag.label, flag.placeholder, flag.help)
    else
      add(".TP\n.B %s\n%s", flag.label, flag.help)
    end
  end
  add(".PP\nExamples:\n.RS\n.EX\n%s\n.EE\n.RE", table.concat(outline.examples, "\n"))
end

local template <close> = assert(io.open("rockspec/help/manual_page.in"))
local values = { VERSION = core.version, COMMANDS = table.concat(lines, "\n") }
io.write((template:read("a"):gsub("@(%u+)@", values)))
