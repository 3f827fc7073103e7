--- Renders a page inside the layout.
local core = require "moonq.core"
local files = require "moonq.internal.web.files"
local format = require "moonq.internal.web.format"
local template = require "moonq.internal.web.template"
local url = require "moonq.internal.web.url"

local render = template.set(files("templates", ".html"))

--- What each button did, and what it means if it did nothing.
local NOTICES = {
  retry = { "Retried %s.", "Nothing was retried: only a failed or cancelled task can be." },
  cancel = { "Cancelled %s.", "Nothing was cancelled: a finished task can't be." },
  pause = { "Paused the queue. Its running tasks will finish.", "That queue was paused already." },
  resume = { "Resumed the queue.", "That queue was not paused." },
}

---@param query table<string, string>
---@return string?
local function notice(query)
  local texts, count = NOTICES[query.did], math.tointeger(query.n)
  return texts and count and texts[count > 0 and 1 or 2]:format(format.some(count, "task"))
end

---@param request moonq.Request
---@param page string a template
---@param values table
---@return moonq.Answer
return function(request, page, values)
  local site = request.site
  values.page, values.path, values.query = page, request.path, request.query
  values.here = url.build(request.path, request.query, { did = false, n = false })
  values.notice, values.read_only = notice(request.query), site.read_only
  values.format, values.version = format, core.version
  values.ipairs, values.math, values.table = ipairs, math, table
  function values.link(path, ...)
    return url.build(site.prefix .. path, ...)
  end
  return { type = "html", body = render("layout", values) }
end
