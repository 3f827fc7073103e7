-- storm(world, seed, tasks) deals faults for as long as the producers work, and each kind at least
-- once. Then it lets the hosts finish what they can, and stops them.
local core = require "moonq.core"
local faults = require "spec.faults.chaos.faults"
local process = require "spec.support.process"
local HOME = require("spec.faults.chaos.world").HOME

local PRODUCERS, TASKS_A_SECOND, LEAST_SECONDS = 2, 800, 8
local STUCK_AFTER = 30

-- Undos are enqueued a portion at a time, so those that are still to come count too.
local UNFINISHED = [[
  select (select count(*) from moonq.tasks where status in ('pending', 'running', 'waiting'))
    + (select count(*) from moonq._undoing join moonq._steps using (task_id)
      where undo is not null and undo_id is null and forgotten = 0)
    + (select count(*) from moonq._schedules where next_at <= now()) as count, now()::text]]

local function start_producers(world, seed, tasks)
  local producers, seconds = {}, math.max(tasks / TASKS_A_SECOND, LEAST_SECONDS)
  for i = 1, PRODUCERS do
    local program = HOME .. "/producer.lua"
    producers[i] =
      process.spawn { process.LUA, program, i, seed, tasks / PRODUCERS, seconds, env = world.env }
  end
  return producers
end

local function have_ended(producers)
  for _, producer in ipairs(producers) do
    if producer:running() then
      return false
    end
    assert(producer.code == 0, producer)
  end
  return true
end

local function deal_faults(world, producers)
  local started_at, deck, dealt = core.now(), {}, 0
  while dealt < #faults or not have_ended(producers) do
    deck = deck[1] and deck or { table.unpack(faults) }
    local name, strike = table.unpack(table.remove(deck, math.random(#deck)))
    local seat = math.random(#world.seats)
    print(("%6.1f s  %-24s seat %d"):format(core.now() - started_at, name, seat))
    strike(world, world.seats[seat], math.random())
    world:pass(0.1 + math.random() * 0.5)
    dealt = dealt + 1
  end
  return dealt
end

-- Returns the database's time at which nothing was left to do, or nothing had got done for long.
local function calm_down(world)
  local least, deadline = math.huge, nil
  while true do
    local asked_at = core.now()
    local left = world:ask(UNFINISHED)
    if left.count < least then
      least, deadline = left.count, core.now() + STUCK_AFTER
    end
    if left.count == 0 and not world.agenda[1] or core.now() > deadline then
      return left.now
    end
    world:pass(math.max(0.2, 10 * (core.now() - asked_at))) -- a large backlog is costly to count
  end
end

return function(world, seed, tasks)
  math.randomseed(seed)
  world.size = tasks
  for _, seat in ipairs(world.seats) do
    seat.host:wait_for("started")
  end
  local dealt = deal_faults(world, start_producers(world, seed, tasks))
  local calm_at = core.now()
  world.ended_at = calm_down(world)
  print(("%d faults; the queue came to rest %.1f s later"):format(dealt, core.now() - calm_at))
  for _, seat in ipairs(world.seats) do
    seat.host:destroy()
  end
  assert(world.bystander:running(), world.bystander)
  world.bystander:destroy()
end
