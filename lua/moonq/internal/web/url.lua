--- Query strings and forms.
local url = {}

---@param text string
---@return string
local function decode(text)
  return (
    text:gsub("+", " "):gsub("%%(%x%x)", function(digits)
      return string.char(tonumber(digits, 16))
    end)
  )
end

---@param character string
---@return string
local function percent(character)
  return ("%%%02X"):format(character:byte())
end

--- An empty value counts as absent, which is how a form sends a field that was left blank.
---@param text string
---@return table<string, string> last the last value of each name
---@return table<string, string[]> all
function url.parse(text)
  local last, all = {}, {}
  for pair in text:gmatch("[^&]+") do
    local name, value = pair:match("^([^=]*)=(.+)$")
    if name then
      name = decode(name)
      last[name], all[name] = decode(value), all[name] or {}
      table.insert(all[name], last[name])
    end
  end
  return last, all
end

--- A later table overrides an earlier one, and `false` removes a name.
---@param path string
---@param ... table<string, any>
---@return string
function url.build(path, ...)
  local merged, parts = {}, {}
  for _, query in ipairs { ... } do
    for name, value in pairs(query) do
      merged[name] = value or nil
    end
  end
  for name, value in pairs(merged) do
    table.insert(
      parts,
      name:gsub("[^%w_.~-]", percent) .. "=" .. tostring(value):gsub("[^%w_.~-]", percent)
    )
  end
  table.sort(parts)
  return parts[1] and path .. "?" .. table.concat(parts, "&") or path
end

return url
