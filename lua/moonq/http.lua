--- An HTTP client that reuses connections. In a cooperative handler it yields; elsewhere it blocks.
local calls = require "moonq.internal.http.call"
local check = require "moonq.internal.http.check"
local core = require "moonq.core"
local files = require "moonq.internal.http.files"
local new_stream = require "moonq.internal.http.stream"
local retry_after = require "moonq.internal.http.retry_after"
local traced = require "moonq.internal.tracing.requests"
local transport = require "moonq.internal.http.transport"

local http = {}

local MOST_REDIRECTS = 10
local REDIRECTS = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }

-- Any other header might hold a secret that is meant for the first host alone.
local FOR_ANY_HOST = { accept = true, ["content-type"] = true, ["user-agent"] = true }

---@class moonq.http.Head
---@field status integer
---@field headers table<string, string> by lower-case name
---@field url string the one that answered, after any redirects
---@field retry_after? number the seconds that a Retry-After header asks for

---@class moonq.http.Response: moonq.http.Head
---@field body string empty if it went to `to_file`

---@alias moonq.http.Reason "connection"|"timeout"|"tls"|"private"|"too_large"|"redirect"|"file"

---@param request moonq.http.Checked
---@param reply moonq.http.Reply
---@return moonq.http.Checked
local function redirected(request, reply)
  local onward = {}
  for name, value in pairs(request) do
    onward[name] = value
  end
  onward.url, onward.headers, onward.keeps_coding = reply.location, {}, nil
  local same_origin = check.origin(onward.url) == check.origin(request.url)
  for name, value in pairs(request.headers) do
    onward.headers[name] = (same_origin or FOR_ANY_HOST[name]) and value or nil
  end
  onward.aws_sigv4 = same_origin and request.aws_sigv4 or nil
  local method, status = request.method, reply.status
  if status == 303 and method ~= "HEAD" or status < 303 and method == "POST" then
    onward.method, onward.headers["content-type"] = "GET", nil
    onward.body, onward.json, onward.body_file, onward.input = nil, nil, nil, nil
  end
  return onward
end

--- Sends the request and follows its redirects.
---@param call moonq.http.Call
---@param redirects integer how many led here
---@return moonq.http.Reply? reply
---@return string? message
---@return any reason
local function fetch(call, redirects)
  local request, started_at = call.latest, core.now()
  local reply, message, reason, status = traced.send(transport.send, request)
  if reason == "invalid" and redirects == 0 then
    check.refuse(request.where, "%s", message)
  elseif not reply then
    call.status = status
    return nil, message, reason == "invalid" and "redirect" or reason
  elseif not (request.follow_redirects and REDIRECTS[reply.status] and reply.location) then
    call.status = reply.status
    return reply
  end
  ---@cast reply -?
  if reply.source then
    reply.source.close()
  end
  if redirects == MOST_REDIRECTS then
    return nil, ("more than %d redirects"):format(redirects), "redirect"
  elseif not check.origin(reply.location) then
    return nil, "redirected to a URL that is not HTTP or HTTPS", "redirect"
  end
  call.latest = redirected(request, reply)
  call.latest.timeout = check.timeout_left(request, started_at)
  return fetch(call, redirects + 1)
end

---@param request moonq.http.Checked
---@return any response or stream
---@return string? message
---@return moonq.http.Reason? reason
---@return integer? status
local function perform(request)
  local call <close> = calls.start(request)
  local problem = files.open(request)
  if problem then
    return call:fail(problem, "file")
  end
  local reply, message, reason = fetch(call, 0)
  if not reply then
    return call:fail(message, reason)
  end
  problem = request.to_file and reply.status // 100 == 2 and files.publish(request) or nil
  if problem then
    return call:fail(problem, "file")
  end
  local response = {
    status = reply.status,
    headers = reply.headers,
    body = reply.body,
    url = call.latest.url,
    retry_after = retry_after(reply.headers),
  }
  call.source = reply.source
  return call.source and new_stream(response, call) or response
end

--- Returns the response, whatever its status; or nil, a message and a reason if none came.
--- Raises an "invalid" error for a bad option.
---@param request moonq.http.Request
---@return moonq.http.Response? response
---@return string? message
---@return moonq.http.Reason? reason
---@return integer? status of a response that failed after it had begun
function http.request(request)
  return perform(check.request(request))
end

--- The same, but returns as soon as the headers have come. The body is pulled from the stream,
--- which belongs in a `<close>` variable. A failure while reading raises an "http" error.
---@param request moonq.http.StreamRequest
---@return moonq.http.Stream? stream
---@return string? message
---@return moonq.http.Reason? reason
---@return integer? status of a response that failed before its headers had ended
function http.stream(request)
  return perform(check.stream(request))
end

return http
