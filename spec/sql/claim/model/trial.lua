-- A queue and its model, to which the same random things are done.
--
--   local t = trial.new(seed)
--   t:enqueue(), t:claim(), t:finish(), ...   -- each is a step
--   t:run(function() ... end)                 -- adds the seed and the steps to any error
local bare_worker = require "spec.sql.claim.model.bare_worker"
local damage = require "spec.sql.claim.model.damage"
local database = require "spec.support.database"
local host = require "spec.support.host"
local json = require "moonq.json"
local reference = require "spec.sql.claim.model.reference"
local shift = require "spec.support.shift"

local trial = {
  TYPES = { "feed", "walk", "wash" },
  QUEUES = { "north", "south" },
  MANY_QUEUES = { "north", "south", "east", "west", "up", "down", "in", "out" },
  TENANTS = { "a", "b", "c", "d" },
}

-- In minutes. No number of LEAPs makes an hour or a DELAY, so the real time that a trial takes
-- never decides whether a task is due or a rate has room. In the model, each step takes a TICK.
local LEAP, DELAY, TICK = 25, 40, 1e-4

local INSERT = [[
  insert into moonq.tasks
    (payload, type, queue, priority, limit_key, max_attempts, run_at, expires_at)
  select to_jsonb(n), type, queue, priority, limit_key, max_attempts,
    now() + delay * interval '1 minute', case when expires then now() + '1 year' end
  from jsonb_to_recordset($1) as t (
    n int, type text, queue text, priority int, limit_key text, max_attempts int, delay int,
    expires boolean)
  returning id, payload as n]]

local Trial = {}
Trial.__index = Trial

local function pick(list)
  return list[math.random(#list)]
end

local function maybe(chance, value)
  return math.random() < chance and value or nil
end

function trial.new(seed)
  local db = database.create()
  local self = { seed = seed, model = reference.new(), steps = {}, claims = {} }
  self.queues = trial.QUEUES
  self.q, self.late, self.locker = host.connect(db), host.connect(db), host.connect(db)
  self.bare = bare_worker.new(db)
  self.workers = { host.connect(db), host.connect(db) }
  self.q:query("set lock_timeout = '10s'")
  math.randomseed(seed)
  for _, q in ipairs { self.bare.q, table.unpack(self.workers) } do
    q:query("select setseed($1)", math.random())
  end
  return setmetatable(self, Trial)
end

function Trial:note(format, ...)
  self.model.now = self.model.now + TICK
  table.insert(self.steps, format:format(...))
end

function Trial:run(body)
  local ok, problem = pcall(body)
  if not ok then
    local steps = table.concat(self.steps, "\n  ")
    error(
      ("SEED=%d: %s\nafter these steps:\n  %s\nSEED=%d: %s"):format(
        self.seed,
        problem,
        steps,
        self.seed,
        problem
      ),
      0
    )
  end
end

-- A random task with one of these statuses that isn't locked, or nil.
function Trial:any(...)
  local found = {}
  for _, status in ipairs { ... } do
    for _, task in ipairs(self.model.tasks) do
      table.insert(found, task.status == status and not task.is_locked and task or nil)
    end
  end
  return found[1] and pick(found)
end

function Trial:random_task()
  return {
    type = pick(trial.TYPES),
    queue = pick(self.queues),
    priority = maybe(0.3, math.random(-1, 2)) or 0,
    limit_key = maybe(0.8, pick(trial.TENANTS)),
    max_attempts = maybe(0.2, math.random(2)),
    delay = maybe(0.3, pick { -2 * DELAY, -DELAY, DELAY }) or 0,
    expires = maybe(0.1, true),
  }
end

-- Inserts the tasks in one statement, and numbers them.
function Trial:insert(q, tasks, status)
  local all = self.model.tasks
  for i, task in ipairs(tasks) do
    task.n = #all + i
  end
  local text = json.encode(tasks)
  self:note(
    "insert %s %s",
    status,
    #tasks <= 12 and text or #tasks .. " like " .. json.encode(tasks[1])
  )
  for _, task in ipairs(tasks) do
    task.status, task.attempt, task.run_at = status, 0, self.model.now + task.delay
    table.insert(all, task)
  end
  for _, row in ipairs(q:query(INSERT, text)) do
    all[row.n].id = row.id
  end
end

-- Often they are of one tenant and type, as in a backlog.
function Trial:random_tasks()
  local tasks, model = {}, maybe(0.4, self:random_task())
  for i = 1, math.random(8) do
    tasks[i] = self:random_task()
    if model then
      tasks[i].type, tasks[i].limit_key = model.type, model.limit_key
    end
  end
  return tasks
end

function Trial:enqueue()
  self:insert(self.q, self:random_tasks(), "pending")
end

-- One tenant's tasks in every queue, which is what makes a fold.
function Trial:enqueue_widely()
  local tasks, tenant, priority = {}, pick { "a", "a", "b" }, maybe(0.2, 1) or 0
  for i = 1, 2 * #self.queues do
    tasks[i] = self:random_task()
    tasks[i].type, tasks[i].limit_key, tasks[i].priority = "feed", tenant, priority
  end
  self:insert(self.q, tasks, "pending")
end

-- A worker keeps up with tasks that come one at a time, which is when claims take the short way.
function Trial:trickle()
  local wanted = { types = trial.TYPES, count = pick { 1, 3, 20 }, worker = math.random(3) }
  for _ = 1, 4 do
    for _ = 1, math.random(2) do
      self:insert(self.q, { self:random_task() }, "pending")
    end
    self:claim(wanted)
  end
end

-- An UPDATE gives a pending task another time or priority.
function Trial:move()
  local task, delay = self:any("pending"), pick { -DELAY, 0, DELAY }
  if task then
    task.priority = maybe(0.3, math.random(-1, 2)) or task.priority
    self:note("move #%d to priority %d, in %d minutes", task.n, task.priority, delay)
    task.run_at = self.model.now + delay
    self.q:query(
      "update moonq.tasks set priority = $2, run_at = now() + $3 * interval '1 min' where id = $1",
      task.id,
      task.priority,
      delay
    )
  end
end

-- Runs one of the workers' chores.
function Trial:chore(name)
  self.q:query("begin isolation level read committed")
  local done = self.q:query("select problem from moonq._chore($1, 0, 0, now(), 9999, null)", name)
  self.q:query("commit")
  assert(not done[1].problem, done[1].problem)
end

function Trial:unlock()
  if self.has_locks then
    self:note("unlock")
    self.locker:query("commit")
    self.has_locks = false
    for _, task in ipairs(self.model.tasks) do
      task.is_locked = nil
    end
    self:chore("unlocking")
  end
end

-- Lets go the tasks that it locked last time, or else locks some and keeps them locked.
function Trial:lock()
  if self.has_locks then
    return self:unlock()
  end
  local share, numbers = pick { 0.2, 0.5, 1 }, {}
  for _, task in ipairs(self.model.tasks) do
    task.is_locked = task.status == "pending" and maybe(share, true) or nil
    table.insert(numbers, task.is_locked and task.n)
  end
  self:note("lock %s", table.concat(numbers, " "))
  self.has_locks = true
  self.locker:query("begin")
  self.locker:query(
    "select from moonq.tasks where payload::text = any (string_to_array($1, ' ')) for update",
    table.concat(numbers, " ")
  )
end

function Trial:commit_late()
  if self:any("uncommitted") then
    self:note("commit")
    self.late:query("commit")
    for _, task in ipairs(self.model.tasks) do
      task.status = task.status == "uncommitted" and "pending" or task.status
    end
  end
end

-- Commits the tasks that it enqueued last time, or else enqueues some and leaves them uncommitted.
function Trial:enqueue_slowly()
  if self:any("uncommitted") then
    return self:commit_late()
  end
  self.late:query("begin")
  self:insert(self.late, self:random_tasks(), "uncommitted")
end

-- Workers 1 and 2 use the module. Worker 3 is the bare one, and worker 4 is that without a cursor.
-- Returns the model's tasks, unjudged.
function Trial:take(wanted)
  local worker, numbers, claims = wanted.worker or math.random(3), {}, {}
  if worker <= 2 then
    local options = { types = wanted.types, queues = wanted.queues, lease = "30d" }
    local q = self.workers[worker]
    options.count = wanted.count > 1 and wanted.count or nil
    claims = options.count and q:claim_many(options) or { (q:claim(options)) }
    for i, claim in ipairs(claims) do
      numbers[i] = claim.payload
    end
  else
    self.bare.cursor = worker == 3 and self.bare.cursor or nil
    numbers = self.bare:begin_claim(wanted)
    if not wanted.stays_open then
      self.bare:commit()
    end
  end
  self:note("worker %d claims %s: %s", worker, json.encode(wanted), table.concat(numbers, " "))

  local taken = {}
  for i, n in ipairs(numbers) do
    taken[i] = self.model.tasks[n]
    self.claims[taken[i]] = claims[i]
  end
  return taken
end

function Trial:random_wish()
  return {
    types = maybe(0.3, { pick(trial.TYPES) }) or trial.TYPES,
    queues = maybe(0.2, { pick(self.queues) }),
    count = pick { 1, 1, 2, 3, 5, 20 },
  }
end

function Trial:claim(wanted, excused)
  wanted = wanted or self:random_wish()
  local taken = self:take(wanted)
  self.model:claim(wanted, taken, excused or self.excused)
  return taken
end

function Trial:claim_all()
  repeat
  until not self:claim({ types = trial.TYPES, count = 50 })[1]
end

-- A limit changes while a claim is open. Another claim must count the tasks of that one, though it
-- can't see them. It need not keep the order, since the open claim has locked some turns.
function Trial:limit_under_way()
  local open, other = self:random_wish(), self:random_wish()
  open.worker, open.stays_open, other.worker = 3, true, math.random(2)
  local task = self:claim(open)[1]
  self:limit(task and maybe(0.8, { type = task.type }))
  if not self.bare:holds_limits_lock() then
    self:claim(other, { order = true, leaving = true })
  end
  self:note("worker 3 commits")
  self.bare:commit()
  -- A bucket that had to wait for the open claim opens again in a moment.
  self.q:query [[
    select pg_sleep_until(max(run_at)) from moonq._turns
    where kind = 'reminder' and list = 'later' and run_at < now() + '1 s']]
end

function Trial:heal()
  self:note("healing")
  self.q:query("delete from moonq._healing")
  self:chore("healing")
end

-- Spoils some hints. Until they are healed, a claim must only take nothing that isn't to be had.
-- Then every task must be found again. A spoilt hint that hides none may still upset the order.
function Trial:damage()
  self.excused = { order = true }
  self:commit_late()
  self:unlock()
  self:enqueue_widely()
  self:enqueue()
  self:claim()
  self.q:query("select setseed($1)", math.random())
  for _ = 1, math.random(3) do
    local sql = pick(damage.TO_TABLES)
    self:note("%s", sql)
    self.q:query(sql)
  end
  local fields = pick(damage.TO_CURSORS)
  self:note("worker 3's cursor gets %s", fields)
  self.bare:spoil_cursor(fields)
  if maybe(0.5, true) then
    self:claim(nil, { order = true, leaving = true, limits = true })
  end

  self:heal()
  self:chore("unlocking")
  -- Cursors run out. Those that the module keeps are dropped when the table is rewritten.
  self.bare:spoil_cursor('{"made_at": "2000-01-01"}')
  self.q:query("vacuum full moonq._turns")
  self:claim_all()
end

-- The bare worker reports no outcomes, so its tasks are cancelled.
function Trial:complete(task)
  if not self.claims[task] then
    return self:cancel(task)
  end
  self:note("complete #%d", task.n)
  self.claims[task]:complete()
  task.status = "done"
end

function Trial:put_off(task, how)
  local delay = pick { 0, DELAY }
  self:note("%s #%d for %d minutes", how, task.n, delay)
  task.status, task.run_at = "pending", self.model.now + delay
  if how == "snooze" then
    task.attempt = task.attempt - 1
    return self.claims[task]:snooze(delay * 60)
  end
  task.status = task.attempt >= (task.max_attempts or 20) and "error" or "pending"
  self.claims[task]:retry("not yet", delay * 60)
end

function Trial:finish()
  for _ = 1, math.random(6) do
    local task, how = self:any("running"), pick { "complete", "complete", "retry", "snooze" }
    if task and (how == "complete" or not self.claims[task]) then
      self:complete(task)
    elseif task then
      self:put_off(task, how)
    end
  end
end

function Trial:cancel(task)
  task = task or self:any(pick { "pending", "running" })
  local deletes = maybe(0.3, true)
  if task then
    self:note("%s #%d", deletes and "delete" or "cancel", task.n)
    self.q:query(
      deletes and "delete from moonq.tasks where id = $1" or "select moonq.cancel($1)",
      task.id
    )
    task.status = deletes and "deleted" or "cancelled"
  end
end

function Trial:retry()
  local task = self:any("error", "cancelled")
  if task then
    self:note("retry #%d", task.n)
    assert(self.q:retry(task.id), "the task was not retried")
    task.status, task.attempt, task.run_at = "pending", 0, self.model.now
  end
end

function Trial:set_paused(queue, is_paused)
  self:note("%s %s", is_paused and "pause" or "resume", queue)
  self.q[is_paused and "pause" or "resume"](self.q, queue)
  self.model.paused[queue] = is_paused
end

function Trial:pause()
  self:set_paused(pick(self.queues), math.random() < 0.3)
end

function Trial:let_time_pass()
  self:unlock()
  self:commit_late()
  self:note("%d minutes pass", LEAP)
  shift(self.q, LEAP .. " minutes")
  self.model.now = self.model.now + LEAP
end

function Trial:set_limit(limit)
  self:note("limit %s", json.encode(limit))
  local sql = "select moonq.set_limit($1, $2, $3, $4::int || '/h', $5, $6)"
  self.q:query(
    sql,
    limit.type,
    limit.queue,
    limit.concurrency,
    limit.rate,
    limit.per_key,
    limit.limit_key
  )
  self.model:set_limit(limit)
end

-- Rates are set only before any start, since it isn't promised which earlier starts they count.
function Trial:limit(limit)
  limit = limit or maybe(0.5, { type = pick(trial.TYPES) }) or { queue = pick(self.queues) }
  limit.per_key = self.has_per_key_limits and math.random() < 0.7 or false
  limit.limit_key = limit.per_key and maybe(0.4, pick(trial.TENANTS)) or nil
  local most = limit.per_key and 3 or 8
  limit.concurrency = maybe(0.7, math.random(0, most))
  limit.rate = not self.model.starts[1] and maybe(0.5, math.random(3 * most)) or nil
  if not (self.model.limits[reference.limit_name(limit)] or {}).rate then
    self:set_limit(limit)
  end
end

function Trial:set_weight(tenant, weight)
  self:note("weight of %s: %s", tenant, weight)
  self.q:query("select moonq.set_weight($1, $2)", tenant, weight)
end

function Trial:weigh()
  self:set_weight(pick(trial.TENANTS), maybe(0.8, pick { 1, 2, 5, 1000 }))
end

function Trial:set_fair(task_type, is_fair)
  self:note("%s is declared with fair = %s", task_type, is_fair)
  local handler = { fair = is_fair, run = function() end }
  self.q:work({ [task_type] = handler }, { drain = true, queues = { "none" } })
  self.model.fair[task_type] = is_fair
end

function Trial:declare()
  self:set_fair(pick(trial.TYPES), math.random() < 0.8)
end

-- `weights` is a list of steps' names, each followed by how often it is taken.
function Trial:wander(count, weights)
  local deck = {}
  for i = 1, #weights, 2 do
    for _ = 1, weights[i + 1] do
      table.insert(deck, weights[i])
    end
  end
  for _ = 1, count do
    self[pick(deck)](self)
  end
end

-- Takes away all that could hold a task back, and claims until nothing is left.
function Trial:drain()
  self:let_time_pass()
  self:let_time_pass()
  for _, queue in ipairs(self.queues) do
    self:set_paused(queue, false)
  end
  local names = {}
  for name in pairs(self.model.limits) do
    table.insert(names, name)
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local limit = self.model.limits[name]
    limit.concurrency, limit.rate = nil, nil
    self:set_limit(limit)
  end
  self:claim_all()
  assert(not self:any("pending"), "the model still has a pending task")
end

return trial
