--- /metrics, in Prometheus' text format.
local census = require "moonq.internal.web.census"
local problems = require "moonq.internal.operating.problems"
local store = require "moonq.internal.web.store"
local tally = require "moonq.internal.web.tally"

-- stylua: ignore
local FAMILIES = {
  { "database_up", "gauge", "Whether the database answered this scrape." },
  { "problems", "gauge", "How many problems of this kind moonq doctor would report." },
  { "workers", "gauge", "Hosts and module workers with a live lease." },
  { "worker_slots", "gauge", "The concurrency of the live hosts together." },
  { "tasks", "gauge", "Stored tasks." },
  { "tasks_due", "gauge", "Pending tasks whose time has come, but for the limited ones." },
  { "oldest_due_age_seconds", "gauge", "How long the oldest due task had been due, or 0." },
  { "tasks_limited", "gauge", "Pending tasks whose time has come, held by a per-key limit." },
  { "oldest_limited_age_seconds", "gauge", "How long ago the oldest one's time came, or 0." },
  { "at_limit", "gauge", "Whether due tasks wait for a limit on their whole type or queue." },
  { "served", "gauge", "Whether a live worker serves this type in this queue." },
  { "queue_paused", "gauge", "Whether the queue is paused." },
  { "figure_age_seconds", "gauge", "How long ago this figure was read from the database." },
  { "tasks_finished_total", "counter", "Tasks that finished, by how." },
  { "attempts_failed_total", "counter", "Attempts that failed, by kind." },
  { "task_duration_seconds", "histogram", "How long all of a done or failed task's attempts ran." },
  { "task_wait_seconds", "histogram", "From when a done task was last due to its claim." },
}

local MOST_GROUPS = 200
local OUTCOMES = { "done", "error", "cancelled" }
local KINDS = { "error", "timeout", "memory", "crash", "lost" }
local ESCAPES = { ["\\"] = "\\\\", ['"'] = '\\"', ["\n"] = "\\n" }
local NO_COUNTS = { counts = { finished = {}, failed = {} }, sums = {} }

---@alias moonq.Sampler fun(family: string, labels?: string, value?: number|boolean, tail?: string)

---@param name string
---@param value string
---@return string
local function label(name, value)
  return name .. '="' .. value:gsub('[\\"\n]', ESCAPES) .. '"'
end

---@param queue string
---@param type string
---@return string
local function group_labels(queue, type)
  return label("queue", queue) .. "," .. label("type", type)
end

---@param sample moonq.Sampler
---@param labels string
---@param group moonq.TallyGroup
---@param measure string
local function histogram(sample, labels, group, measure)
  local family, count = "task_" .. measure .. "_seconds", 0
  for bucket = 0, #tally.BOUNDS do
    count = count + (group.counts[measure][bucket] or 0)
    sample(
      family,
      labels .. ',le="' .. (tally.BOUNDS[bucket + 1] or "+Inf") .. '"',
      count,
      "_bucket"
    )
  end
  sample(family, labels, group.sums[measure], "_sum")
  sample(family, labels, count, "_count")
end

---@param sample moonq.Sampler
---@param labels string
---@param group moonq.TallyGroup
local function counters(sample, labels, group)
  for _, status in ipairs(OUTCOMES) do
    local count = group.counts.finished[status] or 0
    sample("tasks_finished_total", labels .. ',status="' .. status .. '"', count)
  end
  for _, kind in ipairs(KINDS) do
    sample(
      "attempts_failed_total",
      labels .. ',kind="' .. kind .. '"',
      group.counts.failed[kind] or 0
    )
  end
  for _, measure in ipairs { "duration", "wait" } do
    if group.sums[measure] then
      histogram(sample, labels, group, measure)
    end
  end
end

---@param sample moonq.Sampler
---@param counted moonq.Census
---@return string[] labels of each group
local function gauges(sample, counted)
  local groups, listed, all_labels = {}, {}, {}
  for _, queue in ipairs(counted.queues) do
    table.move(queue.groups, 1, #queue.groups, #groups + 1, groups)
  end
  for _, group in ipairs(census.largest(groups, MOST_GROUPS)) do
    local labels, counts = group_labels(group.queue, group.name), group.counts
    for _, status in ipairs(census.STATUSES) do
      sample("tasks", labels .. ',status="' .. status .. '"', counts[status])
    end
    sample("tasks_due", labels, counts.due)
    sample("oldest_due_age_seconds", labels, counts.due and (counts.oldest_due or 0))
    sample("tasks_limited", labels, counts.limited)
    sample("oldest_limited_age_seconds", labels, counts.limited and (counts.oldest_limited or 0))
    sample("at_limit", labels, counts.due and (group.at_limit or false))
    sample("served", labels, group.served)
    table.insert(all_labels, labels)
    listed[group.queue] = true
  end
  for _, queue in ipairs(counted.queues) do
    if queue.paused or listed[queue.name] then
      sample("queue_paused", label("queue", queue.name), queue.paused or false)
    end
  end
  return all_labels
end

---@param sample moonq.Sampler
---@param found table[]
local function count_problems(sample, found)
  local counts = {}
  for _, problem in ipairs(found) do
    counts[problem.kind] = (counts[problem.kind] or 0) + 1
  end
  for _, kind in ipairs(problems.KINDS) do
    sample("problems", label("kind", kind), counts[kind] or 0)
  end
end

---@param connections moonq.Pool
---@return table
local function read_state(connections)
  local reader <close> = store.borrow(connections)
  local state = reader:read("state")[1]
  state.expected = reader:read("expected", MOST_GROUPS)
  return state
end

---@param site moonq.Site
---@param sample moonq.Sampler
local function collect(site, sample)
  local is_up, state = pcall(read_state, site.pool)
  local got = site.figures:get("counters", "problems", table.unpack(census.STATUSES))
  -- A group's counters start at 0 once it has tasks or may get some, so their first rise shows.
  local by_labels = {}
  sample("database_up", nil, is_up)
  if is_up then
    sample("workers", nil, state.workers)
    sample("worker_slots", nil, state.slots)
    for _, labels in ipairs(gauges(sample, census.take(got, state.paused))) do
      by_labels[labels] = NO_COUNTS
    end
    for _, pair in ipairs(state.expected) do
      by_labels[group_labels(pair.queue, pair.type)] = NO_COUNTS
    end
  end
  if is_up and got.problems.value then
    count_problems(sample, got.problems.value)
  end
  for name, figure in pairs(got) do
    sample("figure_age_seconds", label("figure", name), figure.age)
  end
  for _, group in pairs(got.counters.value and got.counters.value.groups or {}) do
    by_labels[group_labels(group.queue, group.type)] = group
  end
  for labels, group in pairs(by_labels) do
    counters(sample, labels, group)
  end
end

--- What has not been counted yet is left out. During an outage, so are the gauges.
---@param request moonq.Request
---@return moonq.Answer
return function(request)
  local lines, parts = {}, {}
  for _, family in ipairs(FAMILIES) do
    local name, kind, help = table.unpack(family)
    lines[name] = { ("# HELP moonq_%s %s\n# TYPE moonq_%s %s\n"):format(name, help, name, kind) }
  end
  collect(request.site, function(family, labels, value, suffix)
    if value ~= nil then
      local number = value == true and 1 or value or 0
      local series = family .. (suffix or "") .. (labels and "{" .. labels .. "}" or "")
      table.insert(lines[family], "moonq_" .. series .. " " .. number .. "\n")
    end
  end)
  for i, family in ipairs(FAMILIES) do
    parts[i] = table.concat(lines[family[1]])
  end
  return { type = "metrics", body = table.concat(parts) }
end
