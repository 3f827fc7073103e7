--- Shows a task's output as it comes.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"
local output = require "moonq.internal.producer.output"
local records = require "moonq.internal.producer.records"
local terminal = require "moonq.internal.cli.terminal"

local shown = {}

local PAGE = 200

--- A string as its text, and any other value as JSON. Each line is marked, so that no value can
--- pass for a status or a result.
---@param value any
---@return string lines that are safe for a terminal, each with its end
function shown.lines(value)
  local text = type(value) == "string" and value:gsub("\r?\n$", "") or codec.compact(value)
  return "> " .. terminal.safe_lines(text):gsub("\n", "\n> ") .. "\n"
end

--- Returns a function to call each time that the task has been read. It passes on the new rows. A
--- task that runs may emit faster than they are shown, so for that one it stops at the deadline.
---@param db moonq.Connection
---@param deadline number
---@param show fun(row: moonq.OutputRow)
---@return fun(task: moonq.Record)
function shown.follower(db, deadline, show)
  local after = 0
  return function(task)
    repeat
      local rows = output.decode(output.read(db, task.id, after, PAGE), codec)
      for _, row in ipairs(rows) do
        show(row)
        after = row.seq
      end
    until #rows < PAGE or core.now() >= deadline and not records.FINISHED[task.status]
  end
end

return shown
