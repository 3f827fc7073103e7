--- Guards that the methods of a queue or a task share.
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local position = require "moonq.internal.util.position"

local methods = {}

--- Without a colon every argument is off by one, so each method says that first.
---@param class table a metatable, with a table for its `__index`
---@param functions table<string, function>
function methods.add(class, functions)
  for name, method in pairs(functions) do
    class.__index[name] = function(q, ...)
      if getmetatable(q) ~= class then
        errors.raise("invalid", "call the queue's methods with a colon, as in q:%s(...)", name)
      end
      return method(q, ...)
    end
  end
end

---@param name string
---@param most integer
---@param ... any the arguments beyond that many
local function check_surplus(name, most, ...)
  for i = 1, select("#", ...) do
    local surplus = select(i, ...)
    if surplus ~= nil then
      local problem = "%s: argument %d is one too many, and would be ignored: %s"
      errors.raise("invalid", problem, position.of_call(name), most + i, options.show(surplus))
    end
  end
end

--- Lua drops the arguments that a function has no parameter for. This makes each of these methods
--- refuse them instead, since the caller may have meant an option.
---@param functions table<string, function>
function methods.refuse_surplus(functions)
  for name, method in pairs(functions) do
    local shape = type(method) == "function" and not name:find("^_") and debug.getinfo(method, "u")
    if shape and not shape.isvararg then
      local most = shape.nparams - 1
      functions[name] = function(self, ...)
        if select("#", ...) > most then
          check_surplus(name, most, select(most + 1, ...))
        end
        return method(self, ...)
      end
    end
  end
end

return methods
