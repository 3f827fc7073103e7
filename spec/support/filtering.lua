-- Random tasks and random filters, with what each filter should select worked out in Lua.
--
--   local tasks = filtering.fill(q, 300)              -- newest first
--   local filter = filtering.random_filter(tasks)     -- all of its values are strings
--   filtering.select(tasks, filter)                   -- the ids, newest first
--   filtering.flags(filter)                           -- as words for the command line
local json = require "moonq.json"

local filtering = {}

local START = 1767225600
local STATUSES = { "pending", "waiting", "done", "done", "error", "cancelled" }
local NAMES = { "a", "b.c", "it's", "100%" }
local KEYS = { "acme", "Acme", "x\\y" }
local TEXTS = { "Ann@Example.com", 'say "hi"', "C:\\temp", "50%_off", "two words" }
local SOUGHT = { "ann@", "EXAMPLE", '"HI"', "c:\\t", "%_", "_", "o w", "nobody", "'" }
local WHOLE = { "ann@example.com", "ann@", 'SAY "hi"', "c:\\temp", "two" }
local ERRORS = { "status 503", "status 403", "100% Broken" }
local METAS = { 7, "7", true, "a=b", "" }

local function pick(list)
  return list[math.random(#list)]
end

local function maybe(list)
  return math.random(2) == 1 and pick(list) or nil
end

local function iso(seconds)
  return os.date("!%Y-%m-%dT%H:%M:%SZ", seconds)
end

-- Most ids tell their task's time, give or take; others were imported, and tell nothing. Also
-- returns the time by which the task is listed: its id's, unless that is minutes out.
local function new_id(created)
  local error = math.random(5) == 1 and math.random(-START, 1 << 37)
    or pick { 0, 0, -54, 119, 190, -121 }
  local digits = ("%012x%08x%012x"):format(
    (created + error) * 1000,
    math.random(1 << 31),
    math.random(1 << 47)
  )
  local id = digits:gsub("(........)(....)(....)(....)", "%1-%2-%3-%4-", 1)
  return id, math.abs(error) < 120 and created + error or created
end

function filtering.fill(q, count)
  local tasks, moments = {}, {}
  for i = 1, count do
    table.insert(moments, math.random(i), i)
  end
  for i = 1, count do
    local created, status, meta = START + 200 * moments[i], pick(STATUSES), maybe(METAS)
    local id, listed_at = new_id(created)
    tasks[i] = {
      id = id,
      listed_at = listed_at,
      created_at = iso(created),
      status = status,
      _wait = status == "waiting" and "signal" or nil,
      type = pick(NAMES),
      queue = pick(NAMES),
      parent_id = i > 3 and (maybe { tasks[1].id, tasks[2].id, tasks[3].id }) or nil,
      limit_key = maybe(KEYS),
      serial_key = status ~= "pending" and maybe(KEYS) or nil,
      meta = meta and { user = meta },
      payload = { pick(TEXTS) },
      error = maybe(ERRORS),
    }
  end
  local columns = "id, created_at, status, _wait, type, queue, parent_id, limit_key, serial_key, "
    .. "meta, payload, error"
  local sql = "insert into moonq.tasks (%s) select %s "
    .. "from jsonb_populate_recordset(null::moonq.tasks, $1)"
  q:query(sql:format(columns, columns), json.encode(tasks))
  -- A task with a serial key may have become the holder of its line.
  for i, row in ipairs(q:query("select status from moonq.tasks order by _seq")) do
    tasks[i].status = row.status
  end
  table.sort(tasks, function(a, b)
    return a.listed_at > b.listed_at
  end)
  return tasks
end

function filtering.random_filter(tasks)
  local choices = {
    { "status", pick(STATUSES) },
    { "type", pick(NAMES) },
    { "queue", pick(NAMES) },
    { "parent_id", pick(tasks).parent_id },
    { "limit_key", pick(KEYS) },
    { "serial_key", pick(KEYS) },
    { "meta", "user=" .. tostring(pick(METAS)) },
    { "payload", pick(SOUGHT) },
    { "value", pick(WHOLE) },
    { "error", pick { "503", "status", "0% B", "broken" } },
    { "created_after", pick(tasks).created_at },
    { "created_before", pick(tasks).created_at },
  }
  local filter = {}
  for _ = 1, math.random(3) do
    local name, value = table.unpack(pick(choices))
    filter[name] = value
  end
  return filter
end

local function passes(task, name, value)
  if name == "meta" then
    return task.meta and "user=" .. tostring(task.meta.user) == value
  elseif name == "payload" then
    return task.payload[1]:lower():find(value:lower(), 1, true)
  elseif name == "value" then
    return task.payload[1]:lower() == value:lower()
  elseif name == "error" then
    return task.error and task.error:find(value, 1, true)
  elseif name == "created_after" then
    return task.created_at >= value
  elseif name == "created_before" then
    return task.created_at < value
  end
  return task[name] == value
end

function filtering.select(tasks, filter)
  local ids = {}
  for _, task in ipairs(tasks) do
    local matches = true
    for name, value in pairs(filter) do
      matches = matches and passes(task, name, value)
    end
    ids[#ids + 1] = matches and task.id or nil
  end
  return ids
end

function filtering.flags(filter)
  local words = {}
  for name, value in pairs(filter) do
    table.insert(words, ("--%s=%s"):format(name:gsub("_", "-"), value))
  end
  return table.unpack(words)
end

return filtering
