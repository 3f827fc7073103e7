-- How long the dashboard's pages take with 2,000,000 tasks stored: first mostly done, then mostly
-- pending. Each page's first request goes to a server that has only just started, and its others
-- to one that has finished counting.
local cleanup = require "spec.support.cleanup"
local core = require "moonq.core"
local eventually = require "spec.support.eventually"
local scale = require "spec.bench.scale"
local scratch = require "spec.support.scratch"
local web = require "spec.support.web"

local TASKS, ROUNDS = scale(2000000), 4
local FILL = scratch.read(assert(package.searchpath("spec.bench.dashboard", "?.sql")))

-- stylua: ignore
local PAGES = {
  "/", "/?range=day", "/metrics", "/queues", "/failures", "/workers", "/schedules", "/limits",
  "/tasks/ID", "/api/tasks/ID", "/tasks", "/tasks?status=pending", "/tasks?status=waiting",
  "/tasks?status=running", "/tasks?status=done", "/tasks?status=error", "/tasks?status=cancelled",
  "/tasks?type=rare", "/tasks?queue=none", "/tasks?error=none", "/tasks?status=done&type=rare",
  "/tasks?status=pending&type=rare", "/tasks?status=pending&queue=none", "/healthz",
}

local function measure(db, times)
  local _ <close> = cleanup.scope()
  local id = db:psql("select task_id from moonq.failures limit 1")
  local site = web.start(db)
  local function round()
    for _, page in ipairs(PAGES) do
      local started_at = core.now()
      site:body((page:gsub("ID", id)))
      table.insert(times[page], core.now() - started_at)
    end
  end
  round()
  eventually(function()
    return not site:text("/?range=day"):lower():find("counting")
  end, 120)
  for _ = 1, ROUNDS do
    round()
  end
end

return function(db)
  local times, results = {}, {}
  for _, page in ipairs(PAGES) do
    times[page] = {}
  end
  for _, bulk in ipairs { "done", "pending" } do
    local _ <close> = cleanup.scope()
    local session = db:session()
    session:write(("\\set count %d\n\\set bulk %s\n%s"):format(TASKS, bulk, FILL))
    session:close_stdin()
    assert(session:wait(900) == 0, session)
    measure(db, times)
  end
  for i, page in ipairs(PAGES) do
    local sorted = times[page]
    table.sort(sorted)
    results[i] = { page = page, slowest = sorted[#sorted], median = sorted[#sorted // 2 + 1] }
  end
  return results
end
