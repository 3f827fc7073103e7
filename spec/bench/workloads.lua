-- Every workload: its measurements, moonq's first, and its targets.
--
-- A measurement is a subject and a function. One with `once` is taken only in the first round. A
-- `rival` isn't this checkout: it is another queue, or the moonq of an earlier `commit`. One that
-- is `alone` measures what the baseline can't do, and so is not repeated there.
--
-- Targets are listed as what a release `must` reach, what is the `aim` beyond that, and other
-- `targets`. Each bounds a figure of the first measurement, or of the one named by `of`, perhaps as
-- a multiple of that in `over`: another measurement, or "baseline" for the same one on BASELINE.
-- The multiples of the baseline are meant for 0.2.0, which is 18762dd.
local flow = require "spec.bench.flow"
local footprint = require "spec.bench.footprint"
local holds = require "spec.bench.holds"
local latency = require "spec.bench.latency"
local load = require "spec.bench.load"
local operating = require "spec.bench.operating"
local output = require "spec.bench.output"
local peer = require("spec.bench.peers").measure
local pgbench = require "spec.bench.pgbench"
local speed = require "spec.bench.speed"
local tenants = require "spec.bench.tenants"
local traced_drain = require "spec.bench.tracing"
local transfers = require "spec.bench.transfers"
local workflows = require "spec.bench.workflows"

local function rate(least, over, of)
  return { "per_second", least = least, over = over, of = of }
end

local function first_release(run)
  return { "0.1.0", run, rival = true, commit = "194d1cf" }
end

local function steady_cost(per_second)
  local name = "cost-" .. per_second
  return {
    name = name,
    title = ("the server's processor time for each task, at a steady %d a second"):format(
      per_second
    ),
    { "moonq", load.moonq(per_second) },
    { "graphile", load.graphile(per_second), rival = true },
    -- A queue that fell behind would work in batches, and look cheaper than it is.
    must = {
      { "server_us", most = 0.7, over = "baseline" },
      { "finished_per_s", least = per_second * 85 // 100 },
    },
    aim = { { "server_us", most = 0.5, over = name .. "/graphile" } },
  }
end

local function dashboard(db)
  db:migrate()
  local figures = { slowest_ms = 0, slowest_search_ms = 0 }
  for _, row in ipairs(require("spec.bench.dashboard")(db)) do
    figures["slowest_ms of " .. row.page] = row.slowest * 1000
    figures["typical_ms of " .. row.page] = row.median * 1000
    figures["ms to the end of " .. row.page] = row.whole > row.slowest + 0.01 and row.whole * 1000
      or nil
    local name = row.is_search and "slowest_search_ms" or "slowest_ms"
    figures[name] = math.max(figures[name], row.slowest * 1000)
  end
  return figures
end

local CLEAN = "drain/moonq"
local WAITING = { wait = 100, concurrency = 1000 }
local HINDERED = { behind = speed.BEHIND, once = true }

return {
  steady_cost(100),
  steady_cost(1000),
  {
    name = "beside",
    title = "enqueue and wait in a loop, and one serial key, each beside 500 other tasks a second",
    { "round-trips", load.round_trips },
    { "serial-key", load.serial_key },
    must = { rate(1, "baseline"), rate(1, "baseline", "serial-key") },
    aim = { rate(2, "baseline"), rate(2, "baseline", "serial-key") },
  },
  {
    name = "singly",
    title = "a drain of 100,000 empty tasks that were each enqueued in a transaction of its own",
    { "moonq", speed.singly },
    must = { rate(1.3, "baseline") },
    aim = { rate(1, CLEAN) },
  },
  {
    name = "drain",
    title = "200,000 empty tasks, 24 at a time (12,000 for the recipe)",
    { "moonq", speed.drain },
    first_release(speed.drain),
    peer("graphile", "drain", speed.TASKS),
    peer("pg-boss", "drain", speed.TASKS, { once = true }),
    { "recipe", speed.recipe, rival = true, once = true },
    must = { rate(1.15, "baseline") },
    aim = { rate(1, "drain/0.1.0") },
  },
  {
    name = "features",
    title = "that drain, with keys, limits, schedules and topics in use by another type",
    { "moonq", flow.features },
    targets = { rate(0.95, CLEAN) },
  },
  {
    name = "traced",
    title = "that drain, with a span for every attempt, all of which a collector must receive",
    { "moonq", traced_drain, alone = true },
    must = { rate(0.7, CLEAN) },
  },
  {
    name = "payload",
    title = "that drain, with 1 kB payloads and 200 B results (which the peers don't store)",
    { "moonq", speed.payload },
    peer("graphile", "drain", speed.TASKS, { large = true }),
    peer("pg-boss", "drain", speed.TASKS, { large = true, once = true }),
    targets = { rate(1.2, "payload/graphile") },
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
    name = "queues",
    title = "tasks of 30 ms for 8 s, from 10,000 queues and from one",
    { "many", speed.queues(10000) },
    { "one", speed.queues(1) },
    targets = { rate(0.8, "queues/one") },
  },
  {
    name = "deadlines",
    title = "that drain with an expires_at for each task, and 50,000 tasks with one attempt",
    { "expires_at", speed.with { expires_at = "now() + '1 day'" } },
    { "one-attempt", speed.with({ max_attempts = "1" }, 50000) },
    targets = { rate(0.8, CLEAN), rate(0.2, CLEAN, "one-attempt") },
  },
  {
    name = "priorities",
    title = "50,000 tasks that each have a priority of their own",
    { "moonq", speed.with({ priority = "-n" }, 50000) },
    targets = { rate(0.25, CLEAN) },
  },
  {
    name = "blocked",
    title = "that drain, behind 100,000 tasks held by serial keys, a rate, slots or per-key limits",
    { "keys", flow.blocked_on_keys },
    { "limit", flow.blocked_on_limit },
    { "slots", flow.blocked_on_slots },
    { "tenants", flow.blocked_on_tenants(100) },
    { "batches", flow.blocked_on_batches(100) },
    targets = {
      rate(0.8, CLEAN),
      rate(0.8, CLEAN, "limit"),
      rate(0.8, CLEAN, "slots"),
      rate(0.8, CLEAN, "tenants"),
      rate(0.8, CLEAN, "batches"),
    },
  },
  {
    name = "crowd",
    title = "that drain, behind 100,000 tasks of 1,000 or 10,000 tenants, who each get to run one",
    { "1000", flow.blocked_on_tenants(1000) },
    { "1000-batches", flow.blocked_on_batches(1000) },
    { "10000", flow.blocked_on_tenants(10000) },
    { "10000-batches", flow.blocked_on_batches(10000) },
    { "10000-random", flow.blocked_at_random(10000) },
    targets = {
      rate(0.8, CLEAN),
      rate(0.8, CLEAN, "1000-batches"),
      rate(0.8, CLEAN, "10000"),
      rate(0.8, CLEAN, "10000-batches"),
      rate(0.8, CLEAN, "10000-random"),
    },
  },
  {
    name = "fair",
    title = "that drain, of a fair type with 100 tenants and with 10,000",
    { "100", tenants.drain(100) },
    { "10000", tenants.drain(10000) },
    targets = { rate(0.7, CLEAN), rate(0.5, CLEAN, "10000") },
  },
  {
    name = "newcomer",
    title = "a new tenant's wait from a free slot, behind 200,000 tasks of 50 ms, or empty ones",
    { "moonq", tenants.newcomer },
    targets = { { "slow_longest_ms", most = 100 }, { "empty_longest_ms", most = 100 } },
  },
  {
    name = "alone",
    title = "the share of its 40 slots that a lone tenant uses, with tasks of 50 ms",
    { "fair", tenants.alone_and_fair },
    { "limited", tenants.alone_and_limited },
    targets = { { "share", least = 0.9 }, { "share", least = 0.9, of = "limited" } },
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
    in_turn = latency.in_turn,
    { "moonq", latency.moonq },
    { "graphile", latency.graphile, rival = true },
    { "pg-boss", latency.pg_boss, rival = true, once = true },
    { "floor", latency.floor, rival = true },
    must = { { "median_ms", most = 0.95, over = "latency/graphile" } },
    aim = { { "median_ms", most = 0.75, over = "latency/graphile" } },
    targets = { { "p99_ms", most = 1, over = "latency/graphile" } },
  },
  {
    name = "producers",
    title = "16 producers, each enqueueing one task at a time by SQL",
    { "moonq", pgbench.enqueue },
    first_release(pgbench.enqueue),
    { "graphile", pgbench.add_job, rival = true },
    must = { rate(1.15, "baseline") },
    aim = { rate(1, "producers/0.1.0") },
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
    { "recipe", speed.transactional_recipe, rival = true },
    must = { rate(1.2, "baseline") },
    aim = { rate(0.8, "transactional/recipe") },
  },
  {
    name = "batches",
    title = "96,000 of those in batches of 500, with one INSERT for each batch or for each task",
    { "moonq", speed.batches },
    { "row-by-row", speed.batches_row_by_row },
    targets = {
      rate(5, "transactional/recipe"),
      rate(5, "transactional/recipe", "row-by-row"),
    },
  },
  {
    name = "command",
    title = "10,000 runs of the program `true`, 24 at a time",
    { "moonq", speed.command },
    { "xargs", speed.xargs, rival = true },
    targets = { rate(0.5, "command/xargs") },
  },
  {
    name = "wait",
    title = "50,000 cooperative tasks that each wait 100 ms, 1,000 at a time",
    { "moonq", footprint.wait },
    peer("graphile", "drain", footprint.WAITS, WAITING),
    peer("pg-boss", "drain", footprint.WAITS, { wait = 100, concurrency = 1000, once = true }),
    targets = { rate(1, "wait/graphile"), { "pss_mb", most = 60 }, { "connections", most = 15 } },
  },
  {
    name = "download",
    title = 'MB a second of a 1 GB download to a file, under memory = "32MB"',
    { "moonq", transfers.download, alone = true },
    { "curl", transfers.curl_download, rival = true },
    must = { rate(0.5, "download/curl") },
  },
  {
    name = "upload",
    title = 'MB a second of a 1 GB upload from a file, under memory = "32MB"',
    { "moonq", transfers.upload, alone = true },
    { "curl", transfers.curl_upload, rival = true },
    must = { rate(0.5, "upload/curl") },
  },
  {
    name = "fan-in",
    title = "a task that comes after 100,000 others, and after 10,000",
    { "large", flow.fan_in(100000) },
    { "small", flow.fan_in(10000) },
    targets = { { "seconds", most = 12, over = "fan-in/small" } },
  },
  {
    name = "awaits",
    title = "a workflow that spawns and awaits 1,000 children in turn, and 100",
    { "large", flow.awaits(1000) },
    { "small", flow.awaits(100) },
    targets = { { "seconds", most = 20, over = "awaits/small" } },
  },
  workflows.steps,
  workflows.long,
  workflows.children,
  workflows.restarts,
  {
    name = "idle",
    title = "a worker that has run one task",
    { "moonq", footprint.idle, once = true },
    peer("graphile", "idle", 1, { once = true }),
    peer("pg-boss", "idle", 1, { once = true }),
    must = { { "pss_mb", most = 1.14, over = "baseline" } }, -- 1 MB more than its 7.1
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
    title = "every page and filter, with 2,000,000 tasks stored",
    { "moonq", dashboard, once = true, alone = true },
    targets = { { "slowest_ms", most = 200 }, { "slowest_search_ms", most = 2000 } },
  },
  {
    name = "filters",
    title = "a page of `q:list` for each filter, with 2,000,000 tasks, mostly done or pending",
    { "done", operating.filters("done"), once = true },
    { "pending", operating.filters("pending"), once = true },
    targets = {
      { "slowest_ms", most = 200 },
      { "slowest_text_ms", most = 2000 },
      { "slowest_ms", most = 200, of = "pending" },
      { "slowest_text_ms", most = 2000, of = "pending" },
    },
  },
  {
    name = "output",
    title = "1,000 cooperative tasks that each emit 20 times a second; and one that is watched",
    { "crowd", output.crowd, alone = true },
    { "followed", output.followed, alone = true },
    must = {
      rate(19800),
      { "p99_lag_ms", most = 500 },
      { "commits_per_s", most = 50 },
      { "median_ms", most = 150, of = "followed" },
    },
  },
  {
    name = "holds",
    title = "200 tasks on two hosts call a server that allows 10 a second, and snooze if refused",
    { "held", holds('{ hold = "type" }'), once = true, alone = true },
    { "unheld", holds("nil"), once = true, alone = true },
    must = { { "refusals", most = 0.25, over = "holds/unheld" } },
  },
  {
    name = "retry",
    title = "`moonq retry` of 100,000 and of 10,000 tasks, beside a host that runs others",
    { "many", operating.retry(100000) },
    { "few", operating.retry(10000) },
    targets = { { "seconds", most = 12, over = "retry/few" }, { "longest_wait_ms", most = 250 } },
  },
  {
    name = "upgrade",
    title = "`moonq migrate` on a format 1 database with 1,000,000 tasks",
    { "moonq", footprint.upgrade, once = true },
  },
  {
    name = "steady",
    title = "200 tasks a second with limits and serial keys, under a snapshot held for 20 minutes",
    { "moonq", flow.steady_under_snapshot, once = true },
    targets = { { "backlog_s", most = 1 }, { "p99_wait_ms", most = 1000 }, rate(190) },
  },
}
