-- Calls that both `moonq` and `moonq.client` must refuse, in the same words and in any Lua.
-- Returns a line for each, with its code and message.
local q, array = ...

local ID = "01890000-0000-7000-8000-000000000000"

local cycle, deep = { a = {} }, {}
cycle.a.b = cycle
for _ = 1, 200 do
  deep = { deep }
end

local calls = {
  { "enqueue" },
  { "enqueue", "" },
  { "enqueue", "a\0b" },
  { "enqueue", "\237\160\128" },
  { "enqueue", ("é"):rep(128) },
  { "enqueue_many", "feed" },
  { "enqueue_many", { { type = "feed" }, { type = "feed", delay = "soon" } } },
  { "enqueue_many", { { type = "feed" }, [3] = { type = "feed" } } },
  { "publish", 7 },
  { "publish", "topic", {}, { delay = 1 } },
  { "publish", "topic", { print } },
  { "signal", "7", "go" },
  { "signal", ID },
  { "signal", ID, "go", 0 / 0 },
  { "signal", ID, "go" },
  { "get", ID .. "' or true --" },
}

for _, settings in ipairs {
  "soon",
  { priorty = 1 },
  { priority = 1.5 },
  { priority = 2147483648 },
  { delay = "5 parsecs" },
  { delay = 1, run_at = 1 },
  { run_at = "2026-02-30" },
  { unique_for = "1m" },
  { after = { "x" } },
  { meta = { 1 } },
  { meta = array() },
  { meta = { path = ("/"):rep(4090) } },
} do
  calls[#calls + 1] = { "enqueue", "feed", {}, settings }
end

for _, payload in ipairs {
  { items = { { price = 0 / 0 } } },
  { ["odd key"] = -math.huge },
  { [("é"):rep(40)] = print },
  { io.stdout },
  { text = "a\0" },
  { text = "é\192\128" },
  { text = "\237\160\128" },
  { text = "\244\144\128\128" },
  { text = "😀\240\159\152" },
  { ["\255"] = 1 },
  { 1, name = 2 },
  { [2] = 1 },
  { 1, 2, [4] = 1 },
  { [0] = 1 },
  { [1.5] = 1 },
  { [true] = 1 },
  array { name = 1 },
  cycle,
  deep,
  ("x"):rep(16 * 1024 * 1024),
} do
  calls[#calls + 1] = { "enqueue", "feed", payload }
end

local lines = {}
local function expect_refusal(...)
  local ok, problem = pcall(...)
  assert(not ok, "call " .. #lines + 1 .. " was accepted")
  lines[#lines + 1] = assert(problem.code, problem) .. ": " .. problem
end

for _, call in ipairs(calls) do
  expect_refusal(q[call[1]], q, call[2], call[3], call[4])
end
expect_refusal(q.enqueue, "feed")
expect_refusal(array, 7)
return table.concat(lines, "\n")
