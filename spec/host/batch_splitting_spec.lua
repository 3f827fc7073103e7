-- Batches whose tasks go back to the queue: under a limit, and after a lost worker.
local process = require "spec.support.process"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"

-- As if the worker had stalled just after the claim that used up the rate.
local PASS_AN_HOUR_AFTER_SECOND_START = [[
  create table hours (nth integer primary key);
  insert into hours values (1);
  create function pass_an_hour() returns trigger language plpgsql as $$
  begin
    delete from public.hours;
    if found then
      update moonq._starts set started_at = started_at - interval '1 h';
      perform moonq._limits_changed('type', 'bulk', null);
    end if;
    return null;
  end $$;
  create constraint trigger pass_an_hour after insert on moonq._starts initially deferred
  for each row when (new.nth = 2) execute function pass_an_hour()]]

local function handler(settings, body)
  return ([[return { %s, run = function(batch) note("ran", #batch) %s end }]]):format(
    settings,
    body or ""
  )
end

local function start_embedded(s, source)
  local directory = scratch()
  scratch.write(directory .. "/bulk.lua", s:source(source))
  local program = ("require('moonq').connect(%q):work(%q)"):format(s.db.url, directory)
  return process.spawn { process.LUA, "-e", program }
end

local function start_host(s, source)
  return s:start({ bulk = source }, "--concurrency", "1", "--poll", "50ms")
end

for name, start in pairs { ["a host"] = start_host, ["q:work"] = start_embedded } do
  describe("a batch under a rate, in " .. name, function()
    local s

    before_each(function()
      s = scene.new()
    end)

    local function let_an_hour_pass()
      s.q:query "update moonq._starts set started_at = started_at - interval '1 h'"
      s.q:query "select moonq._limits_changed('type', 'bulk', null)"
    end

    local function await_pending(count)
      s:await_value(count, "select count(*) from moonq.tasks where status = 'pending'")
    end

    it("counts each run while it is split", function()
      s:enqueue_series("bulk", 4)
      local poisoned = [[assert(batch[#batch].payload ~= 4)]]
      start(s, handler("batch = {}, max_attempts = 1, limits = { { rate = '4/h' } }", poisoned))
      s:await_notes "ran"
      await_pending(4)
      assert.same({ 4 }, s:notes "ran")

      let_an_hour_pass()
      s:await_notes("ran", 3)
      await_pending(2)
      assert.same({ 4, 2, 2 }, s:notes "ran")

      let_an_hour_pass()
      assert.equal("done 1: 3, error 1: 1", s:settle())
      assert.same({ 4, 2, 2, 1, 1 }, s:notes "ran")
    end)

    it("counts the run that follows a rollback", function()
      s:enqueue_series("bulk", 3)
      local spoil = [[batch.db:query "select 1" if batch[3] then batch[3]:fail "No." end]]
      start(s, handler("batch = {}, transactional = true, limits = { { rate = '3/h' } }", spoil))
      s:await_notes "ran"
      await_pending(2)
      assert.same({ 3 }, s:notes "ran")
      let_an_hour_pass()
      assert.equal("done 1: 2, error 1: 1", s:settle())
    end)

    it("is given no more than the rate allows, however many gathered while it waited", function()
      s:enqueue_series("bulk", 2)
      start(s, handler "batch = { size = 4, wait = '1d' }, limits = { { rate = '2/h' } }")
      s:await_value(2, "select count(*) from moonq.tasks where status = 'running'")
      s:enqueue_series("bulk", 2)

      let_an_hour_pass()
      s:await_value(2, "select count(*) from moonq.tasks where status = 'done'")
      assert.equal("done 1: 2, pending 0: 2", s:tally())
      assert.same({ 2 }, s:notes "ran")
    end)

    it("is given no more than the rate allows, even if its worker stalls between claims", function()
      s.db:psql(PASS_AN_HOUR_AFTER_SECOND_START)
      s:enqueue_series("bulk", 4)
      start(s, handler "batch = { size = 4, wait = '1d' }, limits = { { rate = '2/h' } }")
      s:await_notes "ran"
      assert.equal(2, s:notes("ran")[1])
    end)

    it("counts a task that waited for the batch to fill only once", function()
      start(s, handler "batch = { size = 3, wait = '1d' }, limits = { { rate = '3/h' } }")
      for n = 1, 2 do
        s:await(s:enqueue("bulk", n), "running")
      end
      s:enqueue("bulk", 3)
      assert.equal("done 1: 3", s:settle())
      assert.same({ 3 }, s:notes "ran")
      assert.same({ 1, 2, 3 }, s:value "select array(select nth from moonq._starts order by 1)")
    end)
  end)
end

describe("the batch of a lost host", function()
  local s

  before_each(function()
    s = scene.new()
  end)

  local function lose(host)
    host:signal "KILL"
    host:wait()
    s:await_value(
      0,
      "select count(*) from pg_stat_activity where state = 'active'"
        .. " and datname = current_database() and pid <> pg_backend_pid()"
    )
    s.q:query "update moonq._workers set expires_at = now() - interval '1 s'"
    s.q:query "set statement_timeout = 0" -- or they are rescued a few at a time, and split further
    s.q:query "select moonq._rescue(1000, 1000)"
  end

  it("is halved until the task that is to blame runs alone, and only that one pays", function()
    s:enqueue_series("bulk", 4)
    local fatal = [[if batch[#batch].payload == 4 then note "fatal" hold "never" end]]
    for round, done in ipairs { 0, 2, 3 } do
      local host = start_host(s, handler("batch = {}, max_attempts = 1", fatal))
      s:await_notes("fatal", round)
      s:await_value(done, "select count(*) from moonq.tasks where status = 'done'")
      lose(host)
    end
    assert.same({ 4, 2, 2, 1, 1 }, s:notes "ran")
    assert.equal("done 1: 3, error 1: 1", s:tally())
  end)

  it("leaves a task that was waiting for it to fill its only attempt", function()
    local source = handler "batch = { wait = '1d' }, max_attempts = 1"
    local host = start_host(s, source)
    local id = s:await(s:enqueue "bulk", "running").id
    lose(host)
    assert.equal("pending 0: 1", s:tally())
    assert.equal("lost", s:kinds(id))
    start_host(s, source)
    assert.equal("done 1: 1", s:settle())
  end)
end)
