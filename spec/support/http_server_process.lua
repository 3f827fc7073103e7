-- The process behind spec.support.http_server: http_server_process.lua SCRIPT LOG.
-- Anything on stdin releases the held replies.
local cjson = require "cjson" -- for the log, because it passes bytes that aren't UTF-8
local json = require "moonq.json"
local serve = require "spec.support.serve"
local uv = require "luv"

local answer = dofile(arg[1])
local log = assert(io.open(arg[2], "a"))
local requests, connections, held = 0, 0, {}

local function parse_head(text)
  local request = { headers = {} }
  request.method, request.path = text:match("^(%S+) (%S+)")
  for name, value in text:gmatch("\n([^:\r]+): *([^\r]*)") do
    request.headers[name:lower()] = value
  end
  return request
end

-- Returns the first whole request in `input` and what follows it, or else nil.
local function take_request(input)
  local _, head_end = input:find("\r\n\r\n", 1, true)
  local request = head_end and parse_head(input:sub(1, head_end))
  local body_end = request and head_end + tonumber(request.headers["content-length"] or 0)
  if request and #input >= body_end then
    request.body = input:sub(head_end + 1, body_end)
    return request, input:sub(body_end + 1)
  end
end

local function format_reply(request, reply)
  local body = reply.json and json.encode(reply.json) or reply.body or ""
  local lines = { ("HTTP/1.1 %d Reply"):format(reply.status or 200), "content-length: " .. #body }
  for name, value in pairs(reply.headers or {}) do
    table.insert(lines, name .. ": " .. value)
  end
  return table.concat(lines, "\r\n") .. "\r\n\r\n" .. (request.method == "HEAD" and "" or body)
end

local function after(seconds, action)
  local timer = uv.new_timer()
  timer:start(math.ceil(seconds * 1000), 0, function()
    timer:close()
    action()
  end)
end

local function respond(socket, request)
  assert(log:write(cjson.encode(request), "\n")):flush()
  local is_json, value = pcall(json.decode, request.body)
  request.json = is_json and value or nil
  local reply = answer(request) or {}
  local function send()
    if not socket:is_closing() then
      socket:write(reply.raw or format_reply(request, reply))
      if reply.raw then
        socket:shutdown()
      end
    end
  end
  if reply.hold then
    table.insert(held, send)
  elseif reply.delay then
    after(reply.delay, send)
  else
    send()
  end
end

local function accept(listener)
  connections = connections + 1
  local socket, connection, input = uv.new_tcp(), connections, ""
  listener:accept(socket)
  socket:nodelay(true)
  socket:read_start(function(_, data)
    if not data then
      socket:close()
      return print("hangup " .. connection)
    end
    input = input .. data
    local request, rest = take_request(input)
    if request then
      input, requests = rest, requests + 1
      request.number, request.connection = requests, connection
      respond(socket, request)
    end
  end)
end

serve(accept, function()
  while held[1] do
    table.remove(held, 1)()
  end
end)
