--- The question before an action on tasks, its confirmation, and its result.
---
--- Asking stores the action, and the question's form carries its id. A confirmation works for a
--- moment, and then answers with a page of its progress, whose form sends the same id again.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local format = require "moonq.internal.web.format"
local forms = require "moonq.internal.web.forms"
local guard = require "moonq.internal.web.guard"
local kinds = require "moonq.internal.util.kinds"
local listing = require "moonq.internal.web.listing"
local operations = require "moonq.internal.operating.actions"
local options = require "moonq.internal.util.options"
local remarks = require "moonq.internal.operating.remarks"
local search = require "moonq.internal.operating.search"
local store = require "moonq.internal.web.store"
local view = require "moonq.internal.web.view"

local actions = {}

local MOMENT = 0.4

-- stylua: ignore
local NOT_FILTERS = {
  id = true, back = true, question = true, children = true, force = true,
  to_queue = true, to_priority = true, to_run_at = true,
}

--- A blank filter is refused: left out, it would widen the action to tasks that nobody meant.
---@param request moonq.Request
local function refuse_blank_filters(request)
  local form, _, blank = forms.read(request)
  for name, value in pairs(form) do
    blank[name] = not form.exact and not value:find("%S") or blank[name]
  end
  for name, is_blank in pairs(blank) do
    if is_blank and (name == "id" or name == "question" or not NOT_FILTERS[name]) then
      guard.refuse(400, ("The filter %s is blank."):format(options.show(name)))
    end
  end
end

--- The tasks that a request names: by their ids, or by a filter.
---@param request moonq.Request
---@param reader moonq.Reader
---@return moonq.Target target
---@return table<string, string|string[]> texts the same, for an address
local function read_target(request, reader)
  local form, lists = forms.read(request)
  refuse_blank_filters(request)
  local filter, texts = listing.filter(reader, form, NOT_FILTERS)
  if not lists.id then
    return next(filter) and filter or guard.refuse(400, "Select at least one task first."), texts
  elseif next(filter) then
    guard.refuse(400, "Give ids or a filter, not both.")
  end
  local ids = {}
  for i, text in ipairs(lists.id) do
    ids[i] = search.resolve(reader, text)
  end
  return { ids = ids }, { id = ids }
end

--- What the question leaves open.
---@param name string
---@param form table<string, string>
---@return table choices
local function read_choices(name, form)
  if name ~= "reschedule" then
    return { children = name == "retry" and form.children == "true" }
  end
  local function trimmed(text)
    return text and text:match("^%s*(.*%S)")
  end
  local move = operations.MOVE:check(name, {
    queue = trimmed(form.to_queue),
    priority = tonumber(form.to_priority or "") or form.to_priority,
    run_at = trimmed(form.to_run_at),
  })
  return next(move) and move or errors.raise("invalid", "give a new queue, priority or time")
end

--- Stores the action with all that it may take along, whatever is then chosen.
---@param request moonq.Request
---@param reader moonq.Reader
---@param name string
---@return table values for the page of the question
local function ask(request, reader, name)
  local form, target, texts = forms.read(request), read_target(request, reader)
  local settings = {
    children = name == "retry" or nil,
    force = name == "delete" and form.force == "true" or nil,
  }
  local question, forecast = operations.ask(reader, name, target, settings)
  return { question = question, forecast = forecast, target = texts }
end

---@param request moonq.Request
---@param page "confirm"|"progress"
---@param name string
---@param values table
---@param status? integer
---@return moonq.Answer
local function show(request, page, name, values, status)
  values.action, values.form = name, forms.read(request)
  values.back_path, values.back_query = forms.way_back(values.form.back)
  local answer = view.page(request, page, values)
  answer.status = status
  return answer
end

---@param request moonq.Request
---@param name string
---@param problem? string what was wrong with the last answer to it
---@return moonq.Answer
local function show_question(request, name, problem)
  local values = view.gather(request, function(reader)
    local asked = ask(request, reader, name)
    asked.sample = reader:read("tasks", asked.forecast.sample)
    return asked
  end, store.LONG_TIMEOUT)
  values.problem = problem
  values.remarks = remarks.on(format.count, values.forecast.follows, values.forecast.passed)
  return show(request, "confirm", name, values, problem and 400)
end

---@param reader moonq.Reader
---@param name string
---@param question string as it is in the address
---@return moonq.ActionProgress
local function find_stored(reader, name, question)
  local stored = operations.progress(reader, options.value(name, "question", kinds.id, question))
  return stored and stored.name == name and stored
    or guard.refuse(404, "This question is over a day old, and has lapsed. Please ask again.")
end

--- Says what an action would do, and asks. With a `question`, says what came of it.
---@param request moonq.Request
---@param name string
---@return moonq.Answer
function actions.confirm(request, name)
  guard.admit_writer(request.site.read_only)
  if not operations.BY_NAME[name] then
    guard.refuse(404, "There is no such action.")
  elseif not request.query.question then
    return show_question(request, name)
  end
  local values = view.gather(request, function(reader)
    return { progress = find_stored(reader, name, request.query.question) }
  end)
  -- The page of an unfinished action carries it on by itself, which no mere link may start.
  if not values.progress.is_finished then
    guard.refuse(404, "This action has not finished, so it has no result.")
  end
  values.remarks = remarks.on(format.count, values.progress.tally)
  return show(request, "progress", name, values)
end

--- If there is no more to say than a count, that is a notice on the page that the user came from.
---@param request moonq.Request
---@param question string
---@param done moonq.ActionProgress
---@return moonq.Answer
local function go_to_result(request, question, done)
  local form, name, changed = forms.read(request), done.name, done.tally.changed
  local back = form.back
  if changed > 0 and form.id and back == "/tasks/" .. form.id then
    back = name == "delete" and "/tasks" or name == "rerun" and "/tasks/" .. done.first_copy or back
  end
  local answer = forms.go_back(request, back, { did = name, n = changed })
  if changed == 0 or remarks.on(format.count, done.tally)[1] then
    answer.headers =
      view.redirect(request, "/confirm/" .. name, { question = question, back = back }).headers
  end
  return answer
end

--- A script may post without a question, and is then asked none.
---@param request moonq.Request
---@param reader moonq.Reader
---@param name string
---@return string question
local function ask_silently(request, reader, name)
  local asked = ask(request, reader, name)
  local refusal = "The text is only part of a value, such as %s. Give value in place of payload, "
    .. "or add force=true."
  return asked.question
    or guard.refuse(400, refusal:format(options.show(asked.forecast.partial_values[1])))
end

---@param request moonq.Request
---@param name string
---@return moonq.Answer
function actions.on_tasks(request, name)
  local form = forms.read(request)
  local has_choices, choices = pcall(read_choices, name, form)
  if not has_choices then
    return show_question(request, name, listing.mistake(choices))
  end
  local reader <close> = store.borrow(request.site.pool, store.LONG_TIMEOUT)
  local question = form.question or ask_silently(request, reader, name)
  local done, deadline = find_stored(reader, name, question), core.now() + MOMENT
  while not done.is_finished and core.now() < deadline do
    done = operations.advance(reader, question, request.actor, choices)
  end
  if done.is_finished then
    return go_to_result(request, question, done)
  end
  return show(request, "progress", name, { question = question, progress = done }, 202)
end

return actions
