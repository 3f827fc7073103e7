-- How long the dashboard takes to answer with 2,000,000 tasks stored: first mostly done, then
-- mostly pending. An address's first request goes to a server that has only just started, and its
-- others to one that has finished counting. A search that was cut short is followed to its end.
local cleanup = require "spec.support.cleanup"
local core = require "moonq.core"
local eventually = require "spec.support.eventually"
local scale = require "spec.bench.scale"
local scratch = require "spec.support.scratch"
local web = require "spec.support.web"

local TASKS, ROUNDS = scale(2000000), 3
local FILL = scratch.read(assert(package.searchpath("spec.bench.dashboard", "?.sql")))

-- Each filter comes with a value that many tasks have, and one that few or none have.
local PAGES = [[
  / /?range=day /metrics /healthz /queues /failures /workers /schedules /limits
  /types /types?span=hour /tenants /tenants?type=type1 /tenants?queue=queue1 /signals /audit
  /edit/limit?type=type1 /tasks?status=pending&limited=true
  /tasks/ID /api/tasks/ID /confirm/retry?status=error /confirm/delete?id=ID /tasks
  /tasks?status=pending /tasks?status=waiting /tasks?status=running /tasks?status=done
  /tasks?status=error /tasks?status=cancelled /tasks?type=type1 /tasks?type=rare
  /tasks?queue=queue1 /tasks?queue=none /tasks?status=done&type=rare /tasks?status=pending&type=rare
  /tasks?status=pending&queue=none /tasks?parent_id=PARENT /tasks?parent_id=ID
  /tasks?limit_key=tenant7 /tasks?limit_key=none /tasks?serial_key=cart7 /tasks?serial_key=none
  /tasks?meta=region%3Deu /tasks?meta=region%3Dnone
  /tasks?created_after=2020-01-01T00:00:00Z /tasks?created_after=2100-01-01T00:00:00Z
  /tasks?created_before=2100-01-01T00:00:00Z /tasks?created_before=2020-01-01T00:00:00Z
  /tasks?status=pending&due=true /tasks?status=pending&later=true
  /tasks?status=error&error_cause=none]]
local SEARCHES = [[
  /tasks?payload=WELCOME /tasks?payload=none /tasks?error=refused /tasks?error=none
  /api/tasks/SHORT]]

--- Returns the seconds until the first answer, and until the page is full or the search at its end.
local function time(site, path)
  local started_at, found = core.now(), 0
  local body = site:body(path)
  local first = core.now() - started_at
  while body:find('id="searched"') and found < 50 do
    found = found + select(2, body:gsub("<tr data%-key", ""))
    body = site:body(web.unescape(body:match('rel="next" href="([^"]*)"')))
  end
  return first, core.now() - started_at
end

local function measure(db, rows)
  local _ <close> = cleanup.scope()
  local id = db:psql("select task_id from moonq.failures limit 1")
  local parent = db:psql("select parent_id from moonq.tasks where parent_id is not null limit 1")
  local ids, site = { ID = id, SHORT = id:sub(-8), PARENT = parent }, web.start(db)
  local function round()
    for _, row in ipairs(rows) do
      local first, whole = time(site, (row.page:gsub("%u+", ids)))
      table.insert(row.times, first)
      row.whole = math.max(row.whole, whole)
    end
  end
  round()
  for _, page in ipairs {
    "/?range=day",
    "/limits",
    "/types",
    "/types?span=hour",
    "/tenants",
    "/signals",
  } do
    eventually(function()
      return not site:text(page):lower():find("counting")
    end, 120)
  end
  for _ = 1, ROUNDS do
    round()
  end
end

return function(db)
  local rows = {}
  for _, pages in ipairs { PAGES, SEARCHES } do
    for page in pages:gmatch("%S+") do
      table.insert(rows, { page = page, is_search = pages == SEARCHES, times = {}, whole = 0 })
    end
  end
  for _, bulk in ipairs { "done", "pending" } do
    local _ <close> = cleanup.scope()
    local session = db:session()
    session:write(("\\set count %d\n\\set bulk %s\n%s"):format(TASKS, bulk, FILL))
    session:close_stdin()
    assert(session:wait(900) == 0, session)
    measure(db, rows)
  end
  for _, row in ipairs(rows) do
    table.sort(row.times)
    row.slowest, row.median = row.times[#row.times], row.times[#row.times // 2 + 1]
  end
  return rows
end
