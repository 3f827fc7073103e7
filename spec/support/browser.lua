-- A headless Chromium, driven through chromedriver on loopback. Selectors are CSS, and each method
-- waits until its element is there.
--
--   local page = browser.start()
--   page:visit(url)   page:click("button")   page:type("input", "text")   page:text("h1")
--   page:shows("h1", "Tasks")   page:run("return document.title")
--   page:point_at("button")   page:press()      -- moves the mouse; clicks where it is
--   page:double_click("button")   page:double_tap("button")
--   page:click_as("button", 2)                  -- only the second half of a double click
--   page:resize(390)   page:block("*before=*")   -- such addresses fail, until page:block()
--   page:complaints()           -- script errors, and whatever failed to load or was blocked
local cleanup = require "spec.support.cleanup"
local eventually = require "spec.support.eventually"
local http = require "moonq.http"
local json = require "moonq.json"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local shell = require "moonq.internal.util.shell"
local uv = require "luv"

local browser = {}

local FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
  .. "--disable-background-networking --disable-component-update --window-size=1280,900"

local function find(program)
  local found, path = shell.run("command -v " .. program)
  return found and path:match("[^\n]+")
end

function browser.is_installed()
  return find("chromium") and find("chromedriver")
end

local Page = {}
Page.__index = Page

local function send(url, method, body)
  local response = assert(http.request { url = url, method = method, json = body, timeout = 90 })
  local value = json.decode(response.body).value
  assert(response.status == 200, type(value) == "table" and value.message)
  return value
end

function Page:post(path, body)
  return send(self.session .. path, "POST", body or {})
end

function Page:element(selector)
  local _, id = next(self:post("/element", { using = "css selector", value = selector }))
  return "/element/" .. id
end

function Page:visit(url)
  self:post("/url", { url = url })
end

function Page:click(selector)
  eventually(function()
    return self:post(self:element(selector) .. "/click")
  end)
end

function Page:type(selector, text)
  eventually(function()
    return self:post(self:element(selector) .. "/value", { text = text })
  end)
end

function Page:text(selector)
  return eventually(function()
    return send(self.session .. self:element(selector) .. "/text", "GET")
  end)
end

function Page:shows(selector, words)
  eventually(function()
    local text = self:text(selector)
    return assert(text:find(words, 1, true), ("no %q in %q"):format(words, text))
  end, 60)
end

function Page:run(script)
  return self:post("/execute/sync", { script = script, args = json.array() })
end

local function use_mouse(page, ...)
  page:post("/actions", { actions = { { type = "pointer", id = "mouse", actions = { ... } } } })
end

function Page:point_at(selector)
  local origin = self:post("/element", { using = "css selector", value = selector })
  use_mouse(self, { type = "pointerMove", origin = origin, x = 0, y = 0 })
end

function Page:press()
  use_mouse(self, { type = "pointerDown", button = 0 }, { type = "pointerUp", button = 0 })
end

function Page:command(name, parameters)
  return self:post("/goog/cdp/execute", { cmd = name, params = parameters })
end

local function centre_of(page, selector)
  local script = [[
    const element = document.querySelector(%q);
    element.scrollIntoView({ block: "nearest" });
    const { x, y, width, height } = element.getBoundingClientRect();
    return { x: x + width / 2, y: y + height / 2 };]]
  return eventually(function()
    return page:run(script:format(selector))
  end)
end

local function click_at(page, point, count)
  for _, type in ipairs { "mousePressed", "mouseReleased" } do
    local event = { type = type, x = point.x, y = point.y, button = "left", clickCount = count }
    page:command("Input.dispatchMouseEvent", event)
  end
end

function Page:click_as(selector, count)
  click_at(self, centre_of(self, selector), count)
end

function Page:double_click(selector)
  local point = centre_of(self, selector)
  click_at(self, point, 1)
  click_at(self, point, 2)
end

--- As in a browser that doesn't count taps. Both are in one script, so no stall can part them.
function Page:double_tap(selector)
  local script = [[
    const tap = { pointerType: "touch", detail: 1, bubbles: true, cancelable: true };
    const element = document.querySelector(%q);
    for (const _ of [1, 2]) element.dispatchEvent(new PointerEvent("click", tap));]]
  self:run(script:format(selector))
end

function Page:resize(width, height)
  local size = { width = width, height = height or 900, deviceScaleFactor = 1, mobile = false }
  self:command("Emulation.setDeviceMetricsOverride", size)
end

function Page:block(pattern)
  self:command("Network.enable", {})
  self:command("Network.setBlockedURLs", { urls = json.array { pattern } })
end

function Page:complaints()
  local messages = {}
  for i, entry in ipairs(self:post("/se/log", { type = "browser" })) do
    messages[i] = entry.message
  end
  return messages
end

function browser.start()
  local home = scratch()
  local arguments = { "--user-data-dir=" .. home, uv.getuid() == 0 and "--no-sandbox" or nil }
  for flag in FLAGS:gmatch("%S+") do
    table.insert(arguments, flag)
  end
  local env = { HOME = home, TMPDIR = home, LD_PRELOAD = false }
  local driver = process.spawn { "chromedriver", "--port=0", env = env }
  local url = "http://127.0.0.1:" .. driver:wait_for("successfully on port (%d+)%.") .. "/session"
  local wanted = { ["goog:chromeOptions"] = { binary = find("chromium"), args = arguments } }
  local session = url
    .. "/"
    .. send(url, "POST", { capabilities = { alwaysMatch = wanted } }).sessionId
  cleanup.defer(function()
    send(session, "DELETE")
  end)
  return setmetatable({ session = session }, Page)
end

return browser
