--- Answers moonq.http's requests in place of the network. This returns a function that starts to.
local codec = require "moonq.internal.util.codec"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local transport = require "moonq.internal.http.transport"

local WHERE = "stub_http"
local real_send = transport.send

---@class moonq.StubRequest
---@field method string
---@field url string
---@field headers table<string, string> by lower-case name
---@field body? string also that of a `body_file`
---@field json? any the body, if that is JSON

---@class moonq.StubReply
---@field status? integer 200 by default
---@field headers? table<string, string|number>
---@field body? string
---@field json? any instead of `body`
---@field chunks? string[]|fun(): string?, string?, moonq.http.Reason? the body, in pieces

---@alias moonq.StubAnswer
---| moonq.StubReply
---| fun(request: moonq.StubRequest, number: integer): moonq.StubReply?, ...

local PIECES = options.list_of(options.string)

local CHUNKS = {
  expects = "a list of strings, or a function that returns each in turn",
  read = function(value, where)
    return type(value) == "function" and value or PIECES.read(value, where)
  end,
}

local REPLY = options.set {
  { name = "status", kind = options.integer(100, 999), default = 200 },
  { name = "headers", kind = options.table, default = {} },
  { name = "body", kind = options.string },
  { name = "json", kind = options.any },
  { name = "chunks", kind = CHUNKS },
}

---@param given? moonq.StubReply
---@return table
local function checked(given)
  local reply = REPLY:check(WHERE, given)
  if reply.chunks and (reply.body or reply.json ~= nil) then
    errors.raise("invalid", "%s: give chunks without body or json", WHERE)
  end
  return reply
end

--- Like a real body, it gives no empty piece.
---@param chunks string[]|function
---@return moonq.http.Source
local function source_of(chunks)
  local count = 0
  local next_chunk = type(chunks) == "function" and chunks
    or function()
      count = count + 1
      return chunks[count]
    end
  local function read()
    local chunk, message, reason = next_chunk()
    if chunk == "" then
      return read()
    elseif chunk then
      return options.value(WHERE, "a chunk", options.string, chunk)
    end
    return nil, message, reason or "connection"
  end
  return { read = read, close = function() end }
end

--- Reads the body to its end, into the reply or the request's file.
---@param reply moonq.http.Reply
---@param source moonq.http.Source
---@param output? file*
local function with_whole_body(reply, source, output)
  local pieces = {}
  while true do
    local chunk, message, reason = source.read()
    if message then
      return nil, message, reason, reply.status
    elseif not chunk then
      reply.body = table.concat(pieces)
      return reply
    elseif output then
      assert(output:write(chunk))
    else
      table.insert(pieces, chunk)
    end
  end
end

---@param given? moonq.StubReply
---@param sent moonq.http.Checked
local function reply_from(given, sent)
  local stubbed, headers = checked(given), {}
  if stubbed.json ~= nil then
    stubbed.body = codec.encode(stubbed.json, WHERE .. ": json")
    headers["content-type"] = "application/json"
  end
  for name, value in pairs(stubbed.headers) do
    headers[name:lower()] = tostring(value)
  end
  local root = sent.url:match("^.-//[^/?#]*"):gsub("%%", "%%%%") .. "/"
  local location = headers.location and headers.location:gsub("^/", root)
  local reply = { status = stubbed.status, headers = headers, location = location }
  local source = source_of(stubbed.chunks or { stubbed.body })
  if sent.is_stream then
    reply.source = source
    return reply
  end
  return with_whole_body(reply, source, reply.status // 100 == 2 and sent.output or nil)
end

---@param sent moonq.http.Checked
---@return moonq.StubRequest
local function request_from(sent)
  local request = { method = sent.method, url = sent.url, headers = sent.headers, body = sent.body }
  if sent.input then
    sent.input:seek("set")
    request.body = sent.input:read("a")
  end
  local is_json, value = pcall(codec.decode, request.body or "")
  if is_json then
    request.json = value
  end
  return request
end

---@class moonq.HttpStub
---@field requests moonq.StubRequest[] all so far, oldest first
---@field package _send function
local Stub = { __name = "moonq.HttpStub" }
Stub.__index = Stub

--- Lets requests reach the network again, unless a later stub has taken over.
function Stub:restore()
  if transport.send == self._send then
    transport.send = real_send
  end
end

Stub.__close = Stub.restore

---@param answer? moonq.StubAnswer
---@return moonq.HttpStub
return function(answer)
  local requests = {}
  local function send(sent)
    local request = request_from(sent)
    table.insert(requests, request)
    if type(answer) ~= "function" then
      return reply_from(answer, sent)
    end
    local reply, message, reason, status = answer(request, #requests)
    if not reply and message then
      return nil, message, reason or "connection", status
    end
    return reply_from(reply, sent)
  end
  if type(answer) ~= "function" then
    checked(answer)
  end
  transport.send = send
  return setmetatable({ requests = requests, _send = send }, Stub)
end
