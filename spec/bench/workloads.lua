-- Every workload: its measurements, moonq's first, and its targets. A measurement is a subject and
-- a function; a long one with `once` is taken only in the first round. A target bounds a figure of
-- the first measurement, or of the one named by `of`, perhaps as a multiple of that in `over`.
local flow = require "spec.bench.flow"
local footprint = require "spec.bench.footprint"
local peer = require("spec.bench.peers").measure
local pgbench = require "spec.bench.pgbench"
local speed = require "spec.bench.speed"

local function rate(least, over, of)
  return { "per_second", least = least, over = over, of = of }
end

local function dashboard(db)
  db.q:migrate()
  local figures = { slowest_ms = 0 }
  for _, row in ipairs(require("spec.bench.dashboard")(db)) do
    figures["slowest_ms of " .. row.page] = row.slowest * 1000
    figures["typical_ms of " .. row.page] = row.median * 1000
    figures.slowest_ms = math.max(figures.slowest_ms, row.slowest * 1000)
  end
  return figures
end

local CLEAN = "drain/moonq"
local WAITING = { wait = 100, concurrency = 1000 }
local HINDERED = { behind = speed.BEHIND, once = true }

return {
  {
    name = "drain",
    title = "200,000 empty tasks, 24 at a time (12,000 for the recipe)",
    { "moonq", speed.drain },
    peer("graphile", "drain", speed.TASKS),
    peer("pg-boss", "drain", speed.TASKS),
    { "recipe", speed.recipe },
    targets = { rate(2, "drain/graphile") },
  },
  {
    name = "features",
    title = "that drain, with keys, limits, schedules and topics in use by another type",
    { "moonq", flow.features },
    targets = { rate(0.95, CLEAN) },
  },
  {
    name = "payload",
    title = "that drain, with 1 kB payloads and 200 B results (which the peers don't store)",
    { "moonq", speed.payload },
    peer("graphile", "drain", speed.TASKS, { large = true }),
    peer("pg-boss", "drain", speed.TASKS, { large = true, once = true }),
    targets = { rate(1.5, "payload/graphile") },
  },
  {
    name = "snapshot",
    title = "that drain, under an old snapshot, behind 100,000 unserved and 100,000 future tasks",
    { "moonq", speed.snapshot },
    peer("graphile", "drain", speed.TASKS, HINDERED),
    peer("pg-boss", "drain", speed.TASKS, HINDERED),
    targets = { rate(0.8, CLEAN) },
  },
  {
    name = "spread",
    title = "that drain, over 50 types, 5 queues and 3 priorities",
    { "moonq", speed.spread },
    targets = { rate(0.8, CLEAN) },
  },
  {
    name = "blocked",
    title = "that drain, behind 100,000 tasks held by serial keys, a rate, slots or per-key limits",
    { "keys", flow.blocked_on_keys },
    { "limit", flow.blocked_on_limit },
    { "slots", flow.blocked_on_slots },
    { "tenants", flow.blocked_on_tenants(100) },
    { "batches", flow.blocked_on_batches(100) },
    { "parked", flow.behind_parked_tenants },
    targets = {
      rate(0.8, CLEAN),
      rate(0.8, CLEAN, "limit"),
      rate(0.8, CLEAN, "slots"),
      rate(0.8, CLEAN, "tenants"),
      rate(0.8, CLEAN, "batches"),
      rate(0.8, CLEAN, "parked"),
    },
  },
  {
    name = "crowd",
    title = "that drain, behind 100,000 tasks of 1,000 or 10,000 tenants, who each get to run one",
    { "1000", flow.blocked_on_tenants(1000) },
    { "1000-batches", flow.blocked_on_batches(1000) },
    { "10000", flow.blocked_on_tenants(10000) },
    targets = { rate(0.8, CLEAN), rate(0.8, CLEAN, "1000-batches"), rate(0.8, CLEAN, "10000") },
  },
  {
    name = "serial",
    title = "100,000 tasks over 10,000 serial keys",
    { "moonq", flow.serial },
    targets = { rate(0.25, CLEAN) },
  },
  {
    name = "long",
    title = "2,000,000 empty tasks",
    { "moonq", footprint.long, once = true },
    targets = {
      rate(0.8, CLEAN),
      { "pss_growth", most = 1.1 },
      { "descriptor_growth", most = 1.1 },
    },
  },
  {
    name = "latency",
    title = "from the enqueue call to the handler's start, on an idle worker",
    { "moonq", speed.latency },
    peer("graphile", "latency", speed.SAMPLES),
    peer("pg-boss", "latency", speed.SAMPLES, { once = true }),
    targets = {
      { "median_ms", most = 0.7, over = "latency/graphile" },
      { "p99_ms", most = 1, over = "latency/graphile" },
    },
  },
  {
    name = "producers",
    title = "16 producers, each enqueueing one task at a time by SQL",
    { "moonq", pgbench.enqueue },
    { "graphile", pgbench.add_job },
    targets = { rate(4, "producers/graphile") },
  },
  {
    name = "bulk",
    title = "200,000 tasks enqueued in one call",
    { "insert", speed.insert },
    { "enqueue_many", speed.enqueue_many },
    peer("graphile", "bulk", speed.TASKS),
    peer("pg-boss", "bulk", speed.TASKS, { once = true }),
    targets = { rate(1.2, "bulk/graphile"), rate(1, "bulk/graphile", "enqueue_many") },
  },
  {
    name = "transactional",
    title = "24,000 tasks that each insert a row, which commits with the outcome",
    { "moonq", speed.transactional },
    { "recipe", speed.transactional_recipe },
    targets = { rate(0.8, "transactional/recipe") },
  },
  {
    name = "wait",
    title = "50,000 cooperative tasks that each wait 100 ms, 1,000 at a time",
    { "moonq", footprint.wait },
    peer("graphile", "drain", footprint.WAITS, WAITING),
    peer("pg-boss", "drain", footprint.WAITS, WAITING),
    targets = { rate(1, "wait/graphile"), { "pss_mb", most = 60 }, { "connections", most = 15 } },
  },
  {
    name = "fan-in",
    title = "a task that comes after 100,000 others, and after 10,000",
    { "large", flow.fan_in(100000) },
    { "small", flow.fan_in(10000) },
    targets = { { "seconds", most = 12, over = "fan-in/small" } },
  },
  {
    name = "idle",
    title = "a worker that has run one task",
    { "moonq", footprint.idle, once = true },
    peer("graphile", "idle", 1, { once = true }),
    peer("pg-boss", "idle", 1, { once = true }),
    targets = { { "pss_mb", most = 16 }, { "statements_per_s", most = 5 } },
  },
  {
    name = "retention",
    title = "the schema under 5,000 tasks a second for 50 s, each kept for 1 s",
    { "moonq", footprint.retention, once = true },
    targets = { { "size_growth", most = 1.2 } },
  },
  {
    name = "dashboard",
    title = "every page, with 2,000,000 tasks stored",
    { "moonq", dashboard, once = true },
    targets = { { "slowest_ms", most = 200 } },
  },
}
