--- Gives a handler's HTTP requests their spans and their `traceparent` header. A span names the
--- server but not the path, as paths hold secrets too: a webhook's is often its only password.
local check = require "moonq.internal.http.check"
local processor = require "moonq.internal.handler.processor"
local spans = require "moonq.internal.tracing.spans"

local requests = {}

local PORTS = { http = 80, https = 443 }

-- OpenTelemetry's conventions call any other method "_OTHER".
local KNOWN_METHODS = " CONNECT DELETE GET HEAD OPTIONS PATCH POST PUT TRACE "

---@param attempt moonq.Attempt
---@param request moonq.http.Checked
---@return moonq.Span
local function begin(attempt, request)
  local method = request.method
  local is_known = KNOWN_METHODS:find(" " .. method .. " ", 1, true) ~= nil
  local scheme, authority = assert(check.origin(request.url)):match("^(%a+)://(.*)$")
  local host, port = authority:match("^(.*):(%d%d?%d?%d?%d?)$")
  return spans.begin(attempt, is_known and method or "HTTP", spans.CLIENT, {
    ["http.request.method"] = is_known and method or "_OTHER",
    ["http.request.method_original"] = not is_known and method or nil,
    ["url.scheme"] = scheme,
    ["server.address"] = (host or authority):gsub("^%[(.*)%]$", "%1"),
    ["server.port"] = tonumber(port or "") or PORTS[scheme],
  })
end

---@param original table
---@return table
local function copy(original)
  local duplicate = {}
  for name, value in pairs(original) do
    duplicate[name] = value
  end
  return duplicate
end

--- A `public_only` request goes to a stranger, who learns nothing of the trace.
---@param request moonq.http.Checked
---@param attempt? moonq.Attempt
---@param span? moonq.Span
---@return moonq.http.Checked
local function with_context(request, attempt, span)
  local traceparent, tracestate = spans.context(attempt, span)
  if not traceparent or request.public_only or request.headers.traceparent then
    return request
  end
  local traced = copy(request)
  traced.headers = copy(request.headers)
  traced.headers.traceparent = traceparent
  traced.headers.tracestate = traced.headers.tracestate or tracestate
  return traced
end

---@param span moonq.Span
---@param status? integer
---@param reason? string why it failed
---@param message? string
local function finish(span, status, reason, message)
  local error_type = reason or status and status >= 400 and tostring(status) or nil
  span:finish(error_type, message, { ["http.response.status_code"] = status })
end

--- A stream's span lasts until its body has ended or failed, or the handler has closed it.
---@param span moonq.Span
---@param status integer
---@param source moonq.http.Source
local function follow(span, status, source)
  local read, close = source.read, source.close
  function source.read()
    local chunk, message, reason = read()
    if message then
      finish(span, status, reason or "connection", message)
    end
    return chunk, message, reason
  end
  function source.close()
    finish(span, status)
    close()
  end
end

--- Calls `send` for one request or redirect, and returns what that does.
---@param send fun(request: moonq.http.Checked): moonq.http.Reply?, string?, any, integer?
---@param request moonq.http.Checked
---@return moonq.http.Reply? reply
---@return string? message
---@return any reason
---@return integer? status
function requests.send(send, request)
  local attempt = processor.attempt
  local span = attempt and spans.are_sampled(attempt) and begin(attempt, request) or nil
  local reply, message, reason, status = send(with_context(request, attempt, span))
  if span and reply and reply.source and reply.status < 300 then
    follow(span, reply.status, reply.source)
  elseif span then
    finish(span, reply and reply.status or status, reason, message)
  end
  return reply, message, reason, status
end

return requests
