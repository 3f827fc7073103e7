--- Reads the steps of a task, and the signals that it has not taken.
local codec = require "moonq.internal.util.codec"
local records = require "moonq.internal.producer.records"

local step_records = {}

--- A row of moonq.steps. Times are ISO 8601, in UTC.
---@class moonq.StepRecord
---@field name string
---@field kind "step"|"transaction"|"sleep"|"signal"|"spawn"|"spawn_many"|"await"|"wait_any"|"patch"
---@field value? any nil too if Lua can't hold it
---@field error? string its latest failure; in a finished step, the message that it returns
---@field attempts? integer the own attempts of a step or transaction that have ended
---@field max_attempts? integer once one of them has failed
---@field signal? string the name that a `wait_signal` waits for, or that a `wait_any` took
---@field signals? string[] all that it waits for
---@field awaited? string[] the tasks that a `wait_any` waits for, and then the one that answered
---@field timed_out boolean
---@field undo? string a type
---@field undo_id? string
---@field undo_status? string
---@field created_at string
---@field wake_at? string the end of its sleep, timeout or backoff
---@field finished_at? string

local STEPS = ([[
  select name, kind, value::text, error, attempts, max_attempts, signal, undo, undo_id, undo_status,
    signals, awaited, timed_out, %s, %s, %s
  from moonq.steps s where task_id = $1 order by s.created_at]]):format(
  records.time("created_at"),
  records.time("wake_at"),
  records.time("finished_at")
)

local UNREAD_SIGNALS = ([[
  select name, value::text, %s, count(*) over () as of_all
  from moonq._signals where task_id = $1 order by seq limit $2]]):format(records.time("sent_at"))

--- A signal that its task has not taken.
---@class moonq.UnreadSignal
---@field name string
---@field value any
---@field sent_at string

---@param db moonq.Connection
---@param id string
---@param most integer
---@return moonq.UnreadSignal[] signals the oldest, with their values in JSON
---@return integer count of them all
function step_records.unread_signals(db, id, most)
  local signals = codec.array(db:select(UNREAD_SIGNALS, id, most))
  local count = signals[1] and signals[1].of_all or 0
  for _, signal in ipairs(signals) do
    signal.of_all = nil
  end
  return signals, count
end

---@param db moonq.Connection
---@param id string
---@return moonq.StepRecord[] steps oldest first, with their values in JSON
function step_records.read(db, id)
  return codec.array(db:select(STEPS, id))
end

---@generic T: table
---@param rows T[] steps or signals, as they were read
---@return T[] rows the same, with their values decoded
function step_records.decode(rows)
  for _, row in ipairs(rows) do
    row.value = row.value and records.decode(row.value)
  end
  return rows
end

return step_records
