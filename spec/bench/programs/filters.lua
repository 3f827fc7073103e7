-- filters.lua URL: times a page of `q:list` for each filter, and prints the figures as JSON.
local core = require "moonq.core"
local json = require "moonq.json"
local moonq = require "moonq"
local problems = require "moonq.internal.operating.problems"

local TRIES = 3

local q <close> = assert(moonq.connect(arg[1]))

local function milliseconds(call, ...)
  local started_at = core.now()
  call(...)
  return (core.now() - started_at) * 1000
end

-- Filters that match most tasks, a few old ones, and none.
local function filters()
  local now = os.time()
  local parent = q:query("select parent_id from moonq.tasks where parent_id is not null limit 1")
  -- stylua: ignore
  return {
    {}, { status = "done" }, { status = "error" }, { status = "pending" }, { status = "waiting" },
    { status = "running" }, { status = "cancelled" },
    { type = "type1" }, { type = "rare" }, { queue = "queue1" }, { queue = "none" },
    { type = "type1", queue = "queue2" }, { status = "error", type = "rare" },
    { parent_id = parent[1].parent_id }, { limit_key = "tenant12" }, { limit_key = "none" },
    { serial_key = "line50" }, { meta = "user=20" }, { meta = "region=eu" }, { meta = "user=none" },
    { created_after = now - 3600 }, { created_after = now + 3600 },
    { created_before = now - 80000 },
    { created_after = now - 50000, created_before = now - 40000, type = "rare" },
    { payload = "user7@" }, { payload = "none" }, { error = "refused" }, { error = "none" },
  }
end

local function name_of(filter)
  local words = {}
  for name, value in pairs(filter) do
    local is_time = type(value) == "number"
    table.insert(
      words,
      name
        .. (
          name == "parent_id" and ""
          or "=" .. (is_time and (value - os.time() + 1800) // 3600 .. "h" or value)
        )
    )
  end
  table.sort(words)
  return words[1] and table.concat(words, " ") or "all"
end

local function median_ms(...)
  local times = {}
  for i = 1, TRIES do
    times[i] = milliseconds(...)
  end
  table.sort(times)
  return times[TRIES // 2 + 1]
end

local figures = { slowest_ms = 0, slowest_text_ms = 0 }
for _, filter in ipairs(filters()) do
  local taken = median_ms(q.list, q, filter)
  local slowest = (filter.payload or filter.error) and "slowest_text_ms" or "slowest_ms"
  figures["ms of " .. name_of(filter)], figures[slowest] = taken, math.max(figures[slowest], taken)
end
figures.problems_ms = median_ms(problems.list, q._source)
figures.backlog_ms = median_ms(q.explain_backlog, q, { queue = "queue1" })
print(json.encode(figures))
