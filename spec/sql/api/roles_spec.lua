local database = require "spec.support.database"
local flow = require "spec.support.flow"
local host = require "spec.support.host"

local q, db

before_each(function()
  q, db = flow.start()
end)

local ID = "'00000000-0000-0000-0000-000000000001'"

local function jobs(names)
  return " " .. names .. " "
end

local PRODUCE, READ = jobs "producer worker admin", jobs "reader worker admin"
local WORK, ADMINISTER, NOBODY = jobs "worker admin", jobs "admin", jobs ""
local CANCEL, SCHEDULE = jobs "canceller admin", jobs "scheduler admin"

local WHO_MAY = {
  ["insert into moonq.tasks (type, serial_key) values ('a', 'k') returning id"] = PRODUCE,
  ["insert into moonq.tasks (type) values ('a') on conflict (id) do nothing"] = PRODUCE,
  ["select moonq.enqueue('a', unique_key => 'k', after => array[" .. ID .. "::uuid])"] = PRODUCE,
  ["select moonq.publish('topic')"] = PRODUCE,
  ["select moonq.signal(" .. ID .. ", 'go')"] = PRODUCE,
  ["select id, status, progress, user_message, result from moonq.tasks"] = PRODUCE .. READ,
  ["select id, status from moonq.tasks"] = PRODUCE .. READ .. CANCEL,
  ["select payload from moonq.tasks"] = READ,
  ["select payload from moonq.schedules"] = READ,
  ["select error from moonq.tasks"] = READ,
  ["select * from moonq.failures"] = READ,
  ["select * from moonq.stats"] = READ,
  ["select id from moonq.tasks for update skip locked"] = WORK,
  ["update moonq.tasks set status = 'done' where false"] = WORK,
  ["call moonq._sweep(0, 15, true, 2000, null, null, null, null, null)"] = WORK,
  ["select moonq.cancel(gen_random_uuid())"] = CANCEL,
  ["select moonq.retry(gen_random_uuid())"] = ADMINISTER,
  ["select moonq.pause('q')"] = ADMINISTER,
  ["select moonq.resume('q')"] = ADMINISTER,
  ["select moonq.schedule('s', '@yearly', 'a')"] = SCHEDULE,
  ["select moonq.unschedule('s')"] = SCHEDULE,
  ["select moonq.set_limit('a', concurrency => 1)"] = ADMINISTER,
  ["select moonq.set_retention(done => '1 day')"] = ADMINISTER,
  ["delete from moonq.tasks where type = 'a'"] = ADMINISTER,
  ["insert into moonq.tasks (type, status) values ('a', 'done')"] = NOBODY,
  ["update moonq.tasks set payload = '{}'"] = NOBODY,
  ["delete from moonq.failures"] = NOBODY,
  ["truncate moonq.tasks"] = NOBODY,
  ["create table moonq.mine ()"] = NOBODY,
  ["select moonq.grant(current_user, 'admin')"] = NOBODY,
  ["select moonq.revoke(current_user, 'admin')"] = NOBODY,
}

local function role_for(...)
  local role = db:create_role()
  for _, job in ipairs { ... } do
    q:query("select moonq.grant($1, $2)", role, job)
  end
  return role
end

local function assert_has_just(job, role)
  q:query("insert into moonq.tasks (id, type) values (" .. ID .. ", 'b')")
  local user = flow.connect(db, role)
  for sql, allowed in pairs(WHO_MAY) do
    if allowed:find(jobs(job), 1, true) then
      user:query(sql)
    else
      flow.refuses("permission denied", user, sql)
    end
  end
end

for _, job in ipairs { "producer", "reader", "worker", "canceller", "scheduler", "admin" } do
  it(("the %s role can do its job and no more"):format(job), function()
    assert_has_just(job, role_for(job))
  end)
end

it("PUBLIC gets nothing, even if it is let into the schema", function()
  assert_has_just("none", role_for())
  assert.equal(
    0,
    flow.count(
      q,
      [[pg_proc where pronamespace = 'moonq'::regnamespace
    and has_function_privilege('public', oid, 'execute')]]
    )
  )
  assert.equal(
    0,
    flow.count(
      q,
      [[pg_class where relnamespace = 'moonq'::regnamespace
    and has_table_privilege('public', oid, 'select, insert, update, delete, truncate')]]
    )
  )
end)

it("every function that runs as the owner pins its search_path", function()
  local definers = "pg_proc where pronamespace = 'moonq'::regnamespace and prosecdef"
  local pinned = definers .. " and 'search_path=pg_catalog, pg_temp' = any (proconfig)"
  assert.is_true(flow.count(q, definers) > 0)
  assert.equal(flow.count(q, definers), flow.count(q, pinned))
end)

it("revoke takes one job away and leaves the others", function()
  local role = role_for("admin", "producer")
  q:query("select moonq.revoke($1, 'admin')", role)
  assert_has_just("producer", role)
end)

it("grants survive a migration that makes a function anew", function()
  local role = role_for("producer")
  db:psql("drop function moonq.publish")
  db:psql("\\i sql/functions/cron/topics.sql\nselect moonq._secure()")
  assert_has_just("producer", role)
end)

it("the narrow jobs can be revoked after their records are lost, and work from Lua", function()
  local canceller, scheduler = role_for("canceller", "producer"), role_for("scheduler")
  assert.is_true(flow.connect(db, canceller):cancel(q:enqueue("a")))
  flow.connect(db, scheduler):schedule("s", "@yearly", "a")
  q:query("delete from moonq._grants")
  q:query(
    "select moonq.revoke($1, 'canceller'), moonq.revoke($2, 'scheduler')",
    canceller,
    scheduler
  )
  assert_has_just("producer", canceller)
  flow.refuses("permission denied", flow.connect(db, scheduler), "select moonq.unschedule('s')")
end)

it("grant refuses an unknown job or role", function()
  flow.refuses("canceller, scheduler or admin", q, "select moonq.grant('postgres', 'boss')")
  flow.refuses("there is no role 'nobody'", q, "select moonq.grant('nobody', 'reader')")
end)

it("the module enqueues as a producer and claims as a worker", function()
  local producer = flow.connect(db, role_for("producer"))
  local ids = producer:enqueue_many {
    { type = "feed", payload = {}, unique_key = "k" },
    { type = "feed", payload = {} },
  }
  ids[3] = producer:enqueue("feed", {})
  assert.same(ids, flow.drain(flow.connect(db, role_for("worker")), "feed"))
end)

it("a host does everything under the worker role", function()
  local id = q:enqueue("parent", {}, { serial_key = "k" })
  q:query("select moonq.signal($1, 'go', '2')", id)
  host.start({ url = db:url_with { user = role_for("worker") } }, {
    parent = [[return {
      cron = "@yearly", topics = { "born" }, limits = { { rate = "100/s", per_key = true } },
      run = function(task)
        task:progress(0.5, "half")
        local one = task:step("one", function() return 1 end)
        task:sleep("nap", 0.01)
        local child = task:spawn("child", "child", {})
        return one + task:wait_signal("go", 60) + task:await(child)
      end }]],
    child = [[return { transactional = true, backoff = 0, run = function(task)
      return assert(task.attempt == 2) and 4
    end }]],
  })
  flow.until_count(1, q, "moonq.tasks where id = $1 and result = '7'", id)
end)

describe("migrating needs no superuser,", function()
  local function assert_migrates_after(grant)
    local bare = database.create { empty = true }
    local owner, worker = bare:create_role(), bare:create_role()
    bare:psql((grant:gsub("%u+", { DATABASE = bare.name, OWNER = owner })))
    local own = flow.connect(bare, owner)
    own:migrate()
    own:query("select moonq.grant($1, 'worker')", worker)
    assert.same({ own:enqueue("feed", {}) }, flow.drain(flow.connect(bare, worker), "feed"))
  end

  it("just the right to create a schema", function()
    assert_migrates_after("grant create on database DATABASE to OWNER")
  end)

  it("or an empty schema of one's own", function()
    assert_migrates_after("create schema moonq authorization OWNER")
  end)
end)
