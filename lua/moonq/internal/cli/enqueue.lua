--- moonq enqueue, moonq publish
local database = require "moonq.internal.cli.database"
local enqueue = require "moonq.internal.producer.enqueue"
local errors = require "moonq.internal.util.errors"
local options = require "moonq.internal.util.options"
local progress = require "moonq.internal.cli.progress"
local search = require "moonq.internal.operating.search"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"
local values = require "moonq.internal.cli.values"

-- stylua: ignore
local FLAGS = {
  { name = "file", kind = values.path, placeholder = "FILE",
    help = "JSON Lines or a JSON array of payloads; - is stdin" },
  { name = "wait", kind = options.boolean, help = "show progress, and exit with 0 only if done" },
  { name = "timeout", kind = options.duration, help = "with --wait, give up after this long" },
}

--- Options as flags. `--meta` is text until the command has decoded it.
---@param set moonq.OptionSet
---@return moonq.Parameter[]
local function option_flags(set)
  local flags = {}
  for i, option in ipairs(set) do
    flags[i] = option.name == "meta"
        and { name = "meta", kind = options.string, placeholder = "JSON", help = option.help }
      or option
  end
  return values.with_short_ids(flags)
end

--- The enqueue options among the flags, checked together.
---@param given table
---@return moonq.EnqueueOptions?
local function settings_in(given)
  local settings = {}
  for _, name in ipairs(enqueue.OPTIONS.names) do
    settings[name] = given[name]
  end
  settings.meta = values.decode("--meta", given.meta)
  local ok, problem = pcall(enqueue.check, "", "any", nil, settings)
  if not ok then
    usage.refuse("%s", (tostring(problem):sub(3):gsub("[%l_]+", function(word)
      return enqueue.OPTIONS.by_name[word] and "--" .. word:gsub("_", "-")
    end)))
  end
  return next(settings) and settings
end

--- Returns a function that checks a payload. Its text is stored as given, every digit included.
---@param task_type? string
---@param settings? moonq.EnqueueOptions
---@return fun(payload: any, text: string, where: string): moonq.CheckedTask
local function checker(task_type, settings)
  return function(payload, text, where)
    local action = type(payload) == "table" and payload.action
    if not task_type and (type(action) ~= "string" or action == "") then
      errors.raise("invalid", '%s: the payload names no type in "action", so give a TYPE', where)
    end
    local task = enqueue.check(where, task_type, payload, settings)
    task.payload = text
    return task
  end
end

---@param given table
---@param db? moonq.Connection
---@return integer? code
local function enqueue_file(given, db)
  local bulk, check = require "moonq.internal.cli.bulk", checker(given.type, settings_in(given))
  if given.json then
    usage.refuse("give JSON or --file, not both")
  elseif given.unique_key or given.debounce_key then
    usage.refuse("one --unique-key or --debounce-key would make one task of the whole --file")
  end
  db = db or database.open(given)
  local ids = bulk.enqueue(db, given.file, check)
  return given.wait and bulk.wait(db, ids, progress.deadline(given.timeout))
end

---@param given table
---@param db? moonq.Connection
---@return integer? code
local function enqueue_one(given, db)
  if not given.type and not given.json then
    usage.refuse("missing TYPE: the type of the task")
  end
  local text = given.json or "{}"
  local check = checker(given.type, settings_in(given))
  local task = usage.check(check, values.decode("payload", text), text, "enqueue")
  db = db or database.open(given)
  local id = enqueue.send(db, { task })[1]
  terminal.print(id)
  return given.wait and progress.report(db, id, progress.deadline(given.timeout), 2)
end

---@param given table
---@return integer? code
local function run_enqueue(given)
  if given.type and not given.json and given.type:find("^%s*{") then
    given.type, given.json = nil, given.type
  end
  given.type = given.type
    and usage.check(options.value, "enqueue", "TYPE", options.name, given.type)
  if given.timeout and not given.wait then
    usage.refuse("--timeout needs --wait")
  end
  -- Only --after, for its short ids, connects before the other options are checked.
  local db = given.after and database.open(given)
  for i, id in ipairs(given.after or {}) do
    given.after[i] = search.resolve(db, id)
  end
  return (given.file and enqueue_file or enqueue_one)(given, db)
end

---@param given table
local function publish(given)
  local payload = values.decode("payload", given.json)
  local settings = { meta = values.decode("--meta", given.meta), limit_key = given.limit_key }
  usage.check(enqueue.checker.publish, enqueue.checker, given.topic, payload, settings)
  local ids = database.queue(given):publish(given.topic, payload, settings)
  if #ids == 0 then
    terminal.note('no type subscribes to "%s", so nothing was enqueued', given.topic)
  else
    terminal.print(table.concat(ids, "\n"))
  end
end

return {
  enqueue = {
    description = "It prints the ids. A file is all or nothing.",
    examples = {
      [[moonq enqueue feed '{"animal": "panda"}' --wait]],
      "moonq enqueue report --delay 1h --unique-key 2026-03",
      "moonq enqueue send_email --file people.jsonl --queue mail",
    },
    arguments = {
      {
        name = "type",
        kind = options.string,
        help = [[its type (default: the payload's "action")]],
      },
      values.PAYLOAD,
    },
    flags = usage.flags(FLAGS, option_flags(enqueue.OPTIONS)),
    run = run_enqueue,
  },
  publish = {
    description = "It prints the ids.",
    examples = { [[moonq publish user.created '{"user_id": 7}']] },
    arguments = {
      { name = "topic", kind = options.name, required = true, help = "one of a handler's topics" },
      values.PAYLOAD,
    },
    flags = option_flags(enqueue.checker.publish_options),
    run = publish,
  },
}
