-- An application that enqueues all through the storm: producer.lua NUMBER SEED TASKS SECONDS.
-- It commits about TASKS tasks in SECONDS, rolls some more back, and notes what it was told.
-- Now and then it adds a burst for two new tenants, and one for batches under a rate.
local core = require "moonq.core"
local diary = require "spec.faults.chaos.handlers._diary"
local errors = require "moonq.internal.util.errors"
local moonq = require "moonq"

local NUMBER, SEED = math.tointeger(arg[1]), math.tointeger(arg[2])
local TASKS, SECONDS = tonumber(arg[3]), tonumber(arg[4])

-- With a task that comes after some of these, a batch has 100.
local BATCH = 100
local MIX = {
  { "plain", 36 },
  { "fair", 10 },
  { "cooperative", 14 },
  { "transactional", 10 },
  { "serial", 10 },
  { "limited", 5 },
  { "paced", 4 },
  { "batched", 8 },
  { "program", 1 },
  { "workflow", 1 },
}

local PROMISE = "insert into promised select unnest($1::uuid[]), unnest($2::text[]), $3::uuid[]"
local SIGNAL = [[
  with due as (delete from unsignalled where producer = $1 returning task)
  select moonq.signal(task, 'go', to_jsonb($2::text)) from due]]

-- Each batch has an order, whose fate a later batch brings about.
local FATES = { "done", "error", "cancelled" }
local ORDER = [[
  with stocked as (insert into stock values ($1::bigint::text, 1))
  insert into orders select moonq.enqueue(
    'order', jsonb_build_object('number', $1, 'item', $1::text, 'cents', 1200)
  ), $1, $2, $3, false]]
local DECIDE = [[
  with due as (update orders set told = true where producer = $1 and not told returning task, fate)
  select case fate when 'cancelled' then moonq.cancel(task)::text
    else moonq.signal(task, 'approval', to_jsonb(fate = 'done'))::text end from due]]

-- One tenant's backlog, and behind it that of another with three times the weight.
local BURST = [[
  with burst as (
    insert into moonq.tasks (type, limit_key, payload)
    select 'weighted', side || ' ' || $1, jsonb_build_object('burst', $1::text, 'side', side)
    from (values ('light', 120), ('heavy', 160)) sides (side, size), generate_series(1, size)
    returning id, type
  ) insert into promised select id, type from burst]]
local RATIONED = [[
  with burst as (
    insert into moonq.tasks (type) select 'rationed' from generate_series(1, 32)
    returning id, type
  ) insert into promised select id, type from burst]]
local BATCHES_A_BURST = 40

local q, count, earlier = nil, 0, {}

-- A serial key belongs to one producer, so `n` gives the order of its line.
local function new_task(type)
  count = count + 1
  local task = { type = type, payload = { n = count } }
  if type == "serial" then
    task.serial_key = ("line %d.%d"):format(NUMBER, math.random(12))
  elseif type == "limited" then
    task.limit_key = "tenant " .. math.random(2)
  elseif type == "fair" then
    task.limit_key = "customer " .. math.random(5)
  elseif type == "plain" then
    task.priority = math.random(0, 1)
  elseif type == "transactional" then
    task.priority = 2 -- so that a rescued one runs again soon, whatever the backlog
  end
  task.payload.key = task.serial_key or task.limit_key
  return task
end

local function enqueue_batch(tx)
  local tasks, types = {}, {}
  for _, share in ipairs(MIX) do
    for _ = 1, share[2] do
      table.insert(tasks, new_task(share[1]))
      table.insert(types, share[1])
    end
  end
  local ids = tx:enqueue_many(tasks)
  tx:query(PROMISE, ids, types, nil)
  tx:query("insert into unsignalled values ($1, $2)", ids[#ids], NUMBER)
  local needs = { ids[math.random(#ids)], ids[math.random(#ids)], earlier[math.random(#ids)] }
  local dependant = tx:enqueue("plain", { n = 1 }, { after = needs })
  tx:query(PROMISE, { dependant }, { "plain" }, needs)
  table.insert(ids, dependant)
  return ids
end

-- Returns whether the transaction reached its end. If not, only `promised` knows if it committed.
local function attempt(body)
  q = q or moonq.connect(os.getenv("DATABASE_URL"))
  local ok, problem = false, nil
  if q then
    ok, problem = pcall(q.transaction, q, body)
  end
  if problem and not (errors.is(problem) and problem.code == "connection") then
    error(problem, 0)
  elseif not ok then
    moonq.sleep(0.05)
  end
  return ok
end

local function produce(fate, has_schedule)
  local ids
  local has_ended = attempt(function(tx)
    tx:query(SIGNAL, NUMBER, fate)
    tx:query(DECIDE, NUMBER)
    ids = enqueue_batch(tx)
    tx:query(ORDER, count * 10 + NUMBER, NUMBER, FATES[math.random(#FATES)])
    if has_schedule then
      tx:query("select add_schedule($1)", ("schedule %d.%d"):format(NUMBER, count))
    end
    moonq.sleep(math.random() * 0.02) -- so that other transactions overtake this one
    return nil, fate == "rolled back" and fate or nil
  end)
  for _, id in ipairs(has_ended and ids or {}) do
    diary.note { event = fate, task = id }
  end
  earlier = has_ended and fate == "committed" and ids or earlier
  return has_ended
end

-- A repeat, after a commit whose reply was lost, makes a burst of its own.
local function enqueue_burst(tx)
  count = count + 1
  local name = ("%d.%d"):format(NUMBER, count)
  tx:query("select moonq.set_weight('heavy ' || $1, 3)", name)
  tx:query(BURST, name)
  tx:query(RATIONED)
end

math.randomseed(SEED, NUMBER)
local started_at, batches = core.now(), math.ceil(TASKS / BATCH)
for batch = 1, batches do
  moonq.sleep(math.max(0, started_at + SECONDS * (batch - 1) / batches - core.now()))
  repeat
  until batch % 5 ~= 2 or produce("rolled back", true)
  repeat
  until produce("committed", batch % 5 == 1)
  repeat
  until batch % BATCHES_A_BURST ~= 3 or attempt(enqueue_burst)
end
repeat
until attempt(function(tx)
  tx:query(SIGNAL, NUMBER, "committed")
  tx:query(DECIDE, NUMBER)
end)
