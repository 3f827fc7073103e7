--- The files of a request: `body_file`, and `to_file`, which has no name until it is whole.
local core = require "moonq.core"

local files = {}

--- A pipe or a device has no length to announce, and opening one could block for ever.
---@param request moonq.http.Checked
---@return string? problem
local function open_input(request)
  local info, problem = core.stat(request.body_file)
  if not info or info.kind ~= "file" then
    return problem or request.body_file .. ": not a regular file"
  end
  request.input, problem = io.open(request.body_file, "rb")
  request.input_length = request.input and request.input:seek("end")
  return problem
end

--- Gives the request its `input` and `output`. Call `close` whether this succeeds or not.
---@param request moonq.http.Checked
---@return string? problem
function files.open(request)
  local problem = request.body_file and open_input(request)
  if problem then
    return "cannot read body_file: " .. problem
  elseif request.to_file then
    request.output, problem = require("moonq.internal.curl").create_unnamed(request.to_file)
    return problem and "cannot write to_file: " .. problem
  end
end

--- Makes `to_file` appear.
---@param request moonq.http.Checked
---@return string? problem
function files.publish(request)
  local _, problem = require("moonq.internal.curl").give_name(request.output, request.to_file)
  return problem and "cannot write to_file: " .. problem
end

--- An output that was not published is gone after this.
---@param request moonq.http.Checked
function files.close(request)
  if request.input then
    request.input:close()
  end
  if request.output then
    request.output:close()
  end
end

return files
