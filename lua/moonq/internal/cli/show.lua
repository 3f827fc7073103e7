--- moonq show
local codec = require "moonq.internal.util.codec"
local database = require "moonq.internal.cli.database"
local errors = require "moonq.internal.util.errors"
local format = require "moonq.internal.cli.format"
local list = require "moonq.internal.cli.list"
local records = require "moonq.internal.producer.records"
local step_records = require "moonq.internal.producer.step_records"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"
local values = require "moonq.internal.cli.values"

local MOST_CHILDREN, MOST_SIGNALS, LONGEST_INLINE = 20, 20, 80

--- JSON stays text here, so that a value that Lua can't hold is shown too.
local DETAILS = [[
  select payload::text, result::text, meta::text, _max_attempts as max_attempts,
    (select count(*) from moonq.tasks c where c.parent_id = t.id) as children,
    (select origin_id from moonq._origins where task_id = t.id and kind = 'rerun') as rerun_of
  from moonq.tasks t where id = $1]]

local FAILURES = ([[
  select attempt, kind, message, traceback, log, worker, %s from moonq.failures f
  where task_id = $1 order by f.failed_at]]):format(records.time("failed_at"))

---@param label string
---@param value any nothing is printed for nil
---@param style? string
local function field(label, value, style)
  if value then
    local text = terminal.safe_lines(tostring(value)):gsub("\n+$", "")
    text = text:gsub("\n", "\n" .. (" "):rep(14))
    terminal.print(format.paint("dim", ("%-14s"):format(label)) .. format.paint(style, text))
  end
end

---@param title string
local function heading(title)
  terminal.print("\n" .. format.paint("bold", terminal.safe(title)))
end

---@param value any
---@param text? string
---@return string?
local function json_of(value, text)
  return text and #text > LONGEST_INLINE and value ~= nil and codec.pretty(value) or text
end

---@param task moonq.Record
---@param details table
---@param why moonq.Explanation
---@param since fun(time: string?): string?
local function print_task(task, details, why, since)
  local most = task.max_attempts or details.max_attempts
  field("id", task.id)
  field("type", task.type)
  field("queue", task.queue)
  field("status", task.status, format.STATUS_STYLES[task.status])
  if why.blocker or not records.FINISHED[task.status] then
    field("why", why.message)
    field(records.FINISHED[task.status] and "because of" or "waits for", why.blocker)
  end
  field("progress", task.progress > 0 and format.percent(task.progress))
  field("attempt", task.attempt .. (most and " of " .. most or ""))
  field("priority", task.priority ~= 0 and task.priority)
  for _, name in ipairs { "serial_key", "limit_key", "parent_id" } do
    field(name:gsub("_", " "), task[name])
  end
  field("rerun of", details.rerun_of)
  for _, name in ipairs { "created_at", "run_at", "expires_at", "started_at", "finished_at" } do
    local time = task[name]
    field(name:gsub("_", " "), time and ("%s (%s)"):format(format.time(time), since(time)))
  end
  field("payload", json_of(task.payload, details.payload))
  field("meta", json_of(task.meta, details.meta))
  field("result", json_of(task.result, details.result))
  field("user message", task.user_message)
  field("error", task.error, task.status ~= "done" and "red" or nil)
end

---@param failure table
local function print_failure(failure)
  local where = failure.worker and " on " .. failure.worker or ""
  heading(
    ("Attempt %d failed at %s%s"):format(failure.attempt, format.time(failure.failed_at), where)
  )
  field(failure.kind, failure.message, "red")
  local frames = (failure.traceback or ""):gsub("^stack traceback:\n?", ""):gsub("%f[^\n%z]\t", "")
  field("traceback", frames ~= "" and frames)
  field("log", failure.log ~= "" and failure.log)
end

---@param step moonq.StepRecord
---@param since fun(time: string?): string?
---@return string
local function state_of(step, since)
  if step.timed_out then
    return "timed out " .. since(step.wake_at)
  elseif step.finished_at then
    return (step.error and "failed " or "finished ") .. since(step.finished_at)
  elseif step.wake_at then
    return (step.attempts and "tries again " or "waiting, ends ") .. since(step.wake_at)
  end
  return step.attempts and "started" or "waiting"
end

--- A `wait_any` also says what it waits for, or which of those came.
---@param step moonq.StepRecord
---@return string?
local function value_of(step)
  if step.kind ~= "wait_any" or step.timed_out or step.error then
    return step.error or step.value
  elseif step.finished_at then
    return (step.signal or step.awaited[1]) .. ": " .. (step.value or "null")
  end
  local signals, tasks = step.signals or {}, step.awaited or {}
  return table.concat(table.move(tasks, 1, #tasks, #signals + 1, signals), " or ")
end

---@param steps moonq.StepRecord[] with their values in JSON
---@param since fun(time: string?): string?
local function print_steps(steps, since)
  local rows, has_attempts, has_undos = {}, false, false
  for i, step in ipairs(steps) do
    rows[i] = {
      name = step.name,
      kind = step.kind,
      state = state_of(step, since),
      attempts = step.max_attempts and ("%d of %d"):format(step.attempts, step.max_attempts),
      undo = step.undo and ("%s: %s"):format(step.undo, step.undo_status or "not enqueued"),
      value = value_of(step),
    }
    has_attempts, has_undos =
      has_attempts or step.max_attempts ~= nil, has_undos or step.undo ~= nil
  end
  local columns = { { "name" }, { "kind" }, { "state" } }
  columns[#columns + 1] = has_attempts and { "attempts" } or nil
  columns[#columns + 1] = has_undos and { "undo" } or nil
  columns[#columns + 1] = { "value" }
  heading("Steps")
  format.table(columns, rows)
end

---@param signals moonq.UnreadSignal[] with their values in JSON
---@param count integer
---@param since fun(time: string?): string?
local function print_signals(signals, count, since)
  local rows = {}
  for i, signal in ipairs(signals) do
    rows[i] = { name = signal.name, sent = since(signal.sent_at), value = signal.value }
  end
  heading("Unread signals")
  format.table({ { "name" }, { "sent" }, { "value" } }, rows)
  if count > #signals then
    format.say("and %d more", count - #signals)
  end
end

---@param db moonq.Connection
---@param id string
---@param count integer
local function print_children(db, id, count)
  heading("Children")
  list.print_tasks(db, records.list(db, { parent_id = id, limit = MOST_CHILDREN }))
  if count > MOST_CHILDREN then
    format.say("and %d more: moonq list --parent-id %s", count - MOST_CHILDREN, id)
  end
end

---@param given table
local function show(given)
  local db, id = database.open(given), given.id
  local task, details = records.get(db, id), db:select(DETAILS, id)[1]
  local why = records.explain(db, id)
  if not task or not details or not why then
    return errors.raise("not_found", "there is no task %s", id)
  end
  local failures, steps = codec.array(db:select(FAILURES, id)), step_records.read(db, id)
  local signals, signal_count = step_records.unread_signals(db, id, MOST_SIGNALS)
  if given.json then
    local all = task --[[@as table]]
    all.failures, all.steps, all.child_count =
      failures, step_records.decode(steps), details.children
    all.children = records.list(db, { parent_id = id, limit = MOST_CHILDREN })
    all.unread_signals, all.unread_signal_count = step_records.decode(signals), signal_count
    all.explanation = why
    return format.json(all)
  end
  local since = format.clock(db)
  print_task(task, details, why, since)
  for _, failure in ipairs(failures) do
    print_failure(failure)
  end
  if #steps > 0 then
    print_steps(steps, since)
  end
  if signal_count > 0 then
    print_signals(signals, signal_count, since)
  end
  if details.children > 0 then
    print_children(db, id, details.children)
  end
end

return {
  show = {
    examples = { "moonq show " .. values.EXAMPLE_ID },
    arguments = { values.ID },
    flags = { usage.JSON },
    run = show,
  },
}
