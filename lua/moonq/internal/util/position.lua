--- Finds the place in a user's code that an error should point at.
local position = {}

--- Puts the file and line that called into moonq before `where`.
---@param where string
---@param caller? function its first line stands in if a tail call has left no frame
---@return string
function position.of_call(where, caller)
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Sl")
    if not frame then
      break
    elseif frame.currentline > 0 and not frame.source:find("moonq/internal/", 1, true) then
      return ("%s:%d: %s"):format(frame.short_src, frame.currentline, where)
    end
  end
  local defined = caller and debug.getinfo(caller, "S")
  return defined and ("%s:%d: %s"):format(defined.short_src, defined.linedefined, where) or where
end

--- The first line of Lua source that sets a field of this name. A table doesn't remember where its
--- fields were written, so this looks at the text.
---@param source string
---@param field string
---@return integer?
function position.of_field(source, field)
  local number = 0
  for line in source:gmatch("[^\n]*") do
    number = number + 1
    if line:gsub("%-%-.*", ""):find("%f[%w_]" .. field .. "%s*=%f[^=]") then
      return number
    end
  end
end

return position
