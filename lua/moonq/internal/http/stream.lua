--- A response whose body is pulled piece by piece.
local errors = require "moonq.internal.util.errors"
local text = require "moonq.internal.http.text"

---@class moonq.http.Stream: moonq.http.Head
---@field package _call moonq.http.Call
---@field package _state "open"|"ended"|"failed"|"closed"
---@field package _failure? moonq.Error
---@field package _next_line? fun(): string?, boolean?
---@field package _next_event? fun(): moonq.http.Event?, boolean?
local Stream = { __name = "moonq.http.Stream" }
Stream.__index = Stream

---@param self moonq.http.Stream
---@param message string
---@param reason moonq.http.Reason
local function fail(self, message, reason)
  local _, described = self._call:fail(message, reason)
  self._state, self._failure = "failed", errors.new("http", described)
  self._failure.reason = reason
  error(self._failure)
end

--- A stream that was cut short must never look like one that has ended.
---@param self moonq.http.Stream
local function check_readable(self)
  if getmetatable(self) ~= Stream then
    errors.raise("invalid", "call a stream's methods with a colon, as in reply:lines()")
  elseif self._state == "failed" then
    error(self._failure)
  elseif self._state == "closed" then
    errors.raise("invalid", "http.stream: the stream has been closed")
  end
end

---@param self moonq.http.Stream
---@return string?
local function next_chunk(self)
  check_readable(self)
  if self._state == "ended" then
    return nil
  end
  local chunk, message, reason = self._call.source.read()
  if message then
    fail(self, message, reason or "connection")
  elseif not chunk then
    self._state = "ended"
    self._call:finish()
  end
  return chunk
end

--- The readers are kept, so that a second loop carries on where the first one stopped.
---@param self moonq.http.Stream
local function read_as_text(self)
  check_readable(self)
  if self._next_line then
    return
  end
  local longest = self._call.request.max_line
  local function too_long(what)
    fail(self, ("%s is over max_line, %d bytes"):format(what, longest), "too_large")
  end
  self._next_line = text.lines(function()
    return next_chunk(self)
  end, longest, too_long)
  self._next_event = text.events(self._next_line, longest, too_long)
end

--- The body's bytes, as they come.
---@return fun(): string?
function Stream:chunks()
  check_readable(self)
  return function()
    if self._next_line then
      errors.raise("invalid", "http.stream: chunks can't follow lines or events, which read ahead")
    end
    return next_chunk(self)
  end
end

--- The body's lines, without their endings.
---@return fun(): string?
function Stream:lines()
  read_as_text(self)
  return function()
    check_readable(self)
    return (self._next_line())
  end
end

--- The body's server-sent events.
---@return fun(): moonq.http.Event?
function Stream:events()
  read_as_text(self)
  return function()
    check_readable(self)
    local event, has_dropped_one = self._next_event()
    if has_dropped_one and self._call.source.is_unframed then
      fail(self, "the response ended early, in the middle of an event", "connection")
    end
    return event
  end
end

--- Hangs up, unless the body has ended.
function Stream:close()
  self._state = "closed"
  self._call:finish()
end

Stream.__close = Stream.close

---@param head moonq.http.Head becomes the stream
---@param call moonq.http.Call which the stream finishes
---@return moonq.http.Stream
return function(head, call)
  local self = setmetatable(head, Stream) --[[@as moonq.http.Stream]]
  self._call, self._state = call, "open"
  return self
end
