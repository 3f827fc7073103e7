local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local sandbox = require "spec.support.sandbox"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local shop = require "spec.support.shop"
local uv = require "luv"

local SEED = math.tointeger(os.getenv("SEED")) or 1
local MEDDLINGS, LONG_ORDERS = 200, 12

-- Between them, these orders pass every point of the handler and of its undos.
local COURSES = {
  {},
  { address = "5" }, -- shipped, but the carrier never says so
  { card = "1", max_attempts = 1 }, -- charged, but the payment service doesn't say so
}

local function handlers()
  local sources = {
    _points = scratch.read("spec/sql/workflows/order_points.lua"),
    _setting = scratch.read("handlers/_setting.lua"),
    _shop = scratch.read("handlers/_shop.lua"),
    errand = scene.EMPTY,
  }
  for _, path in ipairs { "order", "order/refund", "order/recall", "order/release" } do
    local real = "_" .. path:gsub("/", "_")
    sources[real] = scratch.read("handlers/" .. path .. ".lua")
    sources[path] = ("return require '_points' ((require %q))"):format(real)
  end
  return host.directory(sources)
end

local function start_host(s)
  local flags = { "--lease", "1s", "--concurrency", s.concurrency, { env = s.env } }
  s.host = host.start(s.db, s.handlers, table.unpack(flags))
end

local function open_shop(undos)
  local s = scene.new()
  s.shop, s.handlers, s.ids, s.concurrency = shop.start(), handlers(), {}, 40
  s.env = s.shop.env
  s.env.NOTES, s.env.UNDOS, s.env.DATABASE_URL = s.directory, undos, s.db.url
  sandbox.create_tables(s.q, "handlers/order.lua")
  start_host(s)
  return s
end

-- Each order has an item of its own, so that one stopped in its transaction blocks no other.
local function place(s, course, point, strike)
  local number = #s.ids + 1
  local order =
    { number = number, item = "#" .. number, cents = 1200, point = point, strike = strike }
  order.card, order.address, order.turns = course.card, course.address, course.turns
  scratch.write(("%s/armed %d"):format(s.directory, number), "")
  s.q:transaction(function(tx)
    tx:query("insert into stock values ($1, 1)", order.item)
    local max_attempts = course.max_attempts or point and math.random(2) or nil
    s.ids[number] = tx:enqueue("order", order, { max_attempts = max_attempts })
    if not course.is_unapproved then
      tx:signal(s.ids[number], "approval")
    end
  end)
end

-- Runs each course undisturbed. Returns the points, each with the first course that passed it.
local function find_points(s)
  for _, course in ipairs(COURSES) do
    place(s, course)
  end
  s:settle()
  local points, seen = {}, {}
  for number, course in ipairs(COURSES) do
    for _, name in ipairs(s:notes("points " .. number)) do
      points[#points + 1] = not seen[name] and { name = name, course = course } or nil
      seen[name] = true
    end
  end
  return points
end

local function strike_every_point(s, points, strike)
  local struck = #s:notes("struck") + #points
  for _, point in ipairs(points) do
    place(s, point.course, point.name, strike)
  end
  s:await_notes("struck", struck)
  if strike == "host" then
    s.host:signal("KILL")
    s.concurrency = 4
    start_host(s)
  end
end

local SIGNAL = "select moonq.signal(id, $2, $3) from moonq.tasks where id = $1 for key share"
local DELETE_DONE_UNDOS =
  "delete from moonq.tasks where status = 'done' and type like 'order.%' and parent_id = $1"

-- Takes those of an order and its children that are named by type past every retention.
local AGE = [[
  update moonq.tasks set finished_at = finished_at - interval '31 days'
  where id = any (array(
    select id from moonq.tasks
    where $1 in (id, parent_id) and type like $2 and finished_at is not null
    for no key update skip locked
  ))]]

local function prune(s)
  s.q:query("select moonq._prune(null, waits => true)")
end

local MEDDLING = {
  function(s, id)
    s.q:cancel(id)
  end,
  function(s, id)
    s.q:retry(id)
  end,
  function(s, id)
    s.q:retry(id, { children = true })
    s.q:query(SIGNAL, id, "approval", "true")
  end,
  function(s, id)
    s.q:query(SIGNAL, id, "approval", tostring(math.random(3) > 1))
  end,
  function(s)
    s.shop:refuse_refunds(math.random(2) == 1)
  end,
  function(s, id)
    s.q:query(DELETE_DONE_UNDOS, id)
    prune(s)
  end,
  function(s, id)
    s.q:query(AGE, id, ({ "%", "order", "order.%", "errand" })[math.random(4)])
    prune(s)
  end,
  function(s)
    s.q:query(
      "update moonq._keys set expires_at = now() where key = $1",
      "quote " .. math.random(0, 2)
    )
    prune(s)
  end,
  -- More signals than the order will read.
  function(s, id)
    for _, name in ipairs { "approval", "approval", "nudge", "unheard of" } do
      s.q:query(SIGNAL, id, name, "true")
    end
  end,
}

local function fail_a_refund(s)
  s.shop:refuse_refunds(true)
  place(s, COURSES[2])
  local id = s.ids[#s.ids]
  s:await(id, "error")
  flow.until_count(0, s.q, "moonq.tasks where parent_id = $1 and finished_at is null", id)
  return id
end

-- Whatever the seed, one order is retried while its refund has failed, and another is left so for a
-- month. A third gets no approval in time, and is approved and retried after a round of pruning.
local function have_bad_luck(s)
  s.q:retry(fail_a_refund(s))
  s.q:query(AGE, fail_a_refund(s), "%")
  s.shop:refuse_refunds(false)

  place(s, { turns = 1, is_unapproved = true })
  local late = s.ids[#s.ids]
  s:await(late, "error")
  prune(s)
  s.q:transaction(function(tx)
    tx:retry(late)
    tx:signal(late, "approval")
  end)
  eventually(function()
    return s:value("select finished_at is not null from moonq.tasks where id = $1", late) ~= false
  end)
end

-- Half of the meddling goes to the long orders. Some of those are approved late, or never.
local function meddle(s, times)
  s.q:set_retention { done = 0, cancelled = 1 }
  have_bad_luck(s)
  for _ = 1, LONG_ORDERS do
    place(s, { turns = math.random(3), is_unapproved = math.random(2) == 1 })
  end
  for _ = 1, times do
    local first = math.random(2) == 1 and 1 or #s.ids - LONG_ORDERS + 1
    MEDDLING[math.random(#MEDDLING)](s, s.ids[math.random(first, #s.ids)])
    uv.sleep(math.random(0, 10))
  end
end

local RETRY_FAILED_UNDOS =
  "select moonq.retry(id) from moonq.tasks where type <> 'order' and status = 'error'"
local LEFT = [[
  select count(*) from moonq.tasks
  where finished_at is null or type <> 'order' and status = 'error']]

-- Retries failed undos, as an operator would, until nothing is left to do.
local function calm_down(s)
  s.shop:refuse_refunds(false)
  eventually(
    function()
      s.q:query(RETRY_FAILED_UNDOS)
      return s:value(LEFT) == 0
    end,
    60,
    function()
      return s:tally()
    end
  )
end

-- Returns what is wrong in the books, and how many orders were shipped.
local function audit(s)
  local books, wrong, shipped = {}, s:notes("lost"), 0
  for _, order in ipairs(s.shop:ledger()) do
    books[order.number] = order
  end
  for number, id in ipairs(s.ids) do
    local order = books[number] or { charges = 0, shipments = 0, most_charges = 0 }
    local task = s.q:get(id)
    local due = task and (task.status == "done" and 1 or 0) or math.min(order.shipments, 1)
    local taken = s:value("select 1 - units from stock where item = $1", "#" .. number)
    if order.charges ~= due or order.shipments ~= due or taken ~= due or order.most_charges > 1 then
      local line = "order %d took %d units, has %d charges (%d at once) and %d shipments"
      wrong[#wrong + 1] =
        line:format(number, taken, order.charges, order.most_charges, order.shipments)
    end
    shipped = shipped + order.shipments
  end
  return wrong, shipped
end

-- For a control: pruning spares only what an unfinished parent, dependant or undo needs.
local SPARE_ONLY_FOR_THE_UNFINISHED = [[
  create or replace function moonq._reasons_to_stay(places tid[]) returns setof moonq._spared
  language sql as $$
    select distinct on (t.id) t.id, other.id, null::timestamptz
    from moonq.tasks t, moonq.tasks other
    where t.ctid = any (places) and other.finished_at is null and (
      other.id = t.parent_id or other.parent_id = t.id
        or (t.id, other.id) in (select needs_id, task_id from moonq._dependencies)
    )
  $$]]

local function trade(undos, strikes)
  math.randomseed(SEED)
  local s = open_shop(undos)
  local points = find_points(s)
  for _, strike in ipairs(strikes) do
    strike_every_point(s, points, strike)
  end
  meddle(s, MEDDLINGS)
  calm_down(s)
  local wrong, shipped = audit(s)
  return wrong, shipped, #points
end

describe("orders that are killed, cancelled, retried, aged and pruned, seed " .. SEED, function()
  it("are each shipped with one charge standing, or not shipped with none", function()
    local wrong, shipped, points = trade("on", { "runner", "cancel", "host" })
    assert.same({}, wrong)
    assert.is_true(points >= 25, points)
    assert.is_true(shipped > 1 and shipped < 3 * points, shipped)
  end)

  it("are left charged and not shipped once the undos are taken out", function()
    local wrong = trade("off", { "runner" })
    assert.matches("has 1 charges %(1 at once%) and 0 shipments", table.concat(wrong, "\n"))
  end)

  it("lose a refund and a child once pruning spares only what unfinished tasks need", function()
    math.randomseed(SEED)
    local s = open_shop("on")
    s.q:query(SPARE_ONLY_FOR_THE_UNFINISHED)
    meddle(s, 0)
    calm_down(s)
    local wrong = table.concat((audit(s)), "\n")
    assert.matches("order 2 took 0 units, has 1 charges %(1 at once%) and 0 shipments", wrong)
    assert.matches("order 3 has lost a child", wrong)
  end)
end)
