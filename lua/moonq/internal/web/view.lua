--- Renders a page inside the layout.
local actions = require "moonq.internal.operating.actions"
local core = require "moonq.core"
local files = require "moonq.internal.web.files"
local format = require "moonq.internal.web.format"
local store = require "moonq.internal.web.store"
local template = require "moonq.internal.web.template"
local url = require "moonq.internal.web.url"

local view = {}

local render = template.set(files("templates", ".html"))

--- What each button did, and what it means if it did nothing. An action on tasks that did
--- nothing has a page of its own.
local NOTICES = {
  retry = { "Retried %s." },
  cancel = { "Cancelled %s." },
  rerun = { "Enqueued a copy of %s." },
  reschedule = { "Rescheduled %s." },
  delete = { "Deleted %s." },
  pause = { "Paused the queue %s. Its running tasks will finish.", "%s was paused already." },
  resume = { "Resumed the queue %s.", "%s was not paused." },
  limit = { "Set the limit on %s.", "%s had that limit already." },
  unlimit = { "Removed the limit on %s.", "%s had no such limit to remove." },
  weight = { "Set the weight of %s.", "%s had that weight already." },
  signal = { "Sent the signal %s.", "%s was not sent: that wait has its answer, or is over." },
}

---@param query table<string, string>
---@return string?
local function notice(query)
  local texts, count = NOTICES[query.did], math.tointeger(query.n)
  local text = texts and count and texts[count > 0 and 1 or 2]
  if text and count then
    local subject = query.name and "“" .. core.clean_text(query.name, 255) .. "”"
    return text:format(subject or format.some(count, "task"))
  end
end

--- Reads what `read` asks for and the state that every page shows, then lets the connection go.
---@param request moonq.Request
---@param read? fun(reader: moonq.Reader): table
---@param timeout? number
---@return table values
function view.gather(request, read, timeout)
  local reader <close> = store.borrow(request.site.pool, timeout)
  local values = read and read(reader) or {}
  values.state = reader:read("state")[1]
  return values
end

---@param request moonq.Request
---@param page string a template
---@param values table
---@return moonq.Answer
function view.page(request, page, values)
  local site = request.site
  values.page, values.path, values.query = page, request.path, request.query
  values.here = url.build(request.path, request.query, { did = false, n = false, name = false })
  values.notice, values.read_only = notice(request.query), site.read_only
  values.format, values.version, values.actions = format, core.version, actions.BY_NAME
  values.ipairs, values.next, values.math, values.table = ipairs, next, math, table
  function values.link(path, ...)
    return url.build(site.prefix .. path, ...)
  end
  return { type = "html", body = render("layout", values) }
end

---@param request moonq.Request
---@param path string
---@param ... table<string, any>
---@return moonq.Answer
function view.redirect(request, path, ...)
  local headers = { Location = url.build(request.site.prefix .. path, ...) }
  return { status = 303, type = "text", body = "", headers = headers }
end

return view
