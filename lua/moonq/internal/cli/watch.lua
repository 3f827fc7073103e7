--- moonq watch
local codec = require "moonq.internal.util.codec"
local database = require "moonq.internal.cli.database"
local format = require "moonq.internal.cli.format"
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.cli.output"
local progress = require "moonq.internal.cli.progress"
local values = require "moonq.internal.cli.values"

---@param given table
---@return integer code
local function watch(given)
  local db, deadline = database.open(given), progress.deadline(given.timeout)
  if not given.json then
    return progress.report(db, given.id, deadline, 1)
  end
  local shown
  local show_output = output.follower(db, deadline, function(row)
    format.say("%s", codec.compact(row))
  end)
  return progress.verdict(progress.follow(db, given.id, deadline, function(task)
    show_output(task)
    local all = task --[[@as table]]
    all.explanation = progress.explain(db, task)
    local line = codec.compact(all)
    if line ~= shown then
      format.say("%s", line)
      shown = line
    end
  end))
end

return {
  watch = {
    description = "It shows the task's progress and output, and ends with its result. "
      .. "The exit code is 0 only if the task is done.",
    examples = { "moonq watch " .. values.EXAMPLE_ID .. " --timeout 5m" },
    arguments = { values.ID },
    flags = {
      { name = "timeout", kind = options.duration, help = "give up after this long" },
      { name = "json", kind = options.boolean, help = "print a line of JSON for each change" },
    },
    run = watch,
  },
}
