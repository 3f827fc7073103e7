-- What a loaded host spares the database. spec/protocol/pacing_spec.lua has when it does so.
-- These hosts poll once an hour, so a task that pacing overlooked would never start.
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local scene = require "spec.support.scene"
local source = require "moonq.internal.queue.source"

local s
before_each(function()
  s = scene.new()
  flow.read_committed(s.q, s.db)
end)

-- The payloads that are notified during `action`. They keep their order, so ours comes last.
local function notified(action)
  local db = source.borrow(host.connect(s.db))
  local _ <close> = db:listen "moonq_wake"
  action()
  s.q:query "notify moonq_wake, 'last'"
  local payloads = {}
  while payloads[#payloads] ~= "last" do
    table.insert(payloads, (assert(db:notification(20))))
  end
  table.remove(payloads)
  return payloads
end

local function notified_by(sql, ...)
  local values = table.pack(...)
  return notified(function()
    s.q:query(sql, table.unpack(values, 1, values.n))
  end)
end

describe("under a stream of single commits, a host", function()
  local COUNT = 1500

  local function stream()
    s.db:psql(([[
      do $$ begin
        for n in 1..%d loop
          perform moonq.enqueue('feed');
          commit;
          perform pg_sleep(0.001) where n %% 3 = 0;
        end loop;
      end $$]]):format(COUNT))
  end

  local worker
  before_each(function()
    worker = s:start({ feed = scene.EMPTY }, "--poll", "1h")
    s:await_idle(1)
  end)

  it("runs every task once, and writes several outcomes in each commit", function()
    stream()
    assert.equal("done 1: " .. COUNT, s:settle())
    local writes = s:value "select count(distinct finished_at) from moonq.tasks"
    assert(writes < COUNT / 3, writes .. " writes")
  end)

  it("writes what it has gathered when it is stopped", function()
    stream()
    worker:signal "TERM"
    assert.equal(0, worker:wait())
    assert.equal(0, s:value "select count(*) from moonq.tasks where status = 'running'")
    assert.equal(0, s:value "select count(*) from moonq.failures")
  end)
end)

it("a host lowers its flags for a crowd of tasks, and raises them once that has passed", function()
  s:start({ feed = scene.EMPTY }, "--poll", "1h")
  s:await_idle(1)
  local db = source.borrow(host.connect(s.db))
  local _ <close> = db:listen "moonq_wake"
  -- Each queue is notified by itself. A host that was slow to read them needs another crowd.
  local CROWD = "insert into moonq.tasks (type, queue) select 'feed', generate_series(1, 40)"
  eventually(function()
    s.q:query(CROWD)
    repeat
    until assert(db:notification(1), "it has not polled"):find " 12$"
    return true
  end)
  s:await(s:enqueue "feed", "done")
end)

it("a host runs a serial key in order, with one claim for each task", function()
  s:start({ feed = "return function(task) note('ran', task.payload) end" }, "--poll", "1h")
  s:await_idle(1)
  s.q:query [[
    insert into moonq.tasks (type, payload, serial_key)
    select 'feed', to_jsonb(n), 'key' from generate_series(1, 100) n]]
  assert.equal("done 1: 100", s:settle())
  for place, payload in ipairs(s:notes "ran") do
    assert.equal(place, payload)
  end
  -- Tokens count claims. Each outcome is announced by its reply and by a notification.
  local claims = s:value "select max(_token) - min(_token) + 1 from moonq.tasks"
  assert(claims < 150, claims .. " claims")
end)

it("a host starts a task that a trigger has enqueued in the commit of an outcome", function()
  s.db:psql [[
    create function public.follow() returns trigger language plpgsql as $$
    begin
      perform moonq.enqueue('feed', to_jsonb(new.payload::int + 1));
      return null;
    end $$;
    create trigger follow after update on moonq.tasks for each row
    when (new.status = 'done' and new.payload::int < 5) execute function public.follow()]]
  s:start({ feed = scene.EMPTY }, "--poll", "1h")
  s:await_idle(1)
  s:enqueue("feed", 1)
  assert.equal("done 1: 5", s:settle())
end)

describe("while the leader polls", function()
  local COMPLETE = [[
    select c.* from moonq.tasks t, moonq._complete(array[id], array[_token], null, null) c
    where id = $1]]
  local COMMIT = "select moonq._commit(id, _token, null, null) from moonq.tasks where id = $1"

  local function start(options)
    local id = s:enqueue("feed", {}, options)
    assert.equal(id, s.q:claim({ types = "feed" }).id)
    return id
  end

  before_each(function()
    host.connect(s.db):query "select moonq._arm('{feed}', null, null, polls => true)"
  end)

  it("a plain task is not notified", function()
    assert.same({}, notified_by "select moonq.enqueue('feed')")
  end)

  for writer, sql in pairs { host = COMPLETE, handler = COMMIT } do
    it(("a success that a %s writes is notified if it frees a task"):format(writer), function()
      assert.same({}, notified_by(sql, start()))

      local first = start { serial_key = "key" }
      local second = s:enqueue("other", {}, { serial_key = "key" })
      assert.same({ "awaited" }, notified_by(sql, first))
      assert.equal("pending", s.q:get(second).status)

      local needed = start()
      local dependant = s:enqueue("other", {}, { after = { needed } })
      assert.same({ "awaited" }, notified_by(sql, needed))
      assert.equal("pending", s.q:get(dependant).status)

      s.q:set_limit { type = "feed", concurrency = 1 }
      local limited, next_up = start(), s:enqueue "feed"
      assert.is_nil(s.q:claim { types = "feed" })
      assert.same({ "awaited" }, notified_by(sql, limited))
      assert.equal(next_up, s.q:claim({ types = "feed" }).id)
    end)
  end

  it("a parent that is suspended is notified", function()
    local SUSPEND = [[
      select moonq._settle(jsonb_build_array(
        jsonb_build_object('id', id, 'token', _token, 'verdict', 'await')
      )) from moonq.tasks where id = $1]]
    assert.same({ "awaited" }, notified_by(SUSPEND, start()))
  end)

  it("a new watcher is notified, and the outcome says that it had one", function()
    local id = start()
    assert.same({ "watched " .. id }, notified_by("select moonq.watch($1)", id))
    assert.equal(1, s.q:query(COMPLETE, id)[1].watched)
  end)
end)
