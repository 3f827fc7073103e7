--- The calls that spawn tasks and await them.
local codec = require "moonq.internal.util.codec"
local enqueue = require "moonq.internal.producer.enqueue"
local errors = require "moonq.internal.util.errors"
local history = require "moonq.internal.handler.durable.history"
local linger = require "moonq.internal.handler.durable.linger"
local options = require "moonq.internal.util.options"
local position = require "moonq.internal.util.position"

local children = {}

local SPAWN = "select moonq._spawn($1, $2, $3, $4, $5, $6, $7, $8, $9) as ids"
local AWAIT = "select * from moonq._await($1, $2, $3, $4, $5)"

-- One statement carries them all, and has to fit in jsonb and end within its deadline.
local MOST_CHILDREN, MOST_MEGABYTES = 100000, 32

---@param past moonq.History
---@param kind "spawn"|"spawn_many"
---@param name string
---@param tasks moonq.CheckedTask[]
---@return string json the step's value
local function send(past, kind, name, tasks)
  local types, payloads, settings, keys, one_by_one = codec.array(), {}, {}, {}, false
  for i, task in ipairs(tasks) do
    types[i], payloads[i], settings[i] = task.type, task.payload, task.options or "{}"
    keys[#keys + 1], one_by_one = task.key, one_by_one or task.one_by_one or false
  end
  past.has_spawned = true
  return past:write(
    SPAWN,
    name,
    kind,
    codec.compact(types),
    "[" .. table.concat(payloads, ",") .. "]",
    "[" .. table.concat(settings, ",") .. "]",
    one_by_one,
    keys[2] and codec.compact(keys)
  )[1].ids
end

---@param attempt moonq.Attempt
---@param name string
---@param type string
---@param payload any
---@param settings? moonq.EnqueueOptions
---@return string id
function children.spawn(attempt, name, type, payload, settings)
  local past = history.of(attempt, "spawn")
  local is_stored = past:has(options.value("spawn", "the name", options.name, name))
  local meta = attempt.task._meta
  local tasks = is_stored and {} or { (enqueue.check("spawn", type, payload, settings, meta)) }
  local stored = past:recall("spawn", name)
  local json = stored and stored.value or send(past, "spawn", name, tasks)
  return json:sub(2, -2)
end

---@param attempt moonq.Attempt
---@param items moonq.NewTask[]
---@return moonq.CheckedTask[]
local function check_many(attempt, items)
  local where, meta = position.of_call("spawn_many", attempt.handler.run), attempt.task._meta
  local tasks, bytes = {}, 0
  for _ in pairs(options.value(where, "the tasks", options.table, items)) do
    local task = enqueue.check_item(where .. ": task " .. #tasks + 1, items[#tasks + 1], meta)
    tasks[#tasks + 1], bytes = task, bytes + #task.payload + #(task.options or "")
    if #tasks > MOST_CHILDREN or bytes > MOST_MEGABYTES << 20 then
      local problem = "%s: more than %d tasks or %d MB: split them over several calls"
      errors.raise("invalid", problem, where, MOST_CHILDREN, MOST_MEGABYTES)
    end
  end
  return tasks
end

---@param attempt moonq.Attempt
---@param name string
---@param items moonq.NewTask[]
---@return string[] ids
function children.spawn_many(attempt, name, items)
  local past = history.of(attempt, "spawn_many")
  local is_stored = past:has(options.value("spawn_many", "the name", options.name, name))
  local tasks = is_stored and {} or check_many(attempt, items)
  local stored = past:recall("spawn_many", name)
  return codec.decode(stored and stored.value or send(past, "spawn_many", name, tasks))
end

--- The tasks whose result this attempt doesn't have yet, each once, and the names of their steps.
---
--- A task that has failed may be retried and awaited again, so each such await is a step with its
--- number. Those inside a step are numbered apart, because a replay skips them.
---@param past moonq.History
---@param ids string[]
---@param scope string
---@return string[] ids
---@return string[] names
local function name_awaits(past, ids, scope)
  local open, names, is_named = {}, {}, {}
  for _, id in ipairs(ids) do
    if not past.results[id .. scope] and not is_named[id] then
      is_named[id], open[#open + 1] = true, id
      names[#open] = id .. " (await " .. past:count(id .. scope) .. scope .. ")"
    end
  end
  return open, names
end

--- Asks for the answers that are not stored yet, and suspends the task unless it gets them all.
---@param past moonq.History
---@param where string
---@param ids string[]
---@param names string[]
---@param timeout? number
---@param answers table<string, moonq.Awaited> by id
---@return boolean? timed_out
local function ask(past, where, ids, names, timeout, answers)
  local rows = past:write_wait(where, AWAIT, ids, names, timeout)
  if rows[1] and rows[1].timed_out then
    return true
  elseif #rows < #ids then
    past.attempt:leave { verdict = timeout and "signal" or "await" }
  end
  for _, row in ipairs(rows) do
    answers[row.id] = row
  end
end

---@param past moonq.History
---@param where string
---@param ids string[]
---@param scope string
---@param timeout? number
---@return table<string, moonq.Awaited>? answers by id, of those not in `results`; nil at a timeout
local function find_answers(past, where, ids, scope, timeout)
  local open, names = name_awaits(past, ids, scope)
  local answers, missing, missing_names, timed_out = {}, {}, {}, nil
  for i, id in ipairs(open) do
    local stored = past:meet(names[i], names[2] and names, names[2] and i)
    if stored and not stored.unfinished then
      answers[id], timed_out = stored, timed_out or stored.timed_out
    else
      missing[#missing + 1], missing_names[#missing + 1] = id, names[i]
    end
  end
  if missing[1] and not timed_out then
    if past.has_spawned and not timeout then
      linger(past, missing)
    end
    past.has_spawned = false
    timed_out = ask(past, where, missing, missing_names, timeout, answers)
  end
  return not timed_out and answers or nil
end

---@param attempt moonq.Attempt
---@param where string
---@param ids string[]
---@param timeout? moonq.Duration
---@return any[]? results
---@return string? message
function children.await(attempt, where, ids, timeout)
  local seconds = timeout and options.value(where, "the timeout", options.duration, timeout) or nil
  local past = history.of(attempt, where)
  local scope = past.inside and " in " .. past.inside or ""
  local answers, results, message =
    find_answers(past, where, ids, scope, seconds), codec.array(), nil
  if not answers then
    return nil, "timeout"
  end
  for i, id in ipairs(ids) do
    local answer = answers[id] or past.results[id .. scope]
    message = message or answer.error
    past.results[id .. scope] = not answer.error and answer or nil
    results[i] = message and codec.null or codec.decode(answer.value or "null", "result")
  end
  if message then
    return nil, message
  end
  return results
end

return children
