-- round_trips.lua URL SECONDS: enqueues a task and waits for it, again and again. Prints the rate.
local moonq = require "moonq"
local now = require("moonq.core").now

local q <close> = assert(moonq.connect(arg[1]))

local function round_trip()
  local task = assert(q:wait(q:enqueue("other"), 30))
  assert(task.status == "done", task.status)
end

round_trip()
local count, started_at = 0, now()
while now() - started_at < tonumber(arg[2]) do
  round_trip()
  count = count + 1
end
print(count / (now() - started_at))
