-- Names that begin with an underscore are private: they may change in any release.
do $$ begin
  -- "if not exists" would ask for the right to create schemas even when this one is there.
  if not exists (select from pg_namespace where nspname = 'moonq') then
    create schema moonq;
  end if;
end $$;

create table moonq._migrations (
  version integer primary key,
  breaking boolean not null, -- programs that don't know this version must not use the schema
  applied_at timestamptz not null default now()
);

-- No table has a foreign key to this one: each would add a trigger call to every claim and every
-- outcome. `_forget` cleans up after a delete.
create table moonq.tasks (
  -- A version 7 UUID whose first 60 bits are the time in 4096ths of a millisecond.
  -- The key's pages leave room for the entries of the claim and the outcome, and so rarely split.
  id uuid primary key with (fillfactor = 45) default (
    overlay(
      lpad(to_hex((date_part('epoch', clock_timestamp()) * 4096000)::bigint), 15, '0')
      placing '7' from 13 for 0
    ) || encode(substr(uuid_send(gen_random_uuid()), 9), 'hex')
  )::uuid,
  _seq bigint generated always as identity,
  run_at timestamptz not null default now(),
  created_at timestamptz not null default now(),
  priority integer not null default 0,
  attempt integer not null default 0,
  progress double precision not null default 0,
  status text collate "C" not null default 'pending',
  type text collate "C" not null,
  queue text collate "C" not null default 'default',
  started_at timestamptz,
  finished_at timestamptz,
  _worker bigint,
  _token bigint, -- the fence: chosen by the claimer and never used again
  _max_attempts integer, -- max_attempts, or else the handler's, as of the last claim
  result jsonb,
  expires_at timestamptz,
  max_attempts integer,
  serial_key text collate "C",
  limit_key text collate "C",
  parent_id uuid,
  error text,
  user_message text,
  _scheduled_at timestamptz, -- the first run_at, once that has been overwritten
  _wait text collate "C", -- why it is waiting: 'line', 'tasks', 'signal' or 'limit'; or see _back
  _limited boolean, -- whether its last attempt counted against a limit
  _suspect text collate "C", -- 'lost': never prefetch it; 'crash': and give it a runner of its own
  -- Last, because the WAL leaves out the end of an updated row if that is unchanged.
  payload jsonb not null default '{}',
  constraint status_is_known
    check (status in ('running', 'done', 'pending', 'waiting', 'error', 'cancelled'))
) with (
  fillfactor = 48, -- an update that stays on its page logs little more than what changed
  autovacuum_vacuum_scale_factor = 0.02,
  autovacuum_vacuum_threshold = 2000,
  autovacuum_vacuum_cost_delay = 1,
  vacuum_index_cleanup = on, -- claims walk the dead entries of _tasks_pending
  vacuum_truncate = off -- truncating takes a lock that would stall every producer
);

-- Each version of a plain task enters the primary key and exactly one of the next four.
create index _tasks_pending on moonq.tasks (type, queue, priority desc, run_at, _seq)
  where status = 'pending';
create index _tasks_running on moonq.tasks (_worker) where status = 'running';
create index _tasks_waiting
  on moonq.tasks (_wait, coalesce(limit_key, ''), type, queue, priority desc, run_at, _seq)
  where status = 'waiting';
create index _tasks_finished on moonq.tasks (status, finished_at)
  where status in ('done', 'error', 'cancelled');
create index _tasks_limited on moonq.tasks (type, queue, coalesce(limit_key, ''))
  where status = 'running' and _limited;
-- The first entry for a key holds the line, or else is next in it.
create index _tasks_lines on moonq.tasks (serial_key, (_wait is not distinct from 'line'), _seq)
  where serial_key is not null and status in ('pending', 'running', 'waiting');
create index _tasks_expiring on moonq.tasks (expires_at)
  where expires_at is not null and status in ('pending', 'waiting');
create index _tasks_back on moonq.tasks (type, queue, priority, run_at, _seq) where _wait = 'over';
create index _tasks_children on moonq.tasks (parent_id) where parent_id is not null;

create table moonq.failures (
  task_id uuid not null,
  attempt integer not null,
  kind text not null constraint kind_is_known
    check (kind in ('error', 'timeout', 'memory', 'crash', 'lost')),
  message text not null,
  traceback text,
  log text,
  worker text,
  failed_at timestamptz not null default clock_timestamp()
);
create index _failures_of_task on moonq.failures (task_id, failed_at);
create index _failures_by_time on moonq.failures (failed_at);

-- A lease: one for each host, and one for each claim made through the module.
create table moonq._workers (
  id bigint primary key,
  name text not null,
  is_host boolean not null,
  types text[] not null,
  queues text[], -- null: all of them
  concurrency integer,
  listening boolean, -- whether notifications reach it
  lease interval not null,
  expires_at timestamptz not null,
  started_at timestamptz not null default now(),
  void_token bigint not null default 0 -- claims up to this one were given up, and must not land
);

-- Attempts that were cancelled or deleted, but whose handler may still be running. Until the host
-- says that it has stopped, each keeps its place in its line and its share of the limits.
create table moonq._stopping (
  task_id uuid not null,
  token bigint not null,
  worker bigint not null,
  type text collate "C" not null,
  queue text collate "C" not null,
  serial_key text collate "C",
  limit_key text collate "C",
  primary key (task_id, token)
);
create index _stopping_lines on moonq._stopping (serial_key);

-- Notes that something waiting may be free to go. See functions/reviews.sql.
create table moonq._reviews (
  kind text collate "C" not null, -- 'line', 'task', 'timeout' (of a signal) or 'ended'
  key text collate "C" not null, -- a serial key for 'line', else a task's id
  progress double precision not null default 0,
  due_at timestamptz not null default now(),
  author xid8 not null default pg_current_xact_id()
);
create index _reviews_due on moonq._reviews (due_at);
create index _reviews_by_author on moonq._reviews (author);
create index _reviews_timeouts on moonq._reviews (key) where kind = 'timeout';

-- What `after` and `await` wait for.
create table moonq._dependencies (
  needs_id uuid not null,
  task_id uuid not null,
  -- 'new': needs_id may end without seeing this row; 'armed': it will see it; 'met'; 'broken'.
  state text collate "C" not null default 'new',
  cancels boolean not null default false, -- whether task_id is cancelled unless needs_id is done
  share double precision not null default 0, -- of task_id's progress
  primary key (needs_id, task_id)
);
create index _dependencies_of_task on moonq._dependencies (task_id, state, needs_id);

create table moonq._steps (
  task_id uuid not null,
  name text collate "C" not null,
  kind text not null, -- 'step', 'transaction', 'spawn', 'sleep' or 'signal'
  value jsonb,
  signal text collate "C",
  wake_at timestamptz,
  created_at timestamptz not null default clock_timestamp(),
  finished_at timestamptz,
  primary key (task_id, name)
);

create table moonq._signals (
  task_id uuid not null,
  name text collate "C" not null,
  seq bigint generated always as identity,
  value jsonb not null,
  primary key (task_id, name, seq)
);

-- Tasks whose changes somebody wants to be notified of.
create table moonq._watchers (
  task_id uuid primary key,
  expires_at timestamptz not null
);

create table moonq._keys (
  kind text collate "C" not null, -- 'unique' or 'debounce'
  type text collate "C" not null,
  key text collate "C" not null,
  task_id uuid,
  latest_run_at timestamptz, -- where max_delay ends
  expires_at timestamptz not null default '-infinity',
  primary key (kind, type, key)
);
create index _keys_expiring on moonq._keys (expires_at);

create table moonq._limits (
  id bigint generated always as identity,
  scope text collate "C" not null, -- 'type' or 'queue'
  name text collate "C" not null,
  declared boolean not null, -- by a handler, rather than at run time
  per_key boolean not null,
  limit_key text collate "C", -- set in an override for one tenant
  most integer not null,
  period interval, -- null for a limit on concurrency
  primary key (scope, name, id)
);

-- Starts under a rate limit, numbered in each bucket so that two lookups count any window.
create table moonq._starts (
  bucket text collate "C" not null,
  started_at timestamptz not null,
  nth bigint not null,
  expires_at timestamptz not null,
  primary key (bucket, started_at, nth)
);
create index _starts_expiring on moonq._starts (expires_at);

-- Notes that a tenant with parked tasks may have room again.
create table moonq._tenant_reviews (
  limit_key text collate "C" not null, -- '' for the tasks that have none
  due_at timestamptz not null default now()
);
create index _tenant_reviews_due on moonq._tenant_reviews (due_at);
create index _tenant_reviews_by_key on moonq._tenant_reviews (limit_key);

-- Notes that a tenant is at a limit, and may have pending tasks. See functions/backlogs.sql.
create table moonq._backlogs (
  type text collate "C" not null,
  queue text collate "C" not null,
  limit_key text collate "C" not null
);
create index _backlogs_by_lane on moonq._backlogs (type, queue);
create index _backlogs_by_key on moonq._backlogs (limit_key);

create table moonq._paused (
  queue text collate "C" primary key,
  paused_at timestamptz not null default now()
);

-- What the last host to load each handler found in it.
create table moonq._types (
  type text collate "C" primary key,
  on_error text collate "C",
  topics text[] not null
);

create table moonq._schedules (
  name text collate "C" not null,
  declared boolean not null, -- by the handler of this name, rather than at run time
  cron text not null,
  timezone text not null,
  type text not null,
  payload jsonb not null,
  queue text not null,
  next_at timestamptz not null,
  last_at timestamptz,
  missed_at timestamptz, -- a tick that could not fire; next_at is then the next try
  error text,
  primary key (name, declared)
);
create index _schedules_due on moonq._schedules (next_at);

create table moonq._retention (
  status text collate "C" primary key,
  keep interval not null
);
insert into moonq._retention
values ('done', '7 days'), ('cancelled', '7 days'), ('error', '30 days');

create table moonq._grants (
  role name not null,
  job text not null,
  primary key (role, job)
);

-- A place in the order of the pending tasks of one priority.
create type moonq._position as (run_at timestamptz, seq bigint);

-- The tasks of a type in a queue that come after a position. Each claim fills in the rest afresh.
create type moonq._lane as (
  type text, queue text, run_at timestamptz, seq bigint,
  attempts integer, -- the handler's max_attempts
  is_limited boolean,
  is_quick boolean, -- whether its tasks may be prefetched
  passed jsonb, -- the tenants to pass over, as keys
  farthest moonq._position, -- the last task to read while passing, if there are more
  reach integer, -- how many that makes
  share integer -- how many to take
);

-- Where a claimer stands among the tasks of one priority. Hosts keep these between claims without
-- looking inside.
create type moonq._level as (
  priority integer, reached moonq._position, lanes moonq._lane[],
  passed moonq._position, passed_until timestamptz -- see _remember
);

-- These tables are small and change all the time, so a fixed number of dead rows starts a vacuum.
do $$
declare
  busy text;
begin
  foreach busy in array array[
    'failures', '_workers', '_stopping', '_reviews', '_dependencies', '_steps', '_signals',
    '_watchers', '_keys', '_starts', '_tenant_reviews', '_backlogs', '_schedules'
  ] loop
    execute format(
      'alter table moonq.%I set (autovacuum_vacuum_scale_factor = 0.02,'
        ' autovacuum_vacuum_threshold = 500, vacuum_index_cleanup = on, vacuum_truncate = off)',
      busy
    );
  end loop;
end $$;

insert into moonq._migrations (version, breaking) values (1, false);
