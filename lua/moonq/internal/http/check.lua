--- Checks the options of an HTTP request. No message shows a URL, a body, a header's value or a
--- credential, since they often hold secrets.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"

local check = {}

local USER_AGENT = "moonq/" .. core.version
local TOKEN = "^[%w!#$%%&'*+.^_`|~-]+$"
local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }
local MOST_IN_MEMORY, UNLIMITED = 16 << 20, 1 << 53

---@class moonq.http.Signing
---@field provider string like "aws:amz:eu-west-1:s3"
---@field key string
---@field secret string

---@class moonq.http.Options
---@field url string
---@field method? string GET, or POST if there is a body
---@field headers? table<string, string|number>
---@field body? string
---@field json? any a value to send as JSON, instead of `body`
---@field body_file? string a file to send, instead of `body`
---@field timeout? moonq.Duration 30 s in all; with a stream or a file, of silence
---@field max_body? integer|string the most bytes to accept; 16 MB for a body that is kept in memory
---@field follow_redirects? boolean
---@field public_only? boolean true allows only the public internet; false even link-local addresses
---@field ca_file? string the authorities to trust, instead of the system's
---@field aws_sigv4? moonq.http.Signing

---@class moonq.http.Request: moonq.http.Options
---@field to_file? string where the body of a 2xx response goes, once it is whole

---@class moonq.http.StreamRequest: moonq.http.Options
---@field max_line? integer|string the most bytes in a line or an event; 4 MB

---@class moonq.http.Checked: moonq.http.Request
---@field where string the function that was called
---@field method string in upper case
---@field headers table<string, string> by lower-case name
---@field timeout number
---@field measures_silence boolean `timeout` does
---@field max_body integer for a body that is kept in memory
---@field max_streamed integer for a body that goes to a stream or a file
---@field max_line integer
---@field is_stream? true
---@field keeps_coding? true the body is not to be decompressed
---@field input? file* `body_file`, once it is open
---@field input_length? integer
---@field output? file* what will become `to_file`

---@param where string
---@param format string
---@param ... any
function check.refuse(where, format, ...)
  errors.raise("invalid", where .. ": " .. format, ...)
end

local METHOD = {
  expects = 'a word like "GET" or "POST"',
  read = function(value)
    return type(value) == "string" and value:find(TOKEN) and value:upper() or nil
  end,
}

local TIMEOUT = {
  expects = "more than 0 " .. options.duration.expects,
  read = function(value, where)
    local seconds = options.duration.read(value, where)
    return seconds ~= 0 and seconds or nil
  end,
}

local PATH = {
  expects = "a file's path",
  read = function(value)
    return type(value) == "string" and value:find("^[^\0]+$") and value or nil
  end,
}

--- An option whose refusal doesn't quote the value, as that of any other does.
---@param name string
---@param expects string
---@param read fun(value: any, where: string): any
---@param required? boolean
---@return moonq.Option
local function confidential(name, expects, read, required)
  local function read_or_refuse(value, where)
    return read(value, where) or check.refuse(where, "%s must be %s", name, expects)
  end
  return { name = name, kind = { expects = expects, read = read_or_refuse }, required = required }
end

---@param pattern string
---@return fun(value: any): string?
local function matching(pattern)
  return function(value)
    return type(value) == "string" and value:match(pattern) or nil
  end
end

local WORD = "text with no space or line break"
local SIGNING = options.set {
  confidential("provider", 'like "aws:amz:eu-west-1:s3"', matching("^%w[%w:._-]*$"), true),
  confidential("key", WORD, matching("^%g+$"), true),
  confidential("secret", WORD, matching("^%g+$"), true),
}

local function read_signing(value, where)
  return type(value) == "table" and SIGNING:check(where .. ": aws_sigv4", value) or nil
end

---@param own moonq.Option
---@return moonq.OptionSet
local function options_with(own)
  return options.set {
    { name = "url", kind = options.string, required = true },
    { name = "method", kind = METHOD },
    confidential("headers", "a table", options.table.read),
    { name = "body", kind = options.string },
    { name = "json", kind = options.any },
    { name = "body_file", kind = PATH },
    { name = "timeout", kind = TIMEOUT, default = 30 },
    { name = "max_body", kind = options.size },
    { name = "follow_redirects", kind = options.boolean },
    { name = "public_only", kind = options.boolean },
    { name = "ca_file", kind = options.text(4096) },
    confidential("aws_sigv4", "a table of provider, key and secret", read_signing),
    own,
  }
end

local REQUEST = options_with { name = "to_file", kind = PATH }
local STREAM = options_with { name = "max_line", kind = options.size, default = "4MB" }

--- The scheme, host and port, without any password. Nil for a URL that can't be requested.
---@param url string
---@return string?
function check.origin(url)
  local scheme, authority = url:lower():match("^(https?://)([^/?#]+)")
  if scheme and not url:find("[\0- \127]") then
    return scheme .. authority:gsub("^.*@", "")
  end
end

--- The `timeout` for a request that carries on from this one.
---@param request moonq.http.Checked
---@param started_at number
---@return number
function check.timeout_left(request, started_at)
  local spent = request.measures_silence and 0 or core.now() - started_at
  return math.max(request.timeout - spent, 0)
end

---@param where string
---@param given table
---@return table<string, string>
local function read_headers(where, given)
  local headers = {}
  for name, value in pairs(given) do
    if type(name) ~= "string" or not name:find(TOKEN) then
      local advice = 'headers must be like { ["X-Name"] = "value" }, with no space or : in a name'
      check.refuse(where, advice)
    elseif type(value) ~= "string" and type(value) ~= "number" then
      check.refuse(where, "header %s must be a string or a number, not a %s", name, type(value))
    elseif tostring(value):find("[\0-\8\10-\31\127]") then
      check.refuse(where, "header %s has a line break or another control character", name)
    elseif headers[name:lower()] then
      check.refuse(where, "header %s is given twice; join the values with a comma", name:lower())
    end
    headers[name:lower()] = tostring(value)
  end
  headers["user-agent"] = headers["user-agent"] or USER_AGENT
  return headers
end

---@param request moonq.http.Checked
local function settle_body(request)
  local where, headers = request.where, request.headers
  if request.json ~= nil then
    if request.body then
      check.refuse(where, "give body or json, not both")
    end
    request.body = codec.encode(request.json, where .. ": json")
    headers["content-type"] = headers["content-type"] or "application/json"
  end
  if request.body and request.body_file then
    check.refuse(where, "give body_file without body or json")
  end
  local has_body = request.body or request.body_file
  request.method = request.method or has_body and "POST" or "GET"
  if request.method == "HEAD" and (has_body or request.to_file) then
    check.refuse(where, "a HEAD request can't have a body, nor fetch one")
  elseif not has_body and EXPECTS_BODY[request.method] then
    request.body = ""
  end
  local length = not request.body_file and tostring(#(request.body or ""))
  if headers["transfer-encoding"] or (headers["content-length"] or length) ~= length then
    check.refuse(where, "leave out Content-Length and Transfer-Encoding; they follow from the body")
  end
  headers["content-length"] = nil
end

--- libcurl signs the hash of a body that is in memory, but can't hash a file. S3 wants a header
--- that has the hash or says that there is none, which only newer versions of libcurl add.
---@param request moonq.http.Checked
local function settle_signing(request)
  local headers, parts = request.headers, {}
  if headers.authorization then
    check.refuse(request.where, "give aws_sigv4 or an Authorization header, not both")
  end
  for part in request.aws_sigv4.provider:lower():gmatch("[^:]+") do
    table.insert(parts, part)
  end
  local prefix, service =
    parts[2] or parts[1], parts[4] or check.origin(request.url):match("//(%w*)")
  if request.body_file or service == "s3" then
    local name = ("x-%s-content-sha256"):format(prefix)
    headers[name] = headers[name] or "UNSIGNED-PAYLOAD"
  end
  if request.body or request.body_file then
    headers["content-type"] = headers["content-type"] or "application/octet-stream"
  end
end

---@param where string
---@param known moonq.OptionSet
---@param given moonq.http.Options
---@return moonq.http.Checked
local function checked(where, known, given)
  if type(given) ~= "table" then
    check.refuse(where, "expected a table, like { url = ... }")
  end
  local request = known:check(where, given)
  if not check.origin(request.url) then
    local advice = "url must be http:// or https:// and a host, with no space or control character"
    check.refuse(where, advice)
  end
  request.where, request.headers = where, read_headers(where, request.headers or {})
  request.measures_silence = (request.to_file or request.body_file) ~= nil
  request.max_streamed = request.max_body or UNLIMITED
  request.max_body = request.max_body or MOST_IN_MEMORY
  settle_body(request)
  if request.aws_sigv4 then
    settle_signing(request)
  end
  return request
end

---@param given moonq.http.Request
---@return moonq.http.Checked
function check.request(given)
  return checked("http.request", REQUEST, given)
end

---@param given moonq.http.StreamRequest
---@return moonq.http.Checked
function check.stream(given)
  local request = checked("http.stream", STREAM, given)
  request.is_stream, request.measures_silence = true, true
  return request
end

return check
