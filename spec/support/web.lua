-- A real `moonq web` on a free loopback port, and a client for it.
--
--   local site = web.start(db, "--read-only")    -- anything with a `url`; flags as for host.start
--   web.start(db, { with_defaults = true })      -- otherwise, given no token, it gets --no-token
--   site.printed                                 -- the link that it printed
--   site.url, site.port, site.process            -- the URL has the prefix, and no last slash
--   site:get("/tasks", headers)                  -- a moonq.http response
--   site:post("/retry", "id=" .. id, headers)
--   site:text("/queues")                         -- the words in its <main>; it must answer 200
--   site:shows("/queues", "mail paused", status) -- waits until those words are there
--   site:link("/failures", "/confirm/")          -- its first address that begins with this pattern
--   site:ids("/tasks?type=feed")                 -- the tasks on all pages of a list
--   site:submit("/confirm/retry?type=feed", form)   -- confirms, and continues to the end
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

function Site:body(path, status)
  local response = self:get(path)
  if response.status ~= (status or 200) then
    local words = response.body:find("<main>") and web.words(response.body)
    error(("%s gave %d: %s\n%s"):format(path, response.status, words, self.process), 2)
  end
  return response.body
end

function Site:text(path, status)
  return web.words(self:body(path, status))
end

function Site:link(path, pattern)
  return eventually(function()
    return web.unescape(assert(self:body(path):match('="(' .. pattern .. '[^"]*)"'), pattern))
  end)
end

function Site:ids(path)
  local ids = {}
  while path do
    local body = self:body(path)
    for id in body:gmatch('<tr data%-key="([%x-]+)"') do
      table.insert(ids, id)
    end
    path = body:match('rel="next" href="([^"]*)"')
    path = path and web.unescape(path)
  end
  return ids
end

function Site:submit(path, form)
  local response = { body = self:body(path) }
  repeat
    local address = web.unescape(response.body:match('method="post" action="([^"]*)"'))
    response, form = self:post(address, form or ""), nil
  until response.status ~= 202
  return response
end

function Site:shows(path, words, status)
  return eventually(function()
    local text = self:text(path, status)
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
  local has_token = false
  for _, flag in ipairs { ... } do
    if type(flag) == "table" then
      command.env = flag.env
      has_token = has_token or flag.with_defaults or flag.env and flag.env.MOONQ_WEB_TOKEN
    else
      table.insert(command, flag)
      has_token = has_token or flag == "--token" or flag == "--token-file"
    end
  end
  command[#command + 1] = not has_token and "--no-token" or nil
  local child = process.spawn(command)
  local printed, url, port = child:wait_for("((http://127%.0%.0%.1:(%d+)%S*)/%S*)\n")
  local site = { printed = printed, url = url, port = tonumber(port), process = child }
  return setmetatable(site, Site)
end

return web
