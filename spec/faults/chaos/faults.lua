-- The faults. Each gets the world, a host's seat in it, and a chance from 0 to 1, which is all the
-- luck that it may use: so a seed gives the same faults however the timing falls.
local LEASE = require("spec.faults.chaos.world").LEASE
local confined = require "spec.support.confined"
local core = require "moonq.core"
local diary = require "spec.faults.chaos.handlers._diary"
local process = require "spec.support.process"

local KILLED = 128 + 9

local BAIT = [[
  with bait as (
    insert into moonq.tasks (type, payload, priority)
    select unnest($1::text[]), $2, 2 from generate_series(1, $3)
    returning id, type
  ) insert into promised select id, type from bait]]

local SAGA = [[
  insert into sagas
  select moonq.enqueue(
    'saga', jsonb_build_object('steps', $1::int, 'items', jsonb_agg(md5(n::text))), priority => 2
  ), $1
  from generate_series(1, 20 * $1) n
  returning task]]

local HAS_FAILED = "select from moonq.tasks where id = $1 and status = 'error'"

-- Written for the indexes: with IN or LIMIT, it would read the whole of a long storm's table.
local NOT_TAKEN_OVER = [[
  select from moonq.tasks where _worker = $1 and type = 'transactional'
    and (status = 'running' or status = 'pending') having count(*) > 0]]

local TERMINATE = [[
  select count(pg_terminate_backend(pid)) from pg_stat_activity
  where backend_type = 'client backend' and pid <> pg_backend_pid() and pid % 3 = $1::int]]

local LOCK = "set lock_timeout = '3s'; begin; lock moonq.tasks; select pg_sleep(%f); commit;\n"

-- Gives a fault something to strike.
local function bait(world, types, payload, count)
  world:ask(BAIT, types, payload, count)
end

local function bait_commits(world)
  bait(world, { "transactional", "plain" }, { n = 1 }, 20)
end

local function signal(worker, name)
  return worker:running() and process.kill(worker.pid, name)
end

local function kill(_, seat)
  seat.host.may_exit_with[KILLED] = true
  signal(seat.host, "KILL")
  seat.host:wait()
end

-- Half of them, since any one is likely to be idle.
local function some_runners(seat, chance)
  local runners = seat.host:children()
  local first = math.floor(chance * #runners / 2) + 1
  return { table.unpack(runners, first, math.min(first + #runners // 2, #runners)) }
end

-- As often as not, for longer than a lease.
local function freeze(world, worker, pids, chance)
  for _, pid in ipairs(pids) do
    process.kill(pid, "STOP")
  end
  world:later(chance * 2 * LEASE, function()
    for _, pid in ipairs(worker:running() and worker:children() or {}) do
      process.kill(pid, "CONT")
    end
    signal(worker, "CONT")
  end)
end

local function cut_for(world, seat, seconds)
  world:later(seconds, function()
    seat.link:restore()
    seat.link:drop()
  end)
end

-- Holds back the commit of a task of the type "transactional". Undos commit in the same way, but
-- their results name no run.
local function catch_commit(world, seat)
  local before = seat.link:held()
  seat.link:hold('moonq%._commit%(.*"run"')
  for _ = 1, 200 do
    bait_commits(world)
    if world:pass(0.3, function()
      return seat.link:held() > before
    end) then
      return
    end
  end
  error("this host never tried to commit a task: " .. tostring(seat.host))
end

local function let_faults_pass(world)
  world:pass(math.huge, function()
    return not world.agenda[1]
  end)
end

-- As VACUUM FULL does, and at times for longer than a host waits for a claim.
local function lock_table(world, _, chance)
  local seconds, session = 6 * chance ^ 3, world.db:session()
  session:write(LOCK:format(seconds))
  session:close_stdin()
  world:later(seconds, function() end)
end

-- Makes a costly fault happen only the 1st, 4th, 16th... time that it is dealt.
local function seldom(strike)
  local dealt, due = 0, 1
  return function(world)
    dealt = dealt + 1
    if dealt >= due then
      due = 4 * dealt
      let_faults_pass(world)
      strike(world)
    end
  end
end

local function fail_over(world)
  world:fail_over()
end

-- No other fault strikes meanwhile, so every outcome of this spell should be written promptly.
local function fail_large_workflow(world)
  local since = core.now()
  local saga = world:ask(SAGA, math.min(world.size // 10, 1000)).task
  repeat
    bait(world, { "plain" }, { n = 1 }, 8)
    world:pass(0.2)
  until world:ask(HAS_FAILED, saga) or core.now() > since + 120
  diary.note { event = "calm", payload = { since = since } }
end

-- Waits until some host is running a program. Returns its seat, the runner and the reaper.
local function catch_program(world)
  let_faults_pass(world)
  local function find_reaper()
    for _, seat in ipairs(world.seats) do
      for _, runner in ipairs(seat.host:running() and seat.host:children() or {}) do
        local reaper = process.children(runner)[1]
        if reaper and #process.tree(reaper) > 2 then
          return { seat, runner, reaper }
        end
      end
    end
  end
  for _ = 1, 60 do
    bait(world, { "program" }, { n = 1, seconds = 1 }, 2)
    local found = world:pass(1, find_reaper)
    if found then
      return table.unpack(found)
    end
  end
  error("no host ever ran a program")
end

local function shut_down(_, seat)
  seat.host.may_exit_with[0] = true
  signal(seat.host, "TERM")
end

local function terminate_all(world)
  local host = catch_program(world).host
  host.may_exit_with[0] = true
  for _, pid in ipairs(process.tree(host.pid)) do
    process.kill(pid, "TERM")
  end
end

-- As the kernel does when memory runs out.
local function kill_with_reaper(world)
  local _, runner, reaper = catch_program(world)
  process.kill_together { runner, reaper }
end

-- The seat's next host has few of these, and lasts until another fault ends it.
local function confine(resource, count)
  return function(world, seat)
    seat.confinement = confined[resource](count)
    if not seat.confinement then
      return print(("          this machine can't limit %s"):format(resource))
    end
    local old = seat.host
    shut_down(world, seat)
    let_faults_pass(world)
    world:pass(10, function()
      return seat.host ~= old and seat.host.stderr:find(" started ")
    end)
    seat.confinement = nil
    bait(world, { "program", "shared_program" }, { n = 1, seconds = 0.3 }, 16)
    world:pass(0.5)
  end
end

-- A dead host's last commits and outcomes arrive after its tasks have gone to others. Nothing but
-- the fence stops them. Earlier faults are let pass first, since they could drop what is held.
local function deliver_stale_writes(world, seat, chance)
  let_faults_pass(world)
  catch_commit(world, seat)
  for _, request in ipairs { "commit", "complete", "settle", "progress", "save_step", "spawn" } do
    seat.link:hold("moonq%._" .. request)
  end
  bait_commits(world)
  world:pass(0.1)
  local lease = world:ask("select id from moonq._workers where name like $1", "%:" .. seat.host.pid)
  kill(world, seat)
  world:pass(10 * LEASE, function()
    return not (lease and world:ask(NOT_TAKEN_OVER, lease.id))
  end)
  world:pass(chance * 0.2)
  seat.link:deliver()
  world:pass(0.3)
end

return {
  { "host killed", kill },
  { "host shut down", shut_down },
  { "SIGTERM to every process", terminate_all },
  { "runner and reaper killed", kill_with_reaper },
  { "few processes", confine("processes", 20) },
  { "few descriptors", confine("descriptors", 36) },
  { "large workflow, if due", seldom(fail_large_workflow) },
  {
    "supervisor frozen",
    function(world, seat, chance)
      freeze(world, seat.host, { seat.host.pid }, chance)
    end,
  },
  {
    "whole host frozen",
    function(world, seat, chance)
      freeze(world, seat.host, { seat.host.pid, table.unpack(seat.host:children()) }, chance)
    end,
  },
  {
    "runners killed",
    function(_, seat, chance)
      for _, runner in ipairs(some_runners(seat, chance)) do
        process.kill(runner, "KILL")
      end
    end,
  },
  {
    "runners frozen",
    function(world, seat, chance)
      freeze(world, seat.host, some_runners(seat, chance), chance)
    end,
  },
  {
    "connections dropped",
    function(world, seat, chance)
      seat.link:drop()
      world:ask(TERMINATE, math.floor(chance * 3))
    end,
  },
  {
    "network silent",
    function(world, seat, chance)
      seat.link:swallow()
      cut_for(world, seat, chance * 2 * LEASE)
    end,
  },
  {
    "replies lost",
    function(world, seat)
      for _, request in ipairs { "claim", "commit", "complete", "settle", "save_step" } do
        seat.link:lose_reply("moonq%._" .. request)
      end
      cut_for(world, seat, 1)
    end,
  },
  {
    "PostgreSQL crashed",
    function(world)
      world:outage(function()
        world.server:restart("immediate")
      end)
    end,
  },
  { "table locked", lock_table },
  {
    "link slow",
    function(world, seat, chance)
      seat.link:throttle(5e3 + chance * 1e5)
      world:later(LEASE, function()
        seat.link:restore()
      end)
    end,
  },
  { "failover, if due", seldom(fail_over) },
  { "stale writes delivered", deliver_stale_writes },
}
