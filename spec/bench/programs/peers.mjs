// node peers.mjs PEER JOB OPTIONS: measures a peer in the empty database at $DATABASE_URL, and
// prints the figures as JSON. Both queues batch, and neither is asked to store a result. Node's own
// start-up is never timed, and no peer writes a log.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

const connectionString = process.env.DATABASE_URL;
const db = new pg.Client({ connectionString });
const isAny = async (rows) => (await db.query(`select from ${rows} limit 1`)).rowCount > 0;

async function openGraphile() {
  const { Logger, run, runMigrations } = await import("graphile-worker");
  const shared = { connectionString, logger: new Logger(() => () => {}) };
  await runMigrations(shared);
  return {
    add: () => db.query("select graphile_worker.add_job('plain', '{}')"),
    addMany: ({ count, type = "plain", large = false, later = false }) =>
      db.query(
        `select count(*) from graphile_worker.add_jobs(array(
           select ($2, case when $3 then json_build_object('text', repeat(md5(n::text), 32))
                       else json_build_object('action', 'feed', 'animal', 'panda', 'n', n) end,
                   null, case when $4 then now() + '1 day' end, null, null,
                   case when $4 then -1 end, null)::graphile_worker.job_spec
           from generate_series(1, $1) n))`,
        [count, type, large, later],
      ),
    isBusy: () =>
      isAny(`graphile_worker._private_jobs where run_at <= now() and task_id =
               (select id from graphile_worker._private_tasks where identifier = 'plain')`),
    async work(concurrentJobs, plain) {
      const delays = { completeJobBatchDelay: 0, failJobBatchDelay: 0 };
      const worker = { concurrentJobs, maxPoolSize: 25, localQueue: { size: 500 }, ...delays };
      await run({ ...shared, noHandleSignals: true, taskList: { plain }, preset: { worker } });
    },
  };
}

async function openPgBoss() {
  const { PgBoss } = await import("pg-boss");
  const boss = new PgBoss({ connectionString, useListenNotify: true });
  await boss.start();
  for (const name of ["plain", "unserved"]) await boss.createQueue(name, { notify: true });
  return {
    add: () => boss.send("plain", {}),
    async addMany({ count, type = "plain", large = false, later = false }) {
      const timing = later ? { priority: 1, startAfter: new Date(Date.now() + 864e5) } : {};
      const data = (n) =>
        large ? { text: `${n}`.padEnd(1024, "x") } : { action: "feed", animal: "panda", n };
      const step = large ? 50000 : count; // one statement's JSON can't pass 256 MB
      for (let first = 0; first < count; first += step) {
        const length = Math.min(step, count - first);
        const jobs = Array.from({ length }, (_, n) => ({ data: data(first + n), ...timing }));
        await boss.insert(type, jobs);
      }
    },
    isBusy: () =>
      isAny("pgboss.job where name = 'plain' and state < 'completed' and start_after <= now()"),
    async work(concurrency, handler) {
      const polling = { pollingIntervalSeconds: 0.5, notifyPollingIntervalSeconds: 0.5 };
      const batching = { batchSize: Math.max(500, concurrency / 2), burstWhenBatchFull: true };
      const options = { localConcurrency: 2, ...polling, ...batching };
      await boss.work("plain", options, (jobs) => Promise.all(jobs.map(handler)));
    },
  };
}

// Without a key for its Conductor, and with OTLP off, DBOS connects to nothing but the database.
async function openDbos() {
  const { DBOS } = await import("@dbos-inc/dbos-sdk");
  const quiet = { enableOTLP: false, tracingEnabled: false, logLevel: "error" };
  const database = { systemDatabaseUrl: connectionString, systemDatabasePoolSize: 20 };
  DBOS.setConfig({ name: "bench", ...quiet, ...database });
  const register = (name, workflow) => DBOS.registerWorkflow(workflow, { name });
  const peer = { onStart() {}, onEnd() {} };
  const child = register("child", async () => 1);
  peer.awaitChildren = register("parent", async (count) => {
    let sum = 0;
    for (let n = 1; n <= count; n++) sum += await (await DBOS.startWorkflow(child)()).getResult();
    return sum;
  });
  peer.runSteps = register("stepping", async (steps) => {
    peer.onStart();
    let sum = 0;
    for (let n = 1; n <= steps; n++) sum += await DBOS.runStep(async () => 1, { name: `step ${n}` });
    peer.onEnd();
    return sum;
  });
  await DBOS.launch();
  await DBOS.registerQueue("plain", { workerConcurrency: 0, minPollingIntervalMs: 10 });
  return Object.assign(peer, {
    add: (steps) => DBOS.startWorkflow(peer.runSteps, { queueName: "plain" })(steps),
    work: (workerConcurrency) =>
      DBOS.registerQueue("plain", { workerConcurrency, minPollingIntervalMs: 10 }),
    isBusy: () => isAny("dbos.workflow_status where status in ('ENQUEUED', 'PENDING')"),
  });
}

async function holdSnapshot() {
  const holder = new pg.Client({ connectionString });
  await holder.connect();
  await holder.query("begin isolation level repeatable read; select 1");
}

// The moment of the first look that finds every outcome committed.
async function committedAt(peer) {
  for (;;) {
    const lookedAt = performance.now();
    if (!(await peer.isBusy())) return lookedAt;
    await sleep(2);
  }
}

async function bytes() {
  const sql = `select pg_current_wal_insert_lsn() - '0/0' as wal,
                 pg_database_size(current_database()) as disk`;
  return (await db.query(sql)).rows[0];
}

const rate = (count, from, to) => ({ per_second: count / ((to - from) / 1000) });
const ownPss = () => readFileSync("/proc/self/smaps_rollup", "utf8").match(/Pss: +(\d+)/)[1] / 1024;

// The rate of a workflow that adds up `count` ones.
async function timeWorkflow(workflow, count) {
  await db.query("checkpoint");
  const startedAt = performance.now();
  assert.equal(await workflow(count), count);
  return rate(count, startedAt, performance.now());
}

const jobs = {
  migrate: () => ({}),

  async drain(peer, { count, large, behind, wait, concurrency = 24 }) {
    if (behind) {
      await peer.addMany({ count: behind, type: "unserved" });
      await peer.addMany({ count: behind, later: true });
    }
    const before = await bytes();
    await peer.addMany({ count, large });
    await db.query("vacuum analyze");
    await db.query("checkpoint");
    if (behind) await holdSnapshot();
    const { promise: allRan, resolve } = Promise.withResolvers();
    let left = count;
    const startedAt = performance.now();
    await peer.work(concurrency, async () => {
      if (wait) await sleep(wait);
      if (--left === 0) resolve();
    });
    await allRan;
    const figures = rate(count, startedAt, await committedAt(peer));
    const after = await bytes();
    const each = (name) => (after[name] - before[name]) / count;
    return { ...figures, wal_bytes: each("wal"), disk_bytes: each("disk") };
  },

  // Prints when each job starts. It enqueues one for each line of its input, and ends with that.
  async serve(peer) {
    const say = (word, moment) => console.log(`${word} ${Number(moment) / 1e9}`);
    await peer.work(24, () => say("started", process.hrtime.bigint()));
    console.log("ready");
    for await (const _ of createInterface({ input: process.stdin })) {
      const sentAt = process.hrtime.bigint();
      await peer.add();
      say("sent", sentAt);
    }
    return {};
  },

  // Runs jobs until its input ends.
  async work(peer) {
    await peer.work(24, () => {});
    console.log("ready");
    for await (const _ of process.stdin);
    return {};
  },

  async bulk(peer, { count }) {
    await db.query("checkpoint");
    const startedAt = performance.now();
    await peer.addMany({ count });
    return rate(count, startedAt, performance.now());
  },

  async manyWorkflows(peer, { count, steps }) {
    const { promise: allRan, resolve } = Promise.withResolvers();
    let startedAt;
    let left = count;
    peer.onStart = () => (startedAt ??= performance.now());
    peer.onEnd = () => --left === 0 && resolve();
    await Promise.all(Array.from({ length: count }, () => peer.add(steps)));
    await db.query("vacuum analyze");
    await db.query("checkpoint");
    assert.equal(startedAt, undefined, "a workflow started before they were all enqueued");
    await peer.work(100);
    await allRan;
    const figures = rate(count * steps, startedAt, await committedAt(peer));
    assert(!(await isAny("dbos.workflow_status where status <> 'SUCCESS'")));
    return figures;
  },

  longWorkflow: (peer, { count }) => timeWorkflow(peer.runSteps, count),
  children: (peer, { count }) => timeWorkflow(peer.awaitChildren, count),

  async idle(peer) {
    await peer.work(24, () => {});
    await peer.add();
    await committedAt(peer);
    await sleep(1000);
    return { pss_mb: ownPss() };
  },
};

const [name, job, options] = process.argv.slice(2);
await db.connect();
const peer = await { graphile: openGraphile, "pg-boss": openPgBoss, dbos: openDbos }[name]();
console.log(JSON.stringify(await jobs[job](peer, JSON.parse(options))));
process.exit(0);
