-- The program of program.lua and shared_program.lua. Some runs outlast a lease, so one that
-- survived its host would show.
local diary = require "spec.faults.chaos.handlers._diary"
local json = require "moonq.json"

local task =
  { id = os.getenv("MOONQ_TASK_ID"), type = "program", payload = json.decode(io.read("a")) }
local linger, finish = diary.start(task)
local seconds = task.payload.seconds or task.payload.n % 7 == 0 and 4
linger(os.getenv("MOONQ_ATTEMPT") == "1" and seconds or 0.01)
print(json.encode(finish()))
