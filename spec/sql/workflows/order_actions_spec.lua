-- Operators cancel, rerun and delete orders by filter while a host works on them. orders_spec.lua
-- does the same by id, and with crashes.
local actions = require "moonq.internal.operating.actions"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local sandbox = require "spec.support.sandbox"
local scratch = require "spec.support.scratch"
local shop = require "spec.support.shop"

local SEED = math.tointeger(os.getenv("SEED")) or 1
local ITEMS, UNITS = 12, 1000
local TENANTS = { "acme", "zoo", "shop" }

-- `shipped` outlives the orders that are deleted. `touched` has what each action really changed.
local LOGS = [[
  create table shipped (id uuid primary key, number integer);
  create table touched (nth serial primary key, action text, id uuid);
  create function log_task() returns trigger language plpgsql as $$
  begin
    if new.status = 'done' and new.type = 'order' then
      insert into public.shipped values (new.id, (new.payload -> 'number')::integer);
    elsif tg_op = 'DELETE' or new.status = 'cancelled' then
      insert into public.touched (action, id) values (current_setting('spec.action', true), old.id);
    end if;
    return null;
  end $$;
  create trigger log_task after delete or update of status on moonq.tasks
  for each row execute function log_task();
  create function log_rerun() returns trigger language plpgsql as $$
  begin
    insert into public.touched (action, id) values (current_setting('spec.action'), new.origin_id);
    return null;
  end $$;
  create trigger log_rerun after insert on moonq._origins
  for each row when (new.kind = 'rerun') execute function log_rerun();
  grant all on shipped, touched, touched_nth_seq to public]]

local PLACE = [[
  insert into moonq.tasks (id, type, limit_key, payload)
  values (gen_random_uuid(), 'order', $1, $2)]]

-- Right after a question: the tenant's orders, and their undos if a delete would take those along.
local MAY_CHANGE = [[
  select array(
    select id from moonq.tasks where limit_key = coalesce($1, limit_key) and (type = 'order' or $2)
  )]]

local APPROVE = [[
  select moonq.signal(id, 'approval') from (
    select id from moonq.tasks where type = 'order' and finished_at is null and random() < $1
    order by id for key share skip locked
  ) orders]]

local function pick(list)
  return list[math.random(#list)]
end

local function open_shop()
  local s = { shop = shop.start(), asked = {}, open = {} }
  s.q, s.db = flow.start()
  flow.read_committed(s.q, s.db)
  sandbox.create_tables(s.q, "handlers/order.lua")
  s.db:psql(LOGS)
  s.q:query("insert into stock select '#' || generate_series(1, $1::int), $2", ITEMS, UNITS)
  local sources = {}
  for path in ("_setting _shop order order/refund order/recall order/release"):gmatch("%S+") do
    sources[path] = scratch.read("handlers/" .. path .. ".lua")
  end
  host.start(s.db, sources, { env = s.shop.env })
  s.operator = flow.connect(s.db)
  return s
end

local function place(s)
  local number, tenant = math.random(ITEMS), pick(TENANTS)
  local order = { number = number, item = "#" .. number, cents = 1200 }
  if math.random(2) == 1 then
    s.q:query(PLACE, tenant, order)
  else
    s.q:enqueue("order", order, { limit_key = tenant })
  end
end

local function ask(s, name, filter, settings)
  local id, forecast = actions.ask(s.operator._source, name, filter, settings)
  local action = { id = id, name = name, filter = filter, total = forecast.total, may_change = {} }
  for _, task in ipairs(flow.value(s.q, MAY_CHANGE, filter.limit_key, name == "delete")) do
    action.may_change[task] = true
  end
  table.insert(s.asked, action)
  table.insert(s.open, action)
end

local function advance(s, action)
  s.operator:query("select set_config('spec.action', $1, false)", action.id)
  action.done = actions.advance(s.operator._source, action.id)
end

-- An action is taken up and dropped at random, and also submitted again after its end.
local MEDDLING = {
  place,
  place,
  function(s)
    s.q:query(APPROVE, 0.2)
  end,
  function(s)
    local name = pick { "cancel", "cancel", "rerun", "delete" }
    local status = name == "delete" and math.random(2) == 1 and pick { "done", "cancelled" } or nil
    local tenant = math.random(4) > 1 and pick(TENANTS) or nil
    ask(s, name, { limit_key = tenant, status = status }, s.settings)
  end,
  function(s)
    local repeated = pick(s.asked)
    ask(s, repeated.name, repeated.filter, s.settings)
  end,
  function(s)
    advance(s, pick(s.asked))
  end,
  function(s)
    local action = s.open[#s.open] or s.asked[1]
    for _ = 1, math.random(3) do
      advance(s, action)
    end
    s.open[#s.open] = not action.done.is_finished and action or nil
  end,
}

local function finish_everything(s)
  for _, action in ipairs(s.asked) do
    repeat
      advance(s, action)
    until action.done.is_finished
  end
  eventually(function()
    s.q:query(APPROVE, 1)
    return flow.count(s.q, "moonq.tasks where finished_at is null") == 0
  end, 60)
end

local function audit_books(s, wrong)
  local books = {}
  for _, order in ipairs(s.shop:ledger()) do
    books[order.number] = order
  end
  for number = 1, ITEMS do
    local order = books[number] or { charges = 0, shipments = 0 }
    local due = flow.count(s.q, "shipped where number = $1", number)
    local taken = UNITS - flow.value(s.q, "select units from stock where item = $1", "#" .. number)
    if order.charges ~= due or order.shipments ~= due or taken ~= due then
      local line = "item %d was sold %d times, with %d units, %d charges and %d shipments"
      table.insert(wrong, line:format(number, due, taken, order.charges, order.shipments))
    end
  end
end

-- Returns how many tasks the actions of each name have changed.
local function audit_actions(s, wrong)
  local changed = { cancel = 0, rerun = 0, delete = 0 }
  for _, action in ipairs(s.asked) do
    local ids = flow.value(s.q, "select array(select id from touched where action = $1)", action.id)
    local said = action.done.tally.changed
    if #ids ~= said or #ids > action.total then
      local line = "a %s counted %d tasks, changed %d, and reported %d"
      table.insert(wrong, line:format(action.name, action.total, #ids, said))
    end
    for _, id in ipairs(ids) do
      wrong[#wrong + 1] = not action.may_change[id] and action.name .. " changed " .. id or nil
    end
    changed[action.name] = changed[action.name] + #ids
  end
  return changed
end

local function trade(meddlings, settings)
  math.randomseed(SEED)
  local s, wrong = open_shop(), {}
  s.settings = settings
  for _ = 1, 20 do
    place(s)
  end
  flow.until_count(20, s.q, "moonq.tasks where status = 'waiting'")
  ask(s, "cancel", { limit_key = TENANTS[1] })
  ask(s, "delete", { limit_key = TENANTS[2] }, settings)
  advance(s, s.asked[2])
  for _ = 1, meddlings do
    pick(MEDDLING)(s)
  end
  finish_everything(s)
  audit_books(s, wrong)
  return wrong, audit_actions(s, wrong)
end

describe("orders that are cancelled, rerun and deleted by filter, seed " .. SEED, function()
  setup(function()
    actions.BATCH = 3
  end)

  it("lose and double no refund, and are changed only if they were counted", function()
    local wrong, changed = trade(250)
    assert.same({}, wrong)
    for name, count in pairs(changed) do
      assert.is_true(count >= 5, name)
    end
  end)

  it("are left charged and not shipped if the deletes are forced", function()
    assert.matches("was sold %d+ times, with", table.concat(trade(0, { force = true }), "\n"))
  end)
end)
