--- Shows how tasks are getting on: a bar on a terminal, and elsewhere a line for each change.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local format = require "moonq.internal.cli.format"
local loop = require "moonq.internal.async.loop"
local output = require "moonq.internal.cli.output"
local records = require "moonq.internal.producer.records"
local system = require "moonq.internal.system"
local terminal = require "moonq.internal.cli.terminal"

local progress = {}

local BAR_WIDTH, LABEL_WIDTH, RECONNECT_PAUSE = 24, #"cancelled 100%", 1

---@class moonq.Meter
---@field descriptor 1|2
---@field shown? string
local Meter = {}
Meter.__index = Meter

--- Close it when done, to end the bar's line.
---@param descriptor 1|2
---@return moonq.Meter
function progress.meter(descriptor)
  return setmetatable({ descriptor = descriptor }, Meter)
end

---@param text string
function Meter:write(text)
  if self.descriptor == 1 then
    terminal.write(text)
  else
    io.stderr:write(text)
  end
end

---@param status string
---@param fraction number
---@param message? string
function Meter:show(status, fraction, message)
  local label = ("%-9s %4s"):format(status, format.percent(fraction))
  local line = label .. (message and "  " .. terminal.safe(message) or "") .. "\n"
  if format.is_screen(self.descriptor) then
    local room = (system.columns(self.descriptor) or 80) - LABEL_WIDTH - 5
    local width = math.max(math.min(BAR_WIDTH, room // 2), 0)
    local full = math.floor(fraction * width)
    local bar = format.paint(format.STATUS_STYLES[status], ("█"):rep(full), self.descriptor)
    local text = format.fit(message or "", room - width)
    line = ("\r%s%s  %s  %s\27[K"):format(bar, ("░"):rep(width - full), label, text)
  end
  if line ~= self.shown then
    self:write(line)
    self.shown = line
  end
end

--- Writes lines where the bar is. The next `show` draws that again.
---@param lines string safe already
function Meter:interrupt(lines)
  if self.shown and format.is_screen(self.descriptor) then
    lines, self.shown = "\r\27[K" .. lines, nil
  end
  self:write(lines)
end

function Meter:__close()
  if self.shown and format.is_screen(self.descriptor) then
    self:write("\n")
  end
end

--- Waits for a task to finish, through any outage of the database. Raises at the deadline.
---@param db moonq.Connection
---@param id string
---@param deadline number
---@param on_look? fun(task: moonq.Record)
---@return moonq.Record
function progress.follow(db, id, deadline, on_look)
  local warned = false
  repeat
    local ok, result = pcall(records.follow, db, id, deadline - core.now(), on_look)
    if ok and result then
      return result
    elseif not ok then
      local problem = result --[[@as moonq.Error]]
      if
        problem == terminal.CLOSED or problem.code ~= "connection" and problem.code ~= "timeout"
      then
        error(problem, 0)
      elseif not warned then
        terminal.note("%s; trying again", problem)
      end
      warned = true
      loop.sleep(RECONNECT_PAUSE)
    end
  until core.now() >= deadline
  return errors.raise("timeout", "task %s has not finished, and --timeout has passed", id)
end

--- Says why a task that has finished is not done.
---@param task moonq.Record
---@return integer code for the program's exit
function progress.verdict(task)
  if task.status == "error" then
    local reason = task.error or task.user_message
    terminal.fail(("task %s failed%s"):format(task.id, reason and ": " .. reason or ""))
  elseif task.status == "cancelled" then
    terminal.fail(("task %s was cancelled"):format(task.id))
  end
  return task.status == "done" and 0 or 1
end

--- Why a task that has to wait does so. A producer may follow a task, but may not ask that.
---@param db moonq.Connection
---@param task moonq.Record
---@return moonq.Explanation?
function progress.explain(db, task)
  local waits = task.status == "pending" or task.status == "waiting"
  local why = waits and task.type and records.explain(db, task.id) or nil
  local has_moved_on = why and (why.reason == "running" or records.FINISHED[why.reason])
  return why and why.reason ~= "due" and not has_moved_on and why or nil
end

---@param db moonq.Connection
---@param task moonq.Record
---@return string?
local function note_on(db, task)
  local why = progress.explain(db, task)
  local retries = task.status == "pending" and task.error and task.attempt > 0
  local note = retries and ("attempt %d failed: %s"):format(task.attempt, task.error)
    or task.user_message
  if not why then
    return note
  end
  local message = why.message .. (why.blocker and (" See %s."):format(why.blocker:sub(-8)) or "")
  return note and ("%s (%s)"):format(note, message) or message
end

---@param db moonq.Connection
---@param id string
---@param deadline number
---@param descriptor 1|2
---@return moonq.Record
local function follow_on_meter(db, id, deadline, descriptor)
  local meter <close> = progress.meter(descriptor)
  local attempt = 1
  local show_output = output.follower(db, deadline, function(row)
    local heading = row.attempt ~= attempt and ("attempt %d:\n"):format(row.attempt) or ""
    meter:interrupt(heading .. output.lines(row.value))
    attempt = row.attempt
  end)
  return progress.follow(db, id, deadline, function(task)
    show_output(task)
    meter:show(task.status, task.status == "done" and 1 or task.progress, note_on(db, task))
  end)
end

--- Prints the result of a task that has finished, or says why it has none.
---@param task moonq.Record
---@return integer code for the program's exit
function progress.conclude(task)
  if task.status == "done" and task.result ~= nil then
    format.say("%s", codec.compact(task.result))
  end
  return progress.verdict(task)
end

--- Shows a task's progress and output until it has finished, and then prints its result.
---@param db moonq.Connection
---@param id string
---@param deadline number
---@param descriptor 1|2 where the progress goes
---@return integer code for the program's exit
function progress.report(db, id, deadline, descriptor)
  return progress.conclude(follow_on_meter(db, id, deadline, descriptor))
end

---@param timeout? number
---@return number
function progress.deadline(timeout)
  return core.now() + (timeout or math.huge)
end

return progress
