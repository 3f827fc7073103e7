--- The dashboard's server: each request is a fiber, so a slow one holds up no other.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local figures = require "moonq.internal.web.figures"
local guard = require "moonq.internal.web.guard"
local httpd = require "moonq.internal.httpd"
local journal = require "moonq.internal.operating.journal"
local loop = require "moonq.internal.async.loop"
local options = require "moonq.internal.util.options"
local pages = require "moonq.internal.web.pages"
local router = require "moonq.internal.web.router"
local store = require "moonq.internal.web.store"
local token = require "moonq.internal.web.token"
local url = require "moonq.internal.web.url"
local values = require "moonq.internal.cli.values"

local web = {}

local GRACE = 2

---@type moonq.Kind
local PREFIX = {
  expects = 'a path like "/queue", of letters, digits and -_.~',
  read = function(value)
    local path = type(value) == "string" and ("/" .. value):gsub("/+", "/"):gsub("/$", "")
    return path and not path:find("[^%w/_.~-]") and not (path .. "/"):find("/%.+/") and path or nil
  end,
}

--- A token that was read from a file often ends in a line break, which no client can send.
---@type moonq.Kind
local TOKEN = {
  expects = "one line of up to 1,024 bytes",
  read = function(value, where)
    local trimmed = options.text(1024).read(value, where) and value:match("^%s*(.-)%s*$")
    return trimmed and trimmed:match("^%C+$")
  end,
}

-- stylua: ignore
web.FLAGS = {
  { name = "listen", kind = values.address, default = "127.0.0.1:8420", placeholder = "ADDRESS",
    help = "HOST:PORT, or PORT on loopback; port 0 takes any free one" },
  { name = "token", kind = TOKEN, placeholder = "SECRET",
    help = "what clients must send (default: MOONQ_WEB_TOKEN, or else a new one)" },
  { name = "token_file", kind = values.path, placeholder = "PATH",
    help = "keep the token that it makes in this file, so that its link outlasts a restart" },
  { name = "no_token", kind = options.boolean,
    help = "let in whoever can reach the port; on loopback only" },
  { name = "read_only", kind = options.boolean, help = "refuse every change" },
  { name = "prefix", kind = PREFIX, placeholder = "PATH",
    help = "the path under which a reverse proxy serves it" },
}

web.SETTINGS = options.set { { name = "database", kind = options.string }, table.unpack(web.FLAGS) }

---@class moonq.WebSettings
---@field database string
---@field listen? string
---@field token? string
---@field token_file? string
---@field no_token? boolean
---@field read_only? boolean
---@field prefix? string

--- What all requests share.
---@class moonq.Site
---@field token? string nil with --no-token
---@field is_own_token boolean nobody gave it one, so it made one
---@field is_on_loopback boolean
---@field port string
---@field read_only? boolean
---@field prefix string
---@field pool moonq.Pool
---@field figures moonq.Figures

---@param address string HOST:PORT, :PORT for every address, or PORT for loopback
---@return any server
---@return string host as in a URL
---@return string port
local function listen(address)
  local server, bound, bound_port = httpd.listen(values.split_address(address))
  if not server then
    errors.raise("invalid", "cannot listen on %s: %s; choose another with --listen", address, bound)
  end
  return server, bound:find(":") and "[" .. bound .. "]" or bound, bound_port
end

--- The address to open. With the dashboard's own token, it signs the browser in as this user.
---@param site moonq.Site
---@param host string
---@return string
local function link(site, host)
  local home = ("http://%s:%s%s/"):format(host, site.port, site.prefix)
  local sign_in = { token = site.token, name = journal.system_user() }
  return site.is_own_token and url.build(home .. "sign-in", sign_in) or home
end

--- Serves until SIGTERM or SIGINT, and then until the requests in hand have their answers.
---@param server any
---@param site moonq.Site
---@param signals integer
local function run(server, site, signals)
  local in_hand, stop_by = 0, nil
  loop.spawn(function()
    local pump = assert(loop.fiber())
    while true do
      local descriptor, events, timeout = server:run()
      for id, method, target, body, headers in server.take, server do
        in_hand = in_hand + 1
        loop.spawn(function()
          server:answer(id, router.respond(site, method, target, body, headers))
          in_hand = in_hand - 1
          loop.wake(pump)
        end)
      end
      loop.ready(descriptor, events, timeout)
    end
  end)
  loop.spawn(function()
    loop.ready(signals, "r")
    stop_by = core.now() + GRACE
    loop.sleep(GRACE)
  end)
  repeat
    loop.pass()
  until stop_by and (in_hand == 0 or core.now() >= stop_by)
  server:run()
end

---@param settings moonq.WebSettings
---@param on_listen? fun(url: string)
function web.serve(settings, on_listen)
  local checked = web.SETTINGS:check("web", settings)
  local signals = httpd.catch_stop()
  local server <close>, host, port = listen(checked.listen)
  if checked.no_token and not guard.is_loopback(host) then
    local message = "other machines can reach %s: leave out --no-token, or listen on 127.0.0.1"
    errors.raise("usage" --[[@as any]], message, checked.listen)
  end
  local own_token = not (checked.token or checked.no_token)
    and (checked.token_file and token.kept_in(checked.token_file) or token.make())
  local site = {
    token = own_token or checked.token,
    is_own_token = own_token ~= false,
    is_on_loopback = guard.is_loopback(host),
    port = port,
    read_only = checked.read_only,
    prefix = checked.prefix or "",
    pool = store.pool(settings.database),
    figures = figures.start(store.pool(settings.database)),
  }
  pages.add_figures(site.figures)
  if on_listen then
    on_listen(link(site, host))
  end
  run(server, site, signals)
end

return web
