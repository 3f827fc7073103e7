-- A real `moonq web` on a free loopback port, and a client for it.
--
--   local site = web.start(db, "--read-only")    -- anything with a `url`; flags as for host.start
--   site.url, site.port, site.process            -- the URL has the prefix, and no last slash
--   site:get("/tasks", headers)                  -- a moonq.http response
--   site:post("/retry", "id=" .. id, headers)
--   site:text("/queues")                         -- the words in its <main>; it must answer 200
--   site:shows("/queues", "mail paused")         -- waits until those words are there
--   site:metrics()                               -- values by series, and the whole text
local eventually = require "spec.support.eventually"
local http = require "moonq.http"
local process = require "spec.support.process"

local web = {}

local ENTITIES = { amp = "&", lt = "<", gt = ">", quot = '"', ["#39"] = "'" }

local Site = {}
Site.__index = Site

function web.unescape(html)
  return (html:gsub("&(#?%w+);", ENTITIES))
end

function web.words(html)
  return web.unescape(html:match("<main>(.*)</main>"):gsub("<[^>]*>", " "):gsub("%s+", " "))
end

function Site:get(path, headers)
  return assert(http.request { url = self.url .. path, headers = headers })
end

function Site:post(path, form, headers)
  return assert(http.request { url = self.url .. path, body = form, headers = headers })
end

function Site:body(path)
  local response = self:get(path)
  assert(response.status == 200, ("%s gave %d: %s"):format(path, response.status, self.process))
  return response.body
end

function Site:text(path)
  return web.words(self:body(path))
end

function Site:shows(path, words)
  return eventually(function()
    local text = self:text(path)
    return assert(text:find(words, 1, true), ("no %q in %q"):format(words, text)) and text
  end)
end

function Site:metrics()
  local text, values = self:body("/metrics"), {}
  for series, value in text:gmatch("\n(moonq_[^\n]*) (%S+)") do
    assert(not values[series], "a repeated series: " .. series)
    values[series] = tonumber(value)
  end
  return values, text
end

function web.start(db, ...)
  local command = { process.MOONQ, "web", "--database", db.url, "--listen", "127.0.0.1:0" }
  for _, flag in ipairs { ... } do
    if type(flag) == "table" then
      command.env = flag.env
    else
      table.insert(command, flag)
    end
  end
  local child = process.spawn(command)
  local url, port = child:wait_for("(http://127%.0%.0%.1:(%d+)%S*)/\n")
  return setmetatable({ url = url, port = tonumber(port), process = child }, Site)
end

return web
