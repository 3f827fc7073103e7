-- The workloads about workflows, as workloads.lua lists them. Their peer is DBOS.
local drain = require "spec.bench.drain"
local flow = require "spec.bench.flow"
local peer = require("spec.bench.peers").measure
local scale = require "spec.bench.scale"

local workflows = {}

local STEPPING = [[return function(task)
  local sum = 0
  for n = 1, task.payload.steps do
    sum = sum + task:step("step " .. n, function() return 1 end)
  end
  return sum
end]]

-- Each turn suspends the task, as a wait for the next message would, and so ends in a replay.
local TURNING = [[return function(task)
  local turns = task.payload.turns or 0
  for n = 1, 50 do
    turns = turns + task:step("answer " .. n, function() return 1 end)
    task:sleep("pause " .. n, 0.000001)
    if turns == task.payload.count then
      return turns
    end
  end
  task:restart { count = task.payload.count, turns = turns }
end]]

-- DBOS is not timed until its first workflow starts, so a host's start is left out too.
local SINCE_FIRST_START = [[
  select date_part('epoch', max(finished_at) - min(started_at)) as seconds from moonq.tasks]]

-- Runs `count` workflows, each of which must end with this result. Returns the seconds.
local function run(db, handler, count, payload, result)
  db:migrate()
  drain.insert(db, count, { payload = "'" .. payload .. "'" })
  local seconds, _, left = drain.time(db, { handlers = { plain = handler }, seconds = 120 })
  assert(left == 0, "the workflows did not end in 120 s")
  drain.expect(db, count, ("moonq.tasks where result = '%d'"):format(result))
  return seconds
end

local function step_rate(db, count, steps)
  run(db, STEPPING, count, ('{"steps": %d}'):format(steps), steps)
  drain.expect(db, count * steps, "moonq.steps")
  return { per_second = count * steps / db.q:query(SINCE_FIRST_START)[1].seconds }
end

local function many_workflows(db)
  return step_rate(db, scale(2000, 50), 10)
end

local function long_workflow(db)
  return step_rate(db, 1, scale(1000, 50))
end

local function children_in_turn(db)
  return { per_second = scale(200) / flow.awaits(200)(db).seconds }
end

local function turns(count)
  return function(db)
    return { seconds = run(db, TURNING, 1, ('{"count": %d}'):format(scale(count)), scale(count)) }
  end
end

workflows.steps = {
  name = "steps",
  title = "the steps of 2,000 workflows with 10 each",
  { "moonq", many_workflows },
  peer("dbos", "manyWorkflows", 2000, { steps = 10 }),
  must = { { "per_second", least = 3.5, over = "steps/dbos" } },
  aim = { { "per_second", least = 8, over = "steps/dbos" } },
}

workflows.long = {
  name = "long-workflow",
  title = "the steps of one workflow with 1,000",
  { "moonq", long_workflow },
  peer("dbos", "longWorkflow", 1000),
  must = { { "per_second", least = 1, over = "baseline", noise = 0.1 } },
  targets = { { "per_second", least = 4, over = "long-workflow/dbos" } },
}

workflows.children = {
  name = "children",
  title = "a workflow that spawns and awaits 200 children in turn (DBOS runs them in its process)",
  { "moonq", children_in_turn },
  peer("dbos", "children", 200),
  must = { { "per_second", least = 0.8, over = "children/dbos" } },
  aim = { { "per_second", least = 1.5, over = "children/dbos" } },
}

workflows.restarts = {
  name = "restarts",
  title = "a workflow of 4,000 turns that restarts every 50, and one of 400",
  { "large", turns(4000), alone = true, once = true },
  { "small", turns(400), alone = true, once = true },
  must = { { "seconds", most = 12, over = "restarts/small" } },
}

return workflows
