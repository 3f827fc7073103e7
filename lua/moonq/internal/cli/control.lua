--- moonq signal, moonq pause, moonq resume
local database = require "moonq.internal.cli.database"
local errors = require "moonq.internal.util.errors"
local format = require "moonq.internal.cli.format"
local journal = require "moonq.internal.operating.journal"
local options = require "moonq.internal.util.options"
local queue = require "moonq.internal.queue"
local values = require "moonq.internal.cli.values"

local QUEUE = { name = "queue", kind = options.name, required = true, help = "the queue's name" }

---@param given table
local function signal(given)
  local value = values.decode("value", given.json)
  local db = database.open(given)
  if not queue.new(db):signal(given.id, given.name, value) then
    errors.raise("invalid", "task %s has finished, so it takes no signals", given.id)
  end
  journal.record(db, journal.system_user(), "signal", { id = given.id, name = given.name }, 1)
  format.say('Sent the signal "%s".', given.name)
end

--- Any name can be paused, so the count is what shows a misspelt one.
---@param db moonq.Connection
---@param sentence string
---@param name string
local function report(db, sentence, name)
  local sql = "select count(*) from moonq.tasks where status = 'pending' and queue = $1"
  local pending = format.count(db:select(sql, name)[1].count, "pending task")
  format.say(sentence .. " It has %s.", name, pending)
end

---@param given table
local function pause(given)
  local db, name = database.open(given), given.queue
  if queue.new(db):pause(name) then
    journal.record(db, journal.system_user(), "pause", { queue = name })
    report(db, 'Paused the queue "%s".', name)
  else
    report(db, 'The queue "%s" was paused already.', name)
  end
end

---@param db moonq.Connection
---@param name string
local function end_holds(db, name)
  if queue.new(db):resume { type = name } then
    journal.record(db, journal.system_user(), "resume", { type = name })
    format.say('Ended the holds on the type "%s".', name)
  else
    format.say('The type "%s" was not held.', name)
  end
end

---@param given table
local function resume(given)
  if (given.queue == nil) == (given.type == nil) then
    errors.raise("invalid", "give a queue or --type: exactly one")
  end
  local db, name = database.open(given), given.queue
  if given.type then
    return end_holds(db, given.type)
  end
  if queue.new(db):resume(name) then
    journal.record(db, journal.system_user(), "resume", { queue = name })
    report(db, 'Resumed the queue "%s".', name)
  else
    report(db, 'The queue "%s" was not paused.', name)
  end
end

return {
  signal = {
    description = "It is kept until the task takes it with task:wait_signal.",
    examples = { "moonq signal " .. values.EXAMPLE_ID .. [[ approved '{"by": "finance"}']] },
    arguments = {
      values.ID,
      { name = "name", kind = options.name, required = true, help = "the signal's name" },
      { name = "json", kind = options.string, help = "its value (default: true)" },
    },
    run = signal,
  },
  pause = {
    description = "Running tasks finish, and new ones can still be enqueued.",
    examples = { "moonq pause mail" },
    arguments = { QUEUE },
    run = pause,
  },
  resume = {
    examples = { "moonq resume mail", "moonq resume --type ask_model" },
    arguments = { { name = "queue", kind = options.name, help = QUEUE.help } },
    flags = { { name = "type", kind = options.name, help = "end the holds on this type instead" } },
    run = resume,
  },
}
