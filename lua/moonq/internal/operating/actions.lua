--- The actions on tasks that are named, and on all that match a filter. Each is first asked about,
--- which stores it, and is then carried out in batches: see sql/functions/operating/actions.sql.
local codec = require "moonq.internal.util.codec"
local filters = require "moonq.internal.operating.filters"
local options = require "moonq.internal.util.options"

local actions = { BATCH = 500 }

local PREVIEW = "select moonq._preview($1, $2, $3) as forecast"
local ASK = "select * from moonq._ask($1, $2, $3, $4, $5)"
local ADVANCE = "select * from moonq._advance($1, $2, $3)"
local PROGRESS = [[
  select name, matching, reached, tally, is_finished, first_copy from moonq._actions where id = $1]]
local IDS_IN_JOURNAL = 10

local FINISHED, UNSTARTED = { "done", "error", "cancelled" }, { "pending", "waiting" }
local UNFINISHED = { "pending", "waiting", "running" }
local ANY = { "pending", "waiting", "running", "done", "error", "cancelled" }

---@class moonq.Action
---@field past string
---@field statuses string[] those that it applies to
---@field default string[] those that a filter without a status means

---@type table<string, moonq.Action>
actions.BY_NAME = {
  retry = { past = "Retried", statuses = { "error", "cancelled" }, default = { "error" } },
  cancel = { past = "Cancelled", statuses = UNFINISHED, default = UNFINISHED },
  rerun = { past = "Reran", statuses = FINISHED, default = FINISHED },
  reschedule = { past = "Rescheduled", statuses = UNSTARTED, default = UNSTARTED },
  delete = { past = "Deleted", statuses = ANY, default = ANY },
}

---@class moonq.Move
---@field queue? string
---@field priority? integer
---@field run_at? string|number

actions.MOVE = options.set {
  { name = "queue", kind = options.name, help = "move them to this queue" },
  { name = "priority", kind = options.integer(-0x80000000), help = "give them this priority" },
  { name = "run_at", kind = filters.TIME, help = 'make them due at this time, or "now"' },
}

---@alias moonq.ActionSettings moonq.Move|{ children?: boolean, force?: boolean }
---@alias moonq.Target moonq.Filter|{ ids: string[] }

--- Counts by name. `changed` is of the tasks that it changed, and remarks.lua explains the others.
---@alias moonq.ActionTally table<string, integer>

--- See `_survey` in sql/functions/operating/forecasts.sql.
---@class moonq.Forecast
---@field matching integer
---@field total integer with the descendants and follow-ups that go along
---@field sample string[]
---@field passed moonq.ActionTally
---@field reasons table<string, string>
---@field follows moonq.ActionTally
---@field asleep? integer
---@field partial? integer
---@field partial_values? string[]
---@field is_refused? boolean

--- Narrows a filter, or a list of ids, to what the action applies to.
---@param name string
---@param target moonq.Target
---@return string json
local function scope(name, target)
  local action, filter = actions.BY_NAME[name], filters.among(target)
  if target.ids then
    return filters.encode { id = codec.array(target.ids), status = action.statuses }
  elseif filter.status then
    options.value(name, "status", options.one_of(table.unpack(action.statuses)), filter.status)
  end
  filter.status, filter.never_rerun = filter.status or action.default, name == "rerun"
  return filters.encode(filter)
end

--- The target as the journal shows it.
---@param target moonq.Target
---@return string json
local function subject(target)
  if not target.ids then
    return codec.encode(filters.among(target))
  end
  local named = table.concat(target.ids, ",", 1, math.min(#target.ids, IDS_IN_JOURNAL))
  return codec.encode { id = named .. (#target.ids > IDS_IN_JOURNAL and ",..." or "") }
end

--- Stores nothing, so a reader may call it.
---@param db moonq.Selector
---@param name string
---@param target moonq.Target checked
---@param settings? moonq.ActionSettings
---@return moonq.Forecast
function actions.preview(db, name, target, settings)
  return db:select(PREVIEW, name, scope(name, target), codec.encode(settings or {}))[1].forecast
end

--- Stores the action with the tasks that it would take now, and changes none of them.
---@param db moonq.Selector
---@param name string
---@param target moonq.Target checked
---@param settings? moonq.ActionSettings
---@return string? id nil if the forecast `is_refused`
---@return moonq.Forecast
function actions.ask(db, name, target, settings)
  local json = codec.encode(settings or {})
  local asked = db:select(ASK, name, scope(name, target), json, subject(target), actions.BATCH)[1]
  return asked.id, asked.forecast
end

---@class moonq.ActionProgress
---@field name string
---@field matching integer
---@field reached integer how many of those it has dealt with
---@field tally moonq.ActionTally
---@field is_finished boolean
---@field first_copy? string of a rerun
---@field changed string[] by this batch
---@field copies? string[] of those, if it is a rerun

--- Does the next batch of a stored action, which commits by itself. It is safe to call again after
--- an error, after the end, and from several processes at once.
---@param db moonq.Selector
---@param id string
---@param actor? string for the journal
---@param choices? moonq.Move|{ children: boolean } only those of the first call count
---@return moonq.ActionProgress
function actions.advance(db, id, actor, choices)
  return db:select(ADVANCE, id, actor, codec.encode(choices or {}))[1]
end

--- Changes nothing. Nil once the action has lapsed.
---@param db moonq.Selector
---@param id string
---@return moonq.ActionProgress? progress without a batch's `changed` and `copies`
function actions.progress(db, id)
  return db:select(PROGRESS, id)[1]
end

return actions
