-- bystander.lua URL: enqueues a task and waits for it, with a pause after each, until it is killed.
-- Prints the milliseconds that each took.
local moonq = require "moonq"
local now = require("moonq.core").now

local q <close> = assert(moonq.connect(arg[1]))

local function milliseconds_for_a_task()
  local started_at = now()
  assert(q:wait(q:enqueue("plain"), 30), "a task was held up for 30 s")
  return (now() - started_at) * 1000
end

io.stdout:setvbuf("line")
milliseconds_for_a_task()
print("ready")
while true do
  print("waited " .. milliseconds_for_a_task())
  moonq.sleep(0.01)
end
