--- Compiles templates, in which `{% code %}` is Lua and `{{ value }}` is escaped for HTML. There is
--- no way to write a value unescaped: markup comes only from templates, joined by `include`.
local core = require "moonq.core"

local template = {}

local ENTITIES =
  { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }

---@param value any nil and false are nothing
---@return string
local function escape(value)
  local text = tostring(value or "")
  text = utf8.len(text) and text or core.clean_text(text, 3 * #text)
  return (
    text:gsub("[&<>\"'%z]", function(character)
      return ENTITIES[character] or "\u{fffd}"
    end)
  )
end

--- The code keeps the template's line numbers, so that errors point into it.
---@param source string
---@param name string
---@return function
local function compile(source, name)
  local code, at = { "local _ENV, _put, _escape = ... " }, 1
  for from, opener, inner, after in (source .. "{%%}"):gmatch("(){([{%%])(.-)[%%}]}()") do
    local text = source:sub(at, from - 1)
    local _, lines = text:gsub("\n", "")
    local literal = ("%q"):format((text:gsub("\n%s*", "\n"))):gsub("\\\n", "\\n")
    table.insert(code, ("_put(%s) %s"):format(literal, ("\n"):rep(lines)))
    table.insert(code, opener == "{" and ("_put(_escape(%s)) "):format(inner) or inner .. " ")
    at = after
  end
  return assert(load(table.concat(code), "@templates/" .. name .. ".html", "t"))
end

--- A template sees its own values, and those of the templates that included it.
---@param sources table<string, string> by name
---@return fun(name: string, values: table): string render
function template.set(sources)
  local compiled = {}
  for name, source in pairs(sources) do
    compiled[name] = compile(source, name)
  end
  return function(first, shared)
    local parts = {}
    local function put(text)
      parts[#parts + 1] = text
    end
    local function include(name, values, outer)
      local scope = setmetatable(values or {}, { __index = outer })
      function scope.include(inner, inner_values)
        include(inner, inner_values, scope)
      end
      compiled[name](scope, put, escape)
    end
    include(first, nil, shared)
    return table.concat(parts)
  end
end

return template
