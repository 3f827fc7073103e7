-- The process behind spec.support.http_server: http_server_process.lua SCRIPT LOG.
-- Anything on stdin releases the held replies.
local cjson = require "cjson" -- for the log, because it passes bytes that aren't UTF-8
local json = require "moonq.json"
local serve = require "spec.support.serve"
local uv = require "luv"

local answer = dofile(arg[1])
local log = assert(io.open(arg[2], "a"))
local LONGEST_KEPT = 16 << 20
local requests, connections, held = 0, 0, {}

local function parse_head(text)
  local request = { headers = {} }
  request.method, request.path = text:match("^(%S+) (%S+)")
  for name, value in text:gmatch("\n([^:\r]+): *([^\r]*)") do
    request.headers[name:lower()] = value
  end
  return request
end

-- Returns a function that takes a connection's bytes, and returns each request as it becomes whole.
local function request_reader(socket)
  local head, request, pieces, missing = "", nil, nil, nil
  return function(data)
    if not request then
      head = head .. data
      local _, head_end = head:find("\r\n\r\n", 1, true)
      if not head_end then
        return nil
      end
      request, data, pieces = parse_head(head:sub(1, head_end)), head:sub(head_end + 1), {}
      request.length = tonumber(request.headers["content-length"] or 0)
      missing = request.length
      if request.headers.expect == "100-continue" then
        socket:write("HTTP/1.1 100 Continue\r\n\r\n")
      end
    end
    pieces[#pieces + 1] = request.length <= LONGEST_KEPT and data:sub(1, missing) or nil
    if #data < missing then
      missing = missing - #data
      return nil
    end
    local whole = request
    whole.body, head, request = table.concat(pieces), data:sub(missing + 1), nil
    return whole
  end
end

local function format_head(reply, framing)
  local lines = { ("HTTP/1.1 %d Reply"):format(reply.status or 200), framing }
  for name, value in pairs(reply.headers or {}) do
    table.insert(lines, name .. ": " .. value)
  end
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

local function format_reply(request, reply)
  local body = reply.json and json.encode(reply.json) or reply.body or ""
  return format_head(reply, "content-length: " .. #body)
    .. (request.method == "HEAD" and "" or body)
end

local function after(seconds, action)
  local timer = uv.new_timer()
  timer:start(math.ceil(seconds * 1000), 0, function()
    timer:close()
    action()
  end)
end

-- Runs in a coroutine, which is never resumed once the client has gone.
local function send_stream(socket, reply)
  local thread, is_chunked = coroutine.running(), not (reply.length or reply.unframed)
  local function resume(problem)
    if not problem and not socket:is_closing() then
      assert(coroutine.resume(thread))
    end
  end
  local function write(bytes)
    socket:write(bytes, resume)
    coroutine.yield()
  end
  local function send(bytes)
    if bytes ~= "" then
      write(is_chunked and { ("%x\r\n"):format(#bytes), bytes, "\r\n" } or bytes)
    end
  end
  local function wait(seconds)
    if seconds then
      after(seconds, resume)
    else
      table.insert(held, resume)
    end
    coroutine.yield()
  end
  local framing = is_chunked and "transfer-encoding: chunked"
    or reply.length and "content-length: " .. reply.length
    or "connection: close"
  write(format_head(reply, framing))
  if reply.stream(send, wait) == "cut" or reply.unframed then
    socket:shutdown()
  elseif is_chunked then
    write("0\r\n\r\n")
  end
end

local function respond(socket, request)
  assert(log:write(cjson.encode(request), "\n")):flush()
  local is_json, value = pcall(json.decode, request.body)
  request.json = is_json and value or nil
  local reply = answer(request) or {}
  local function send()
    if socket:is_closing() then
      return
    elseif reply.stream then
      return coroutine.wrap(send_stream)(socket, reply)
    end
    socket:write(reply.raw or format_reply(request, reply))
    if reply.raw then
      socket:shutdown()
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
  local socket, connection = uv.new_tcp(), connections
  local read = request_reader(socket)
  listener:accept(socket)
  socket:nodelay(true)
  socket:read_start(function(_, data)
    if not data then
      socket:close()
      return print("hangup " .. connection)
    end
    local request = read(data)
    if request then
      requests = requests + 1
      request.number, request.connection = requests, connection
      respond(socket, request)
    end
  end)
end

serve(accept, function()
  local released = held
  held = {}
  for _, send in ipairs(released) do
    send()
  end
end)
