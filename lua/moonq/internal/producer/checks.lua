--- Checks the arguments of a producer's methods, and turns them into what the database takes.
local errors = require "moonq.internal.util.errors"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"

local checks = {}

local META_BYTES = 4096

---@class moonq.EnqueueOptions
---@field queue? string
---@field priority? integer higher starts first
---@field run_at? number|string seconds since 1970, or ISO 8601
---@field delay? moonq.Duration
---@field expires_at? number|string
---@field max_attempts? integer
---@field unique_key? string
---@field unique_for? moonq.Duration
---@field debounce_key? string
---@field max_delay? moonq.Duration
---@field serial_key? string
---@field limit_key? string
---@field after? string[] ids that must finish first
---@field if_dependency_fails? "cancel"|"run"
---@field meta? table<string, any> up to 4 kB of JSON, such as a trace id

---@class moonq.NewTask: moonq.EnqueueOptions
---@field type? string by default, the payload's `action`
---@field payload? any

--- They go to every subscriber's task.
---@class moonq.PublishOptions
---@field meta? table<string, any>
---@field limit_key? string

-- stylua: ignore
local OPTIONS = {
  { name = "queue", kind = options.name, help = 'its queue (default: "default")' },
  { name = "priority", kind = options.integer(-0x80000000), help = "higher starts first" },
  { name = "run_at", kind = kinds.time, help = "not before this time" },
  { name = "delay", kind = options.duration, help = "not before this long from now" },
  { name = "expires_at", kind = kinds.time, help = "not after this time" },
  { name = "max_attempts", kind = options.integer(1), help = "overrides the handler's" },
  { name = "unique_key", kind = kinds.key, help = "one task for each type and key" },
  { name = "unique_for", kind = kinds.period, help = "how long the key holds (default: 7d)" },
  { name = "debounce_key", kind = kinds.key, help = "a repeat replaces the task until it starts" },
  { name = "max_delay", kind = options.duration, help = "how long repeats may put it off" },
  { name = "serial_key", kind = kinds.key, help = "its tasks run one at a time, in order" },
  { name = "limit_key", kind = kinds.key, help = "the tenant that per-key limits count by" },
  { name = "after", kind = options.list_of(kinds.id), help = "tasks that must finish first" },
  { name = "if_dependency_fails", kind = options.one_of("cancel", "run"), help = "cancel or run" },
}

local EXCLUDES = { run_at = "delay", unique_key = "debounce_key" }
local NEEDS = { unique_for = "unique_key", max_delay = "debounce_key" }

--- A task as the database takes it.
---@class moonq.CheckedTask
---@field type string
---@field payload string JSON
---@field options? string JSON
---@field key? { kind: string, type: string, key: string } the one that enqueueing it locks
---@field one_by_one? boolean

--- Gives a copy of a task's meta with the context of a trace in it, or nil if none is under way.
---@alias moonq.Carry fun(meta?: table, own?: table): table?

---@class moonq.Checker
---@field carry? moonq.Carry
---@field codec moonq.Codec
---@field options moonq.OptionSet
---@field publish_options moonq.OptionSet
---@field last_type? string one that has passed, so that a run of one type is checked once
local Checker = {}
Checker.__index = Checker

---@param codec moonq.Codec
---@return moonq.Option
local function meta_option(codec)
  local object = {
    expects = "an object: a table with names for keys",
    read = function(value, where)
      local is_table = type(value) == "table"
      return is_table and codec.encode(value, where .. ": meta"):sub(1, 1) == "{" and value or nil
    end,
  }
  local help = "a JSON object that its children and log lines carry"
  return { name = "meta", kind = object, help = help }
end

--- The module brings its codec in C, and the client its own in Lua.
---@param codec moonq.Codec
---@param carry? moonq.Carry
---@return moonq.Checker
function checks.new(codec, carry)
  local list = { [#OPTIONS + 1] = meta_option(codec) }
  for i, option in ipairs(OPTIONS) do
    list[i] = option
  end
  local set = options.set(list)
  local publish_options = options.set { set.by_name.meta, set.by_name.limit_key }
  local self = { codec = codec, options = set, publish_options = publish_options, carry = carry }
  return setmetatable(self, Checker)
end

--- The inherited keys, with the task's own on top. A trace is carried on only if there is room.
---@param where string
---@param own? table
---@param inherited? string JSON
---@return table?
function Checker:merged_meta(where, own, inherited)
  local meta = own
  if inherited then
    meta = self.codec.decode(inherited)
    for name, value in pairs(own or {}) do
      meta[name] = value
    end
  end
  local bytes = meta and #self.codec.encode(meta, where .. ": meta") or 0
  if bytes > META_BYTES then
    errors.raise("invalid", "%s: meta is larger than 4 kB: it has %d bytes", where, bytes)
  end
  local traced = self.carry and self.carry(meta, own)
  return traced and #self.codec.encode(traced) <= META_BYTES and traced or meta
end

---@param where string
---@param task moonq.CheckedTask
---@param given? table
---@param inherited? string
function Checker:add_options(where, task, given, inherited)
  local checked = self.options:check(where, given)
  checked.meta = self:merged_meta(where, checked.meta, inherited)
  for name in pairs(checked) do
    if checked[EXCLUDES[name]] then
      errors.raise("invalid", "%s: give %s or %s, not both", where, name, EXCLUDES[name])
    elseif NEEDS[name] and not checked[NEEDS[name]] then
      errors.raise("invalid", "%s: %s needs a %s", where, name, NEEDS[name])
    end
  end
  local key = checked.unique_key or checked.debounce_key
  checked.after = checked.after and self.codec.array(checked.after)
  task.options = self.codec.encode(checked)
  task.key = key
    and { kind = checked.unique_key and "unique" or "debounce", type = task.type, key = key }
  task.one_by_one = (key or checked.after) ~= nil
end

---@param where string begins any error message
---@param task_type? string
---@param payload? any
---@param given? moonq.EnqueueOptions
---@param inherited? string the `meta` of the task that enqueues this one, as JSON
---@return moonq.CheckedTask
function Checker:task(where, task_type, payload, given, inherited)
  if task_type == nil and type(payload) == "table" then
    task_type = payload.action
  end
  if task_type == nil or task_type ~= self.last_type then
    self.last_type = options.value(where, "the type", options.name, task_type)
  end
  local task = {
    type = task_type,
    payload = payload == nil and "{}" or self.codec.encode(payload, where .. ": payload"),
  }
  if given ~= nil or inherited or self.carry and self.carry() then
    self:add_options(where, task, given, inherited)
  end
  return task
end

--- The same, for a task whose options stand beside its type and payload.
---@param where string
---@param item moonq.NewTask
---@param inherited? string
---@return moonq.CheckedTask
function Checker:item(where, item, inherited)
  local given
  for name, value in pairs(options.value(where, "a task", options.table, item)) do
    if name ~= "type" and name ~= "payload" then
      given = given or {}
      given[name] = value
    end
  end
  return self:task(where, item.type, item.payload, given, inherited)
end

--- Naming a task costs as much as checking it, so only one that fails is checked again by name.
---@param items moonq.NewTask[]
---@param inherited? string
---@return moonq.CheckedTask[]
function Checker:many(items, inherited)
  local tasks, place = {}, 1
  options.value("enqueue_many", "the tasks", options.table, items)
  local ok, problem = pcall(function()
    for _ in pairs(items) do
      tasks[place], place = self:item("", items[place], inherited), place + 1
    end
  end)
  if not ok then
    self:item("enqueue_many: task " .. place, items[place], inherited)
    error(problem, 0)
  end
  return tasks
end

---@param topic any
---@param payload any
---@param given? moonq.PublishOptions
---@param inherited? string the `meta` of the task that publishes, as JSON
---@return string topic
---@return string? payload JSON
---@return string? meta JSON
---@return string? limit_key
function Checker:publish(topic, payload, given, inherited)
  topic = options.value("publish", "the topic", options.name, topic)
  local checked = self.publish_options:check("publish", given)
  local meta = self:merged_meta("publish", checked.meta, inherited)
  return topic,
    payload ~= nil and self.codec.encode(payload, "publish: payload") or nil,
    meta and self.codec.encode(meta),
    checked.limit_key
end

---@param id any
---@param name any
---@param value any
---@return string id
---@return string name
---@return string? json
function Checker:signal(id, name, value)
  return options.value("signal", "the id", kinds.id, id),
    options.value("signal", "the name", options.name, name),
    value ~= nil and self.codec.encode(value, "signal: value") or nil
end

return checks
