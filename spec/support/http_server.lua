-- An HTTP server on loopback that records its requests. It runs in a process of its own, so it
-- works while the spec blocks.
--
--   local server = http_server.start()   -- answers 200 to everything
--   local server = http_server.start [[
--     return function(request)           -- Lua source; its locals last between requests
--       if request.number == 1 then
--         return { status = 429, headers = { ["retry-after"] = 5 } }
--       end
--       return { json = { id = request.json.to } }
--     end
--   ]]
--   local server = http_server.replying "{ body = request.path }"
--   server.url, server.port              -- the URL has no slash at its end
--   server:requests()                    -- all so far; each is recorded before it is answered
--   server:wait_for_requests(2)          -- the same, once there are that many
--   server:release()                     -- sends the replies that are being held
--   server:wait_for_hangup(connection)
--   server:stop()
--
-- A request has `method`, `path`, `headers` (by lower-case name), `body`, `json` (if the body is
-- JSON), `length`, `number` and `connection` (both count from 1). A body over 16 MB is not kept.
-- A reply may have `status`, `headers`, `body` or `json`, `delay` (seconds), `hold` (true: until
-- release), and `raw` (bytes to send instead, before closing the connection).
--
-- A reply with `stream` sends its body piece by piece, as fast as the client takes it:
--
--   return { stream = function(send, wait)
--     send("data: one\n\n")
--     wait()                             -- until release; or wait(seconds)
--     send("data: two\n\n")
--     return "cut"                       -- hangs up, instead of ending the body
--   end }
--
-- The body is chunked, unless the reply gives its `length`, or has `unframed = true` and so ends
-- with the connection.
local cjson = require "cjson"
local eventually = require "spec.support.eventually"
local json = require "moonq.json"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local http_server = {}

local PROGRAM = assert(package.searchpath("spec.support.http_server_process", package.path))

local Server = {}
Server.__index = Server

function Server:requests()
  local requests = {}
  for line in scratch.read(self.log):gmatch("(.-)\n") do
    local request = cjson.decode(line)
    request.number = math.tointeger(request.number)
    request.length = math.tointeger(request.length)
    request.connection = math.tointeger(request.connection)
    local is_json, value = pcall(json.decode, request.body)
    request.json = is_json and value or nil
    table.insert(requests, request)
  end
  return requests
end

function Server:wait_for_requests(count, timeout)
  return eventually(
    function()
      local requests = self:requests()
      return #requests >= count and requests
    end,
    timeout,
    function()
      return ("%d requests of %d: %s"):format(#self:requests(), count, self.process)
    end
  )
end

function Server:release()
  self.process:write("\n")
end

function Server:wait_for_hangup(connection, timeout)
  self.process:wait_for(("hangup %d\n"):format(connection), timeout)
end

function Server:stop()
  self.process:destroy()
end

-- A server that gives one reply, written in Lua, to every `request`.
function http_server.replying(reply)
  return http_server.start("return function(request) return " .. reply .. " end")
end

function http_server.start(script)
  local files = scratch { ["script.lua"] = script or "return function() end", log = "" }
  local log = files .. "/log"
  local child = process.spawn { process.LUA, PROGRAM, files .. "/script.lua", log, stdin = true }
  local port = tonumber((child:wait_for("listening on (%d+)\n")))
  local url = "http://127.0.0.1:" .. port
  return setmetatable({ url = url, port = port, process = child, log = log }, Server)
end

return http_server
