-- Two hosts call a server that allows 10 calls a second, and says when to try again.
local core = require "moonq.core"
local drain = require "spec.bench.drain"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local scale = require "spec.bench.scale"

local SERVER = [[
  local now, window_ends, calls = require("moonq.core").now, 0, 0
  return function()
    if now() >= window_ends then
      window_ends, calls = now() + 1, 0
    end
    calls = calls + 1
    return calls > 10 and { status = 429, headers = { ["retry-after"] = 1 } } or {}
  end]]

local HANDLER = [[
  local http = require "moonq.http"
  return function(task)
    local response = assert(http.request { url = %q })
    if response.status == 429 then
      task:snooze(response.retry_after, %s)
    end
  end]]

-- `snooze_options` is Lua source.
return function(snooze_options)
  return function(db)
    db:migrate()
    local count, server = scale(200, 20), http_server.start(SERVER)
    local handlers = { plain = HANDLER:format(server.url, snooze_options) }
    local hosts = { host.start(db, handlers), host.start(db, handlers) }
    local began = core.now()
    drain.insert(db, count)
    eventually(function()
      return drain.count(db, "moonq.tasks where status = 'done'") == count
    end, 120)
    local seconds = core.now() - began
    for _, worker in ipairs(hosts) do
      drain.stop(worker)
    end
    return { refusals = #server:requests() - count, seconds = seconds }
  end
end
