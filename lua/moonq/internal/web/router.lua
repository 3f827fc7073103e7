--- From a request to its answer, whatever goes wrong on the way.
local actions = require "moonq.internal.web.actions"
local codec = require "moonq.internal.util.codec"
local controls = require "moonq.internal.web.controls"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local files = require "moonq.internal.web.files"
local guard = require "moonq.internal.web.guard"
local metrics = require "moonq.internal.web.metrics"
local pages = require "moonq.internal.web.pages"
local store = require "moonq.internal.web.store"
local tasks = require "moonq.internal.web.tasks"
local terminal = require "moonq.internal.cli.terminal"
local url = require "moonq.internal.web.url"
local view = require "moonq.internal.web.view"

local router = {}

---@class moonq.Request
---@field site moonq.Site
---@field method string
---@field path string below the prefix
---@field query table<string, string>
---@field query_text string
---@field headers table<string, string>
---@field body string
---@field actor? string the name that came with the token

---@class moonq.Answer
---@field status? integer 200 by default
---@field type string a key of TYPES
---@field body string
---@field headers? table<string, string>

local STATIC = files("static", "")

local TYPES = {
  css = "text/css; charset=utf-8",
  html = "text/html; charset=utf-8",
  js = "text/javascript; charset=utf-8",
  json = "application/json",
  metrics = "text/plain; version=0.0.4; charset=utf-8",
  svg = "image/svg+xml",
  text = "text/plain; charset=utf-8",
}

local POLICY = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
  .. "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

local STATUS_OF = { invalid = 400, not_found = 404, connection = 503, timeout = 503, schema = 503 }
local STATUS_OF_SQLSTATE =
  { ["22023"] = 400, ["25006"] = 503, ["42501"] = 403, ["55P03"] = 503, ["57014"] = 503 }

local NEEDED_JOBS = ". To change things, the dashboard's role needs moonq.grant(role, 'admin'). "
  .. "With --read-only, 'reader' is enough."

--- A browser asks each time whether its copy is still good, so an upgrade never mixes two versions.
---@param request moonq.Request
---@param name string
---@return moonq.Answer
local function static(request, name)
  local body = STATIC[name] or guard.refuse(404, "There is no such file.")
  local tag = ('"%x"'):format(string.unpack("j", core.hmac_sha256(name, body)))
  local status = request.headers["if-none-match"] == tag and 304 or 200
  local headers = { ["Cache-Control"] = "no-cache", ETag = tag }
  return { status = status, type = name:match("%w+$"), body = body, headers = headers }
end

--- It needs no token, so it keeps the details to itself.
---@param request moonq.Request
---@return moonq.Answer
local function health(request)
  local ok, problem = pcall(store.check, request.site.pool)
  local is_schema = errors.is(problem) and problem and problem.code == "schema"
  local reason = is_schema and "the schema does not fit" or "the database does not answer"
  return { status = ok and 200 or 503, type = "text", body = (ok and "ok" or reason) .. "\n" }
end

--- The link that the dashboard prints. It leads on at once, so the token leaves the address bar.
---@param request moonq.Request
---@return moonq.Answer
local function sign_in(request)
  local answer = view.redirect(request, "/")
  answer.headers["Set-Cookie"] = guard.sign_in(request.site, request.query, request.headers)
  return answer
end

--- Anybody may ask for those that are `public`, under any Host.
local ROUTES = {
  { "GET", "/", pages.overview },
  { "GET", "/queues", pages.queues },
  { "GET", "/types", pages.types },
  { "GET", "/tenants", pages.tenants },
  { "GET", "/tasks", tasks.list },
  { "GET", "/tasks/([^/]+)", tasks.page },
  { "GET", "/api/tasks/([^/]+)", tasks.json },
  { "GET", "/failures", pages.failures },
  { "GET", "/signals", pages.signals },
  { "GET", "/workers", pages.workers },
  { "GET", "/schedules", pages.schedules },
  { "GET", "/limits", pages.limits },
  { "GET", "/audit", pages.audit },
  { "GET", "/metrics", metrics },
  { "GET", "/sign%-in", sign_in, public = true },
  { "GET", "/healthz", health, public = true },
  { "GET", "/static/([^/]+)", static, public = true },
  { "GET", "/confirm/(%l+)", actions.confirm },
  { "POST", "/(retry)", actions.on_tasks },
  { "POST", "/(cancel)", actions.on_tasks },
  { "POST", "/(rerun)", actions.on_tasks },
  { "POST", "/(reschedule)", actions.on_tasks },
  { "POST", "/(delete)", actions.on_tasks },
  { "POST", "/(pause)", controls.pause_or_resume },
  { "POST", "/(resume)", controls.pause_or_resume },
  { "GET", "/edit/limit", controls.limit_form },
  { "POST", "/limit", controls.set_limit },
  { "GET", "/edit/weight", controls.weight_form },
  { "POST", "/weight", controls.set_weight },
  { "POST", "/signal", controls.signal },
}

---@param path string
---@return table? route
---@return string? capture
local function find_route(path)
  for _, route in ipairs(ROUTES) do
    local capture = path:match("^" .. route[2] .. "$")
    if capture then
      return route, capture
    end
  end
end

---@param request moonq.Request
---@return moonq.Answer
local function serve(request)
  local route, capture = find_route(request.path)
  local is_open = route and route.public
    or request.path == "/metrics" and guard.has_open_metrics(request.site, request.headers)
  if not is_open then
    request.actor = guard.admit(request.site, request.headers)
  end
  route = route or guard.refuse(404, "There is no page at this address.")
  if route[1] ~= (request.method == "HEAD" and "GET" or request.method) then
    guard.refuse(405, ("This address takes only %s."):format(route[1]), { Allow = route[1] })
  elseif route[1] == "POST" then
    guard.admit_change(request.site.read_only, request.headers)
  end
  return route[3](request, capture)
end

--- A failure that nobody foresaw goes to the log, and not to the client.
---@param problem any
---@return moonq.Refusal
local function as_refusal(problem)
  local status = errors.is(problem)
    and (STATUS_OF[problem.code] or STATUS_OF_SQLSTATE[problem.sqlstate])
  if status == 403 then
    return { status = status, message = problem.message:match("^[^:]*") .. NEEDED_JOBS }
  elseif status then
    return { status = status, message = problem.message }
  elseif type(problem) == "table" and problem.status then
    return problem
  end
  terminal.fail(debug.traceback(tostring(problem), 2))
  return { status = 500, message = "The dashboard failed. Its log says why." }
end

---@param request moonq.Request
---@param refusal moonq.Refusal
---@return moonq.Answer
local function explain(request, refusal)
  local message = core.clean_text(refusal.message, 2000)
  local answer = request.path:find("^/api/")
      and { type = "json", body = codec.encode { error = message } .. "\n" }
    or view.page(
      request,
      "error",
      { status = refusal.status, message = message, method = request.method }
    )
  answer.status, answer.headers = refusal.status, refusal.headers
  return answer
end

--- A proxy may pass the prefix on or strip it, and a page may have the prefix's name. Every link
--- has a slash after the prefix. So under `/queues` the overview is `/queues/`, and `/queues` alone
--- is the page of that name.
---@param path string
---@param prefix string
---@return string
local function below(path, prefix)
  local whole = path:gsub("(.)/$", "%1")
  local rest = path:sub(1, #prefix + 1) == prefix .. "/" and whole:sub(#prefix + 1)
  rest = rest == "" and "/" or rest
  if rest and (find_route(rest) or not find_route(whole)) then
    return rest
  end
  return whole == prefix and not find_route(whole) and "/" or whole
end

---@param site moonq.Site
---@param method string
---@param target string
---@param body string
---@param headers table<string, string>
---@return integer status
---@return table<string, string> headers
---@return string body
function router.respond(site, method, target, body, headers)
  local path, query = target:match("^([^?]*)%??(.*)$")
  local request = { site = site, method = method, headers = headers, body = body }
  request.path, request.query_text, request.query =
    below(path, site.prefix), query, url.parse(query)
  local ok, result = xpcall(serve, as_refusal, request)
  local answer = ok and result or explain(request, result --[[@as moonq.Refusal]])
  local sent = answer.headers or {}
  sent["Content-Type"] = TYPES[answer.type]
  sent["Cache-Control"] = sent["Cache-Control"] or "no-store"
  sent["Content-Security-Policy"] = POLICY
  sent["Referrer-Policy"] = "same-origin"
  sent["X-Content-Type-Options"] = "nosniff"
  return answer.status or 200, sent, answer.body
end

return router
