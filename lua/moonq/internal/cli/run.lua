--- moonq run
local batches = require "moonq.internal.worker.batches"
local bundle = require "moonq.internal.handler.bundle"
local codec = require "moonq.internal.util.codec"
local connection = require "moonq.internal.db.connection"
local database = require "moonq.internal.cli.database"
local enqueue = require "moonq.internal.producer.enqueue"
local format = require "moonq.internal.cli.format"
local locate = require "moonq.internal.db.locate"
local new_driver = require("moonq.internal.worker.driver").new
local options = require "moonq.internal.util.options"
local output = require "moonq.internal.cli.output"
local progress = require "moonq.internal.cli.progress"
local queue = require "moonq.internal.queue"
local records = require "moonq.internal.producer.records"
local system = require "moonq.internal.system"
local terminal = require "moonq.internal.cli.terminal"
local transaction = require "moonq.internal.db.transaction"
local usage = require "moonq.internal.cli.usage"
local values = require "moonq.internal.cli.values"
local work = require "moonq.internal.worker.work"

-- After these verdicts the task would run again, and then any host could take it.
local WAITS = { snooze = "to run again later", await = "to await tasks", signal = "for a signal" }

---@param directory string
---@param name string
---@return moonq.CheckedHandler
local function find_handler(directory, name)
  local files, types = bundle.read(directory), {}
  for _, other in ipairs(files:names()) do
    types[#types + 1] = not ("." .. other):find("%._") and other or nil
    if types[#types] == name then
      return files:handler(name)
    end
  end
  local hint = types[1] and options.suggest(name, types) or "it has none; try `moonq init`"
  return usage.refuse('%s has no handler "%s" (%s)', directory, name, hint)
end

--- The database of the other commands, or a temporary one where they would find none.
---@param given { database?: string }
---@return moonq.Connection
local function open_database(given)
  local conninfo, source = locate(given.database)
  local temporary
  if source == "default" or source == "private" then
    local db = connection.new(conninfo)
    if source == "default" or not pcall(db.connect, db) then
      terminal.note("no database is named or running, so this uses a temporary one")
      temporary = require("moonq.internal.testing.server").new_database()
    end
    db:close()
  end
  local db = database.open(temporary and { database = temporary } or given)
  system.setenv("DATABASE_URL", db.conninfo) -- for handlers that connect
  return db
end

---@param text string
local function show(text)
  io.stderr:write(terminal.safe_lines(text), "\n")
end

--- A driver that also shows what the handler reports, and cancels a task that would wait.
---@param db moonq.Connection
---@return moonq.Driver
local function foreground(db)
  local plain, shown = new_driver(db), nil
  local driver = setmetatable({}, { __index = plain })
  function driver.log(_, claim, line)
    show(line)
    plain:log(claim, line)
  end
  function driver.progress(_, claim, fraction, message)
    local line = ("[%s] %s"):format(fraction and format.percent(fraction) or "...", message or "")
    if line ~= shown then
      show(line)
    end
    shown = line
    plain:progress(claim, fraction, message)
  end
  function driver.emit(_, claim, json)
    io.stderr:write(output.lines(codec.decode(json)))
    plain:emit(claim, json)
  end
  function driver.finish(_, claim, outcome, backoff)
    if WAITS[outcome.verdict] then
      terminal.note("the handler asked %s: try it under `moonq dev`", WAITS[outcome.verdict])
      queue.new(db):cancel(claim.task.id)
    elseif outcome.traceback then
      show(outcome.traceback)
    end
    plain:finish(claim, outcome, backoff)
  end
  return driver
end

---@param given table
---@return integer code
local function run(given)
  local text, settings = given.json or "{}", { max_attempts = 1 }
  settings.meta = values.decode("--meta", given.meta)
  local task =
    usage.check(enqueue.check, "run", given.type, values.decode("payload", text), settings)
  task.payload = text
  local handler = find_handler(given.dir, given.type)
  local db = open_database(given)
  local driver = foreground(db)
  local claim = transaction(db, function()
    return driver:start(enqueue.send(db, { task })[1], work.wanted({ [given.type] = handler }, {}))
  end)
  if handler.batch then
    batches.run(driver, { claim }, handler)
  else
    work.attempt(driver, claim, handler)
  end
  return progress.conclude((assert(records.get(db, claim.task.id))))
end

return {
  run = {
    description = "No host takes the task. The log, progress, output and any traceback go to "
      .. "stderr, and the result to stdout. It exits with 0 only if the task is done.",
    examples = { [[moonq run hello '{"name": "panda"}']], "moonq run report --dir app/handlers" },
    arguments = {
      { name = "type", kind = options.name, required = true, help = "the handler's type" },
      values.PAYLOAD,
    },
    flags = {
      {
        name = "dir",
        kind = values.path,
        default = "handlers",
        placeholder = "DIR",
        help = "where the handlers are",
      },
      { name = "meta", kind = options.string, placeholder = "JSON", help = "the task's meta" },
    },
    database_help = "a URL or a conninfo string (default: DATABASE_URL, or a temporary one)",
    run = run,
  },
}
