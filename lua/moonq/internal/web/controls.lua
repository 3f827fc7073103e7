--- The forms that steer the queue: pauses, limits, weights and signals. Each may be sent twice, and
--- then changes nothing the second time. What it does change goes into moonq.actions.
local codec = require "moonq.internal.util.codec"
local errors = require "moonq.internal.util.errors"
local forms = require "moonq.internal.web.forms"
local guard = require "moonq.internal.web.guard"
local journal = require "moonq.internal.operating.journal"
local kinds = require "moonq.internal.util.kinds"
local limits = require "moonq.internal.queue.limits"
local options = require "moonq.internal.util.options"
local store = require "moonq.internal.web.store"
local url = require "moonq.internal.web.url"
local view = require "moonq.internal.web.view"

local controls = {}

local SET_LIMIT = "select moonq.set_limit($1, $2, $3, $4, $5, $6)"
local WEIGHT_OF = "select coalesce(max(weight), 1) as weight from moonq._weights where tenant = $1"
local ANSWER = "select moonq._answer($1, $2, $3, $4) as is_sent"

local WEIGHT = options.set {
  { name = "limit_key", kind = kinds.key, required = true },
  { name = "weight", kind = limits.WEIGHT, required = true },
}

local SIGNAL = options.set {
  { name = "id", kind = kinds.id, required = true },
  { name = "name", kind = options.name, required = true },
  { name = "wait", kind = options.integer(math.mininteger, math.maxinteger) },
  { name = "value", kind = options.string },
}

local NUMBERS = { concurrency = true, weight = true, wait = true }
local BOOLEANS = { per_key = true, remove = true }

--- A form's fields as options. What was typed is trimmed; what is in the address is exact.
---@param request moonq.Request
---@return table
local function read_options(request)
  local given = url.parse(request.query_text) --[[@as table<string, any>]]
  for name, text in pairs((url.parse(request.body))) do
    given[name] = text:match("^%s*(.*%S)")
  end
  given.back, given.exact = nil, nil
  for name, text in pairs(given) do
    if NUMBERS[name] then
      given[name] = tonumber(text) or text
    elseif BOOLEANS[name] and (text == "true" or text == "false") then
      given[name] = text == "true"
    end
  end
  return given
end

---@param request moonq.Request
---@param page string
---@param form table<string, any> what its fields hold
---@param problem? string
---@return moonq.Answer
local function show_form(request, page, form, problem)
  local values = { form = form, problem = problem }
  values.back_path, values.back_query = forms.way_back(request.query.back)
  local answer = view.page(request, page, values)
  answer.status = problem and 400 or 200
  return answer
end

---@alias moonq.Change fun(reader: moonq.Reader, given: table, actor?: string): table

--- The handler of a form's POST. Bad input brings the form back as it was filled in.
---@param page string the form's template
---@param change moonq.Change returns the note of what it did
---@return fun(request: moonq.Request): moonq.Answer
local function handler(page, change)
  return function(request)
    local reader <close> = store.borrow(request.site.pool, store.LONG_TIMEOUT)
    local form = forms.read(request)
    local ok, result = pcall(change, reader, read_options(request), request.actor)
    if ok then
      return forms.go_back(request, form.back, result)
    elseif
      errors.is(result) and (result.code == "invalid" or result.sqlstate == errors.REFUSED_VALUE)
    then
      return show_form(request, page, form, (result.message:gsub("^moonq: ", "")))
    end
    error(result, 0)
  end
end

---@param request moonq.Request
---@param name "pause"|"resume"
---@return moonq.Answer
function controls.pause_or_resume(request, name)
  local form = forms.read(request)
  local queue = options.value(name, "the queue", options.name, form.queue)
  local reader <close> = store.borrow(request.site.pool, store.LONG_TIMEOUT)
  local changed = reader:select(("select moonq.%s($1) as changed"):format(name), queue)[1].changed
  if changed then
    journal.record(reader, request.actor, name, { queue = queue })
  end
  return forms.go_back(request, form.back, { did = name, n = changed and 1 or 0, name = queue })
end

--- The run-time limit that setting this one would replace.
---@param reader moonq.Reader
---@param limit moonq.Limit
---@return { concurrency?: integer, rate?: string }
local function limit_in_force(reader, limit)
  local per_key = limit.per_key or limit.limit_key ~= nil
  return reader:read("limit", limit.type, limit.queue, per_key, limit.limit_key)[1]
end

---@param request moonq.Request
---@return moonq.Answer
function controls.limit_form(request)
  guard.admit_writer(request.site.read_only)
  local reader <close> = store.borrow(request.site.pool)
  local form = limits.LIMIT:check("the limit", read_options(request))
  local in_force = limit_in_force(reader, form)
  form.concurrency, form.rate = in_force.concurrency, in_force.rate
  return show_form(request, "limit", form)
end

controls.set_limit = handler("limit", function(reader, given, actor)
  local is_removal = given.remove == true
  given.remove = nil
  if is_removal then
    given.concurrency, given.rate = nil, nil
  elseif not (given.concurrency or given.rate) then
    errors.raise("invalid", "give how many may run at once, or a rate, or both")
  end
  local l = limits.LIMIT:check("the limit", given)
  local before = limit_in_force(reader, l)
  reader:select(SET_LIMIT, l.type, l.queue, l.concurrency, l.rate, l.per_key, l.limit_key)
  local after = limit_in_force(reader, l)
  local changed = before.concurrency ~= after.concurrency or before.rate ~= after.rate
  if changed then
    l.remove = is_removal or nil
    journal.record(reader, actor, "limit", l)
  end
  local did = is_removal and "unlimit" or "limit"
  return { did = did, n = changed and 1 or 0, name = l.limit_key or l.type or l.queue }
end)

---@param request moonq.Request
---@return moonq.Answer
function controls.weight_form(request)
  guard.admit_writer(request.site.read_only)
  local reader <close> = store.borrow(request.site.pool)
  local key = request.query.limit_key
  key = key and options.value("the weight", "limit_key", kinds.key, key)
  return show_form(request, "weight", { weight = reader:select(WEIGHT_OF, key)[1].weight })
end

controls.set_weight = handler("weight", function(reader, given, actor)
  given.weight, given.remove = given.remove == true and 1 or given.weight, nil
  local new = WEIGHT:check("the weight", given)
  local changed = reader:select(WEIGHT_OF, new.limit_key)[1].weight ~= new.weight
  if changed then
    reader:select("select moonq.set_weight($1, $2)", new.limit_key, new.weight)
    journal.record(reader, actor, "weight", new)
  end
  return { did = "weight", n = changed and 1 or 0, name = new.limit_key }
end)

controls.signal = handler("signal", function(reader, given, actor)
  local signal = SIGNAL:check("the signal", given)
  if signal.value then
    codec.decode(signal.value, "the value") -- only to check it: the text keeps its numbers exact
  end
  local is_sent =
    reader:select(ANSWER, signal.id, signal.wait, signal.name, signal.value)[1].is_sent
  if is_sent then
    journal.record(reader, actor, "signal", { id = signal.id, name = signal.name }, 1)
  end
  return { did = "signal", n = is_sent and 1 or 0, name = signal.name }
end)

return controls
