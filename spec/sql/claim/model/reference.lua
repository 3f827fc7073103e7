-- What the scheduler promises, with no thought for cost. The model is told all that happens to a
-- queue, and judges each claim.
--
-- Its time is in minutes. A task is a table of `n` (its place in the order of enqueueing), `type`,
-- `queue`, `priority`, `run_at`, `limit_key`, `status` and `is_locked`. A limit is what
-- `q:set_limit` takes, with `rate` as a number for each hour.
local reference = {}

local HOUR = 60

local Model = {}
Model.__index = Model

function reference.new()
  local empty = { now = 0, tasks = {}, limits = {}, starts = {}, paused = {}, fair = {} }
  return setmetatable(empty, Model)
end

function reference.limit_name(limit)
  return ("%s %s %s %s"):format(limit.type, limit.queue, limit.per_key, limit.limit_key)
end

function Model:set_limit(limit)
  self.limits[reference.limit_name(limit)] = limit
end

local function describe(task)
  local text = "#%d (%s in %s, tenant %s, priority %d, run_at %.4f)"
  return text:format(task.n, task.type, task.queue, task.limit_key, task.priority, task.run_at)
end

-- Whether `a` must start before `b`, if both can. Nothing is promised, beyond priority, between two
-- tenants of a fair type, or between a fair type and another.
function Model:precedes(a, b)
  if a.priority ~= b.priority then
    return a.priority > b.priority
  elseif
    (self.fair[a.type] or self.fair[b.type]) and (a.type ~= b.type or a.limit_key ~= b.limit_key)
  then
    return false
  end
  return a.run_at < b.run_at or a.run_at == b.run_at and a.n < b.n
end

local function covers(limit, task)
  return limit.type == task.type or limit.queue == task.queue
end

-- `kind` is "concurrency" or "rate". An override replaces the per-key limit of the same kind.
function Model:applies(limit, kind, task)
  if not (limit[kind] and covers(limit, task)) then
    return false
  elseif limit.limit_key then
    return limit.limit_key == task.limit_key
  elseif limit.per_key and task.limit_key then
    local name =
      { type = limit.type, queue = limit.queue, per_key = true, limit_key = task.limit_key }
    return not (self.limits[reference.limit_name(name)] or {})[kind]
  end
  return true
end

-- The tasks that count against limits of this kind.
function Model:users(kind)
  local users = {}
  if kind == "rate" then
    for _, start in ipairs(self.starts) do
      table.insert(users, start.at > self.now - HOUR and start.task or nil)
    end
  else
    for _, task in ipairs(self.tasks) do
      table.insert(users, task.status == "running" and task or nil)
    end
  end
  return users
end

local function count(tasks, limit, task)
  local total = 0
  for _, other in ipairs(tasks) do
    if covers(limit, other) and (not limit.per_key or other.limit_key == task.limit_key) then
      total = total + 1
    end
  end
  return total
end

-- The limit that has no room for `task`, if the tasks in `beside` start too.
function Model:full_limit(task, beside)
  for name, limit in pairs(self.limits) do
    for _, kind in ipairs { "concurrency", "rate" } do
      if
        self:applies(limit, kind, task)
        and count(self:users(kind), limit, task) + count(beside, limit, task) >= limit[kind]
      then
        return ("the %s of %s"):format(kind, name)
      end
    end
  end
end

local function has(list, value)
  for _, item in ipairs(list) do
    if item == value then
      return true
    end
  end
  return false
end

-- Limits aside.
function Model:is_available(task, wanted)
  return task.status == "pending"
    and task.run_at <= self.now
    and not task.is_locked
    and not self.paused[task.queue]
    and has(wanted.types, task.type)
    and (not wanted.queues or has(wanted.queues, task.queue))
end

local function expect(condition, complaint, ...)
  if not condition then
    error(complaint:format(...), 0)
  end
end

function Model:check_taken(wanted, taken, excused)
  expect(#taken <= wanted.count, "the claim took %d tasks", #taken)
  local earlier = {}
  for _, task in ipairs(taken) do
    local name, limit = describe(task), self:full_limit(task, earlier)
    expect(self:is_available(task, wanted) and not has(earlier, task), "%s was not available", name)
    expect(not limit or excused.limits, "%s exceeds %s", name, limit)
    for _, other in ipairs(excused.order and {} or earlier) do
      expect(not self:precedes(task, other), "%s came after %s", name, describe(other))
    end
    table.insert(earlier, task)
  end
end

-- A task that was left must either come after all that were taken, or have no room even without
-- those that it comes before.
function Model:check_left(task, taken, excused)
  local rightful, overtaker = {}, nil
  for _, other in ipairs(taken) do
    if self:precedes(task, other) then
      overtaker = other
    else
      table.insert(rightful, other)
    end
  end
  if not self:full_limit(task, rightful) then
    expect(taken[1], "the claim took nothing, though %s could start", describe(task))
    expect(
      not overtaker or excused.order,
      "%s was passed over for %s",
      describe(task),
      overtaker and describe(overtaker)
    )
  end
end

-- A locked task uses up its lane's room for one round, so other lanes may overtake that lane.
function Model:has_locked_limited_task()
  for _, task in ipairs(self.tasks) do
    for _, limit in pairs(task.is_locked and self.limits or {}) do
      if self:applies(limit, "concurrency", task) or self:applies(limit, "rate", task) then
        return true
      end
    end
  end
  return false
end

-- Raises unless `taken` is a right answer to `q:claim_many(wanted)`; then starts those tasks.
-- It may be `excused` from the `order`, from the `limits`, or for `leaving` tasks that could start.
function Model:claim(wanted, taken, excused)
  excused = excused or { order = self:has_locked_limited_task() }
  self:check_taken(wanted, taken, excused)
  for _, task in ipairs(excused.leaving and {} or self.tasks) do
    if self:is_available(task, wanted) and not has(taken, task) then
      self:check_left(task, taken, excused)
    end
  end
  for _, task in ipairs(taken) do
    task.status, task.attempt = "running", task.attempt + 1
    table.insert(self.starts, { task = task, at = self.now })
  end
end

return reference
