-- Reads a variable of the environment that has no default. Without it the attempt fails and is
-- retried, so the task goes through once an operator has set it.
-- A name that begins with "_" is no handler, but handlers can `require` it.

---@param name string
---@return string
return function(name)
  local value = os.getenv(name) or ""
  return value ~= "" and value or error("set " .. name .. " in the worker's environment", 2)
end
