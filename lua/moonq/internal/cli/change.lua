--- moonq retry, cancel, rerun, reschedule and delete: by id, or by filter in batches.
local actions = require "moonq.internal.operating.actions"
local core = require "moonq.core"
local database = require "moonq.internal.cli.database"
local errors = require "moonq.internal.util.errors"
local filters = require "moonq.internal.operating.filters"
local format = require "moonq.internal.cli.format"
local journal = require "moonq.internal.operating.journal"
local options = require "moonq.internal.util.options"
local progress = require "moonq.internal.cli.progress"
local remarks = require "moonq.internal.operating.remarks"
local search = require "moonq.internal.operating.search"
local shell = require "moonq.internal.util.shell"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"
local values = require "moonq.internal.cli.values"

local QUIET_SECONDS = 1
local STATUS = "select status from moonq.tasks where id = $1"

local FORCE_HINT = "Cancel first and let the undos run, or give --force."
local WHY_NOT = {
  owes_undo = "that would lose an undo that is owed. " .. FORCE_HINT,
  asleep = "it is a workflow, and a new time does not end its sleep or its wait",
}

---@param ... moonq.ActionTally
local function note_remarks(...)
  for _, remark in ipairs(remarks.on(tostring, ...)) do
    terminal.note("%s", remark.text .. (remark.name == "owes_undo" and " " .. FORCE_HINT or ""))
  end
end

---@param forecast moonq.Forecast
---@param text string
---@return string
local function partial_matches(forecast, text)
  local lines =
    { ("in %s, the text is only part of a value:"):format(format.count(forecast.partial, "task")) }
  for _, value in ipairs(forecast.partial_values or {}) do
    table.insert(lines, "  " .. terminal.safe(value))
  end
  if forecast.is_refused then
    local remedy = "To delete whole values only, use --value %s. To delete these too, give --force."
    table.insert(lines, remedy:format(shell.join { text }))
  end
  return table.concat(lines, "\n")
end

--- Progress goes to stderr, once the work has taken long enough to be worth a count.
---@param db moonq.Connection
---@param id string of a stored action
---@param on_batch fun(done: moonq.ActionProgress)
---@return moonq.ActionTally
local function carry_out(db, id, on_batch)
  local meter <close>, actor = progress.meter(2), journal.system_user()
  local show_at, is_shown = core.now() + QUIET_SECONDS, false
  while true do
    local done = actions.advance(db, id, actor)
    on_batch(done)
    local words = ("%d of %d"):format(done.reached, done.matching)
    if done.is_finished then
      if is_shown then
        meter:show("done", 1, words)
      end
      return done.tally
    elseif core.now() >= show_at then
      meter:show("running", done.reached / done.matching, words)
      show_at, is_shown = core.now() + (format.is_screen(2) and 0 or QUIET_SECONDS), true
    end
  end
end

---@param db moonq.Connection
---@param name string
---@param target { ids: string[] }
---@param settings moonq.ActionSettings
---@return moonq.ActionTally
---@return integer? code 1 if any of them was left as it is
local function change_named(db, name, target, settings)
  local action, forecast = actions.ask(db, name, target, settings)
  local is_changed, code = {}, nil
  local tally = carry_out(db, action --[[@as string]], function(done)
    for _, id in ipairs(done.changed) do
      is_changed[id] = true
    end
    for i, copy in ipairs(done.copies or {}) do
      format.say("%s is a copy of %s", copy, done.changed[i])
    end
  end)
  for _, id in ipairs(target.ids) do
    if not is_changed[id] then
      local reason, task = forecast.reasons[id], db:select(STATUS, id)[1]
      local why = WHY_NOT[reason] or task and "its status is " .. task.status
      terminal.fail(("cannot %s %s: %s"):format(name, id, why or "there is no such task"))
      code = 1
    end
  end
  for reason, count in pairs(forecast.passed) do
    tally[reason] = tally[reason] - count -- each has had a line of its own
  end
  return tally, code
end

---@param db moonq.Connection
---@param name string
---@param filter moonq.Filter
---@param settings moonq.ActionSettings
---@return moonq.ActionTally
---@return integer? code 1 if a delete has left tasks that it was meant to take
local function change_matching(db, name, filter, settings)
  local action, forecast = actions.ask(db, name, filter, settings)
  if not action then
    errors.raise("invalid", "nothing was deleted: %s", partial_matches(forecast, filter.payload))
  end
  local tally = carry_out(db, action --[[@as string]], function() end)
  return tally, (tally.owes_undo or 0) + (tally.grown or 0) > 0 and 1 or nil
end

--- Whole, and each once.
---@param db moonq.Connection
---@param words string[]
---@return string[] ids
local function resolve_all(db, words)
  local ids, seen = {}, {}
  for _, word in ipairs(words) do
    local id = search.resolve(db, word)
    ids[#ids + 1], seen[id] = not seen[id] and id or nil, true
  end
  return ids
end

---@param name string
---@param given table
---@return integer? code
local function run(name, given)
  local g, filter = given, filters.among(given)
  local settings = {
    children = g.children,
    force = g.force,
    queue = g.to_queue,
    priority = g.to_priority,
    run_at = g.to_run_at,
  }
  if g.ids and (g.all or next(filter)) then
    usage.refuse("ids go without filters and --all")
  elseif not (g.ids or g.all or next(filter)) then
    usage.refuse("say which tasks: give ids, a filter such as --type, or --all")
  elseif name == "reschedule" and not next(settings) then
    usage.refuse("say where to: give --to-queue, --to-priority or --to-run-at")
  end
  local db = database.open(given)
  local target = g.ids and { ids = resolve_all(db, g.ids) } or filters.among(given)
  if g.dry_run then
    local forecast = actions.preview(db, name, target, settings)
    format.say("Would %s %s.", name, format.count(forecast.total, "task"))
    note_remarks(forecast.follows, forecast.passed)
    return forecast.partial and terminal.note("%s", partial_matches(forecast, g.payload))
  end
  local tally, code = (g.ids and change_named or change_matching)(db, name, target, settings)
  format.say("%s %s.", actions.BY_NAME[name].past, format.count(tally.changed, "task"))
  note_remarks(tally)
  return code
end

---@param name string
---@param description string
---@param example string
---@param own_flags? moonq.Parameter[]
---@return moonq.Command
local function command(name, description, example, own_flags)
  local flags = values.with_short_ids(usage.flags(filters.SET, own_flags or {}, {
    { name = "all", kind = options.boolean, help = "go ahead without a filter" },
    {
      name = "dry_run",
      kind = options.boolean,
      help = "only say what it would do",
    },
  }))
  local status = options.one_of(table.unpack(actions.BY_NAME[name].statuses))
  flags[1] = setmetatable({ kind = status, placeholder = "STATUS" }, { __index = flags[1] })
  return {
    description = description .. " It works in batches, and is safe to interrupt and repeat.",
    examples = {
      ("moonq %s %s%s"):format(
        name,
        values.EXAMPLE_ID,
        name == "reschedule" and " --to-run-at now" or ""
      ),
      example,
    },
    arguments = {
      { name = "ids", kind = search.SHORT_ID, many = true, help = "the tasks, if not a filter" },
    },
    flags = flags,
    run = function(given)
      return run(name, given)
    end,
  }
end

local CHILDREN = {
  {
    name = "children",
    kind = options.boolean,
    help = "also their descendants that failed or were cancelled",
  },
}

local FORCE = {
  {
    name = "force",
    kind = options.boolean,
    help = "also if an undo would be lost, or --payload is only part of a value",
  },
}

local DESTINATIONS = {}
for i, option in ipairs(actions.MOVE) do
  local flag = { name = "to_" .. option.name, placeholder = option.kind == filters.TIME and "TIME" }
  DESTINATIONS[i] = setmetatable(flag, { __index = option })
end

return {
  retry = command(
    "retry",
    "They keep their stored steps. Filters match failed tasks, unless --status says cancelled.",
    "moonq retry --type send_email --error 'timed out'",
    CHILDREN
  ),
  cancel = command(
    "cancel",
    "A host stops the handler of one that is running.",
    "moonq cancel --queue imports --status pending --dry-run"
  ),
  rerun = command(
    "rerun",
    "A copy starts from nothing. Filters pass over copies, and over tasks that have one.",
    "moonq rerun --type invoice --status done --created-after 2026-03-01"
  ),
  reschedule = command(
    "reschedule",
    "It moves tasks that are pending or waiting.",
    "moonq reschedule --limit-key acme --to-queue slow --to-priority -5",
    DESTINATIONS
  ),
  delete = command(
    "delete",
    "Their keys, steps and failures go too. Nothing is undone or followed up.",
    "moonq delete --value ann@example.com --dry-run",
    FORCE
  ),
}
