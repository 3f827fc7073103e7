--- What each page reads, other than those about tasks. The templates of the same names show it.
local alerts = require "moonq.internal.web.alerts"
local census = require "moonq.internal.web.census"
local charts = require "moonq.internal.web.charts"
local kinds = require "moonq.internal.util.kinds"
local limits = require "moonq.internal.web.limits"
local options = require "moonq.internal.util.options"
local problems = require "moonq.internal.operating.problems"
local tally = require "moonq.internal.web.tally"
local types = require "moonq.internal.web.types"
local url = require "moonq.internal.web.url"
local view = require "moonq.internal.web.view"

local pages = {}

local MOST = {
  rows = 500,
  failures = 10000,
  on_overview = 12,
  queues = 100,
  types = 50,
  timed = 100,
  tenants = 50,
  entries = 100,
}

--- Names the figures that the pages and the metrics take from `figures`.
---@param figures moonq.Figures
function pages.add_figures(figures)
  local function add_query(name, file, ...)
    local arguments = { ... }
    figures:add(name, function(reader)
      reader.may_scan = name == "done"
      return reader:read(file, table.unpack(arguments))
    end)
  end
  for _, status in ipairs(census.STATUSES) do
    add_query(status, "census", status)
  end
  for name, range in pairs(charts.RANGES) do
    add_query(name, "history", range.span, range.bar)
  end
  for name, span in pairs(types.SPANS) do
    add_query("types by " .. name, "types", span.seconds)
  end
  add_query("awaited", "awaited", MOST.rows)
  add_query("causes", "causes", MOST.failures)
  add_query("limits", "limits", MOST.rows)
  figures:add("problems", function(reader)
    return problems.list(reader)
  end)
  figures:add("counters", tally.update, true)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.overview(request)
  local values = view.gather(request, function(reader)
    return { failures = reader:read("recent_failures") }
  end)
  local name = charts.RANGES[request.query.range] and request.query.range or "hour"
  local got = request.site.figures:get("problems", name, table.unpack(census.STATUSES))
  values.census = census.take(got, values.state.paused)
  values.queues = census.largest(values.census.queues, MOST.on_overview)
  values.problems, values.alerts = got.problems, alerts(got.problems.value or {})
  values.range_name, values.range, values.history = name, charts.RANGES[name], got[name]
  values.charts = charts.draw(got[name].value or {})
  return view.page(request, "overview", values)
end

--- The part of a name that a page's search box holds, in lower case.
---@param request moonq.Request
---@return string
local function sought(request)
  return (request.query.like or ""):lower():match("^%s*(.*%S)") or ""
end

---@param request moonq.Request
---@return moonq.Answer
function pages.queues(request)
  local values, found = view.gather(request), {}
  local got = request.site.figures:get(table.unpack(census.STATUSES))
  local part = sought(request)
  values.census, values.most = census.take(got, values.state.paused), MOST
  for _, queue in ipairs(values.census.queues) do
    found[#found + 1] = queue.name:lower():find(part, 1, true) and queue or nil
  end
  values.queues = census.largest(found, MOST.queues)
  function values.groups_of(queue)
    return census.largest(queue.groups, MOST.types)
  end
  return view.page(request, "queues", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.types(request)
  local values = view.gather(request)
  local name = types.SPANS[request.query.span] and request.query.span or "quarter"
  local got = request.site.figures:get("types by " .. name, "pending")
  values.span_name, values.span, values.most = name, types.SPANS[name], MOST
  values.timings = got["types by " .. name]
  values.types, values.total =
    types.compare(values.timings.value or {}, got.pending.value or {}, sought(request), MOST.timed)
  return view.page(request, "types", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.tenants(request)
  local values, subject = view.gather(request), {}
  for _, name in ipairs { "type", "queue" } do
    local text = request.query[name]
    text = text and (request.query.exact and text or text:match("^%s*(.*%S)"))
    subject[name] = text and options.value("the tenants", name, options.name, text)
  end
  values.subject = subject
  values.tenants = request.site.figures:get_passing(url.build("tenants", subject), function(reader)
    return reader:read("tenants", subject.type, subject.queue, MOST.tenants)
  end)
  return view.page(request, "tenants", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.failures(request)
  local values = view.gather(request)
  values.causes, values.most = request.site.figures:get("causes").causes, MOST
  return view.page(request, "failures", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.signals(request)
  local values = view.gather(request)
  values.awaited = request.site.figures:get("awaited").awaited
  return view.page(request, "awaited", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.limits(request)
  local values = view.gather(request, function(reader)
    return {
      set = reader:read("limits_set", MOST.rows),
      weights = reader:read("weights", MOST.rows),
    }
  end)
  values.usage = request.site.figures:get("limits").limits
  values.tenants, values.left_out = limits.join(values.set, values.usage.value or {})
  return view.page(request, "limits", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.workers(request)
  local values = view.gather(request, function(reader)
    return {
      rows = reader:read("workers", MOST.rows),
      dead = reader:read("dead_workers", MOST.entries),
    }
  end)
  values.most = MOST
  return view.page(request, "workers", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.schedules(request)
  local values = view.gather(request, function(reader)
    return { rows = reader:read("schedules", MOST.rows), most = MOST }
  end)
  return view.page(request, "schedules", values)
end

---@param request moonq.Request
---@return moonq.Answer
function pages.audit(request)
  local before = request.query.before
  before = before and options.value("the page", "before", kinds.time, before)
  local values = view.gather(request, function(reader)
    return { rows = reader:read("audit", MOST.entries, before), most = MOST }
  end)
  return view.page(request, "audit", values)
end

return pages
