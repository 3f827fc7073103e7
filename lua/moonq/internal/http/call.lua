--- One call of `http.request` or `http.stream`, with its redirects. Every call begins in
--- `call.start` and ends in `Call:finish`, however it ends. It owns the request's files and a
--- stream's body.
local check = require "moonq.internal.http.check"
local files = require "moonq.internal.http.files"

local call = {}

---@class moonq.http.Call
---@field request moonq.http.Checked as it was given
---@field latest moonq.http.Checked after the redirects so far
---@field status? integer of the last response, once one has begun
---@field reason? moonq.http.Reason why it failed
---@field source? moonq.http.Source of the stream that was returned, which then finishes the call
---@field is_finished? boolean
local Call = {}
Call.__index = Call

---@param request moonq.http.Checked
---@return moonq.http.Call
function call.start(request)
  return setmetatable({ request = request, latest = request }, Call)
end

--- Only the first time counts.
function Call:finish()
  if self.is_finished then
    return
  end
  self.is_finished = true
  if self.source then
    self.source.close()
  end
  files.close(self.request)
end

--- Finishes the call, and returns what a failed one does.
---@param message string?
---@param reason moonq.http.Reason?
---@return nil
---@return string message
---@return moonq.http.Reason? reason
---@return integer? status
function Call:fail(message, reason)
  self.reason = reason
  self:finish()
  local method, origin = self.latest.method, check.origin(self.latest.url)
  return nil, ("%s %s: %s"):format(method, origin, message), reason, self.status
end

function Call:__close()
  if not self.source then
    self:finish()
  end
end

return call
