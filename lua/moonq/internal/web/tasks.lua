--- The pages about tasks: the list, one task, and its JSON.
local errors = require "moonq.internal.util.errors"
local kinds = require "moonq.internal.util.kinds"
local listing = require "moonq.internal.web.listing"
local records = require "moonq.internal.producer.records"
local search = require "moonq.internal.operating.search"
local store = require "moonq.internal.web.store"
local url = require "moonq.internal.web.url"
local view = require "moonq.internal.web.view"

local tasks = {}

local TASK_JSON = store.SQL.task_json:gsub("{([%l_]+)}", records.time)
local MOST = {
  attempts = 25,
  steps = 200,
  signals = 20,
  output = 200,
  output_characters = 1000,
  characters = 20000,
  step_characters = 4000,
}
local PAGING, PAGING_AND_NOTE =
  { before = true }, { before = true, did = true, n = true, name = true }

---@param text string
---@return boolean
local function looks_like_id(text)
  return search.SHORT_ID.read(text, "") ~= nil
end

--- Nil if no task has this id.
---@param request moonq.Request
---@param text string a full id or a short one
---@return string? id
local function look_up(request, text)
  local reader <close> = store.borrow(request.site.pool, store.LONG_TIMEOUT)
  local ok, result = pcall(search.resolve, reader, text)
  local problem = result --[[@as moonq.Error]]
  if not ok and problem.code ~= "not_found" then
    error(problem, 0)
  end
  return ok and reader:read("tasks", { result })[1] and result or nil
end

---@param id string
---@return any # never returns
local function no_task(id)
  return errors.raise("not_found", "there is no task %s; it may have been pruned", id)
end

--- The search box leads to the task with that id, or else to a list.
---@param request moonq.Request
---@return moonq.Answer
local function find(request)
  local text = request.query.find:match("^%s*(.*%S)") or ""
  local id = looks_like_id(text) and look_up(request, text)
  if id then
    return view.redirect(request, "/tasks/" .. id)
  end
  local reader <close> = store.borrow(request.site.pool, store.LONG_TIMEOUT)
  return view.redirect(request, "/tasks", listing.filter_for(reader, text))
end

--- The link to the previous page knows only where that ends, so it leads on to where it begins.
---@param request moonq.Request
---@return moonq.Answer
local function turn_back(request)
  local reader <close> = store.borrow(request.site.pool)
  local filter, texts = listing.filter(reader, request.query, { ending_at = true })
  local before = listing.page_ending_at(reader, filter, request.query.ending_at)
  return view.redirect(request, "/tasks", texts, { before = before })
end

---@param request moonq.Request
---@return moonq.Answer
function tasks.list(request)
  if request.query.find then
    return find(request)
  elseif request.query.ending_at then
    return turn_back(request)
  end
  local values = view.gather(request, function(reader)
    local others = request.query.did and PAGING_AND_NOTE or PAGING
    local ok, filter, texts = pcall(listing.filter, reader, request.query, others)
    if not ok then
      return { problem = listing.mistake(filter), filter = listing.texts(request.query, others) }
    end
    local has_backlog = filter.queue or filter.limit_key or filter.serial_key
    return {
      list = listing.page(reader, filter, request.query.before),
      filter = texts,
      first_page = url.build("/tasks", texts),
      reasons = has_backlog
        and reader:read("explain_backlog", filter.queue, filter.limit_key, filter.serial_key),
    }
  end)
  local answer = view.page(request, "tasks", values)
  answer.status = values.problem and 400
  return answer
end

---@param request moonq.Request
---@param text string
---@return string id
local function lengthen(request, text)
  return looks_like_id(text) and look_up(request, text) or no_task(text)
end

--- A short id takes a scan to find, so it leads to the full one, which a refresh then uses.
---@param request moonq.Request
---@param text string
---@return moonq.Answer
function tasks.page(request, text)
  local id = kinds.id.read(text, "")
  if not id then
    return view.redirect(request, "/tasks/" .. lengthen(request, text))
  end
  local later_steps = math.max(math.tointeger(request.query.later_steps) or 0, 0)
  local values = view.gather(request, function(reader)
    return {
      most = MOST,
      task = reader:read("task", id, MOST.characters)[1] or no_task(id),
      why = reader:read("explain", id)[1] or no_task(id),
      attempts = reader:read("attempts", id, MOST.attempts),
      steps = reader:read("steps", id, MOST.steps, MOST.step_characters, later_steps),
      later_steps = later_steps,
      position = reader:read("position", id, MOST.signals)[1],
      signals = reader:read("signals", id, MOST.signals, MOST.step_characters),
      output = reader:read("output", id, MOST.output, MOST.output_characters),
      children = listing.page(reader, { parent_id = id }),
    }
  end)
  table.sort(values.children.tasks, function(a, b)
    return a.id < b.id
  end)
  return view.page(request, "task", values)
end

---@param request moonq.Request
---@param text string
---@return moonq.Answer
function tasks.json(request, text)
  local id = kinds.id.read(text, "") or lengthen(request, text)
  local reader <close> = store.borrow(request.site.pool)
  local row = reader:select(TASK_JSON, id)[1] or no_task(id)
  return { type = "json", body = row.json .. "\n" }
end

return tasks
