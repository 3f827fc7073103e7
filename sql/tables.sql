-- Today's tables and types, as the migrations leave them. This is for reading, not for
-- running. `make tables` writes it, and a spec fails while it is out of date.

create table moonq.failures (
  task_id uuid not null,
  attempt integer not null,
  kind text not null,
  message text not null,
  traceback text,
  log text,
  worker text,
  failed_at timestamp with time zone not null default clock_timestamp(),
  constraint _failures_of_task PRIMARY KEY (task_id, failed_at, attempt),
  constraint kind_is_known CHECK (kind = ANY (ARRAY['error'::text, 'timeout'::text, 'memory'::text, 'crash'::text, 'lost'::text]))
);
CREATE INDEX _failures_by_time ON moonq.failures (failed_at);
alter table moonq.failures set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq.tasks (
  id uuid not null default encode(OVERLAY(uuid_send(gen_random_uuid()) PLACING int8send(OVERLAY((date_part('epoch'::text, clock_timestamp()) * 4096000::double precision)::bigint::bit(60) PLACING '0111'::"bit" FROM 49 FOR 0)::bigint) FROM 1 FOR 8), 'hex'::text)::uuid,
  _seq bigint not null generated always as identity,
  run_at timestamp with time zone not null default now(),
  created_at timestamp with time zone not null default now(),
  priority integer not null default 0,
  attempt integer not null default 0,
  progress double precision not null default 0,
  status text collate "C" not null default 'pending'::text,
  type text collate "C" not null,
  queue text collate "C" not null default 'default'::text,
  started_at timestamp with time zone,
  finished_at timestamp with time zone,
  _worker bigint,
  _token bigint,
  _max_attempts integer,
  result jsonb,
  expires_at timestamp with time zone,
  max_attempts integer,
  serial_key text collate "C",
  limit_key text collate "C",
  parent_id uuid,
  error text,
  user_message text,
  _scheduled_at timestamp with time zone,
  _wait text collate "C",
  _limited boolean,
  _suspect text collate "C",
  payload jsonb not null default '{}'::jsonb,
  meta jsonb,
  _batch_limit integer,
  _time_spent double precision,
  constraint status_is_known CHECK (status = ANY ('{running,done,pending,waiting,error,cancelled}'::text[])),
  constraint tasks_pkey PRIMARY KEY (id)
);
CREATE INDEX _tasks_by_meta ON moonq.tasks USING gin (meta jsonb_path_ops) WITH (fastupdate=off)
  WHERE meta IS NOT NULL;
CREATE INDEX _tasks_children ON moonq.tasks (parent_id)
  WHERE parent_id IS NOT NULL;
CREATE INDEX _tasks_expiring ON moonq.tasks (expires_at)
  WHERE expires_at IS NOT NULL AND (status = ANY (ARRAY['pending'::text, 'waiting'::text]));
CREATE INDEX _tasks_finished ON moonq.tasks (status, finished_at, type, queue, limit_key, serial_key)
  WHERE status = ANY (ARRAY['done'::text, 'error'::text, 'cancelled'::text]);
CREATE INDEX _tasks_lines ON moonq.tasks (serial_key, (NOT _wait IS DISTINCT FROM 'line'::text), _seq)
  WHERE serial_key IS NOT NULL AND (status = ANY (ARRAY['pending'::text, 'running'::text, 'waiting'::text]));
CREATE INDEX _tasks_pending ON moonq.tasks (type, queue, priority DESC, COALESCE(limit_key, ''::text), run_at, _seq)
  WHERE status = 'pending'::text;
CREATE INDEX _tasks_running ON moonq.tasks (_worker)
  WHERE status = 'running'::text;
CREATE INDEX _tasks_waiting ON moonq.tasks (_wait, COALESCE(limit_key, ''::text), type, queue, priority DESC, run_at, _seq)
  WHERE status = 'waiting'::text;
alter table moonq.tasks set (
  fillfactor=48,
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=2000,
  autovacuum_vacuum_cost_delay=1,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._action_batches (
  action_id uuid not null,
  nth integer not null,
  ids uuid[] not null,
  constraint _action_batches_pkey PRIMARY KEY (action_id, nth)
);
alter table moonq._action_batches set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._action_relatives (
  action_id uuid not null,
  task_id uuid not null,
  is_changed boolean not null default false,
  constraint _action_relatives_pkey PRIMARY KEY (action_id, task_id)
);
alter table moonq._action_relatives set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._actions (
  id uuid not null default gen_random_uuid(),
  name text collate "C" not null,
  filter jsonb not null,
  settings jsonb not null,
  subject jsonb not null,
  is_by_id boolean not null,
  is_erasure boolean not null,
  asked_at timestamp with time zone not null default clock_timestamp(),
  matching bigint not null,
  entry bigint,
  reached bigint not null default 0,
  tally jsonb not null,
  first_copy uuid,
  is_finished boolean not null default false,
  constraint _actions_pkey PRIMARY KEY (id)
);
CREATE INDEX _actions_by_time ON moonq._actions (asked_at);
alter table moonq._actions set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._buckets (
  name text collate "C" not null,
  saved_at timestamp with time zone not null,
  type text collate "C",
  queue text collate "C",
  tenant text collate "C",
  running uuid[] not null,
  reminder_at timestamp with time zone,
  expires_at timestamp with time zone not null,
  first_plain moonq._place,
  first_fair moonq._place,
  constraint _buckets_pkey PRIMARY KEY (name, saved_at)
);
CREATE INDEX _buckets_expiring ON moonq._buckets (expires_at);
alter table moonq._buckets set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._dead_workers (
  id bigint not null,
  name text not null,
  is_host boolean not null,
  started_at timestamp with time zone not null,
  seen_at timestamp with time zone not null,
  lost_tasks integer not null,
  constraint _dead_workers_pkey PRIMARY KEY (id)
);

create table moonq._declarations (
  worker bigint not null,
  load_number bigint not null,
  handlers jsonb not null,
  live_until timestamp with time zone not null,
  in_force boolean not null,
  lapsed_at timestamp with time zone,
  constraint _declarations_pkey PRIMARY KEY (worker)
);

create table moonq._deferred_turns (
  run_at timestamp with time zone not null,
  seq bigint not null,
  rank double precision not null,
  author xid8 not null,
  urgency integer not null,
  list moonq._list not null,
  kind moonq._turn_kind not null,
  priority integer,
  type text collate "C",
  queue text collate "C",
  tenant text collate "C",
  holder text collate "C" not null
);
CREATE INDEX _deferred_turns_by_author ON moonq._deferred_turns (author);
alter table moonq._deferred_turns replica identity full;
alter table moonq._deferred_turns set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._dependencies (
  needs_id uuid not null,
  task_id uuid not null,
  state text collate "C" not null default 'new'::text,
  cancels boolean not null default false,
  share double precision not null default 0,
  constraint _dependencies_pkey PRIMARY KEY (needs_id, task_id)
);
CREATE INDEX _dependencies_of_task ON moonq._dependencies (COALESCE(task_id), state, uuid_hash(needs_id));
alter table moonq._dependencies set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._gaps (
  task_id uuid not null,
  ancestor_id uuid not null,
  constraint _gaps_pkey PRIMARY KEY (task_id)
);
CREATE INDEX _gaps_by_ancestor ON moonq._gaps (ancestor_id);
alter table moonq._gaps set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._grants (
  role name not null,
  job text not null
);
alter table moonq._grants replica identity full;

create table moonq._healing (
  due_at timestamp with time zone not null,
  places jsonb not null,
  batch integer
);
alter table moonq._healing replica identity full;
alter table moonq._healing set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._journal (
  id bigint not null generated always as identity,
  at timestamp with time zone not null default clock_timestamp(),
  role name not null,
  actor text,
  action text collate "C" not null,
  subject jsonb not null,
  tasks bigint,
  constraint _journal_pkey PRIMARY KEY (id)
);
CREATE INDEX _journal_by_time ON moonq._journal (at);
CREATE INDEX _journal_with_keys ON moonq._journal (id)
  WHERE subject ?| '{limit_key,serial_key,error}'::text[];

create table moonq._keys (
  kind text collate "C" not null,
  type text collate "C" not null,
  key text collate "C" not null,
  task_id uuid,
  latest_run_at timestamp with time zone,
  expires_at timestamp with time zone not null default '-infinity'::timestamp with time zone,
  overdue_id uuid,
  constraint _keys_pkey PRIMARY KEY (kind, type, key)
);
CREATE INDEX _keys_expiring ON moonq._keys (expires_at);
CREATE INDEX _keys_of_task ON moonq._keys (task_id)
  WHERE task_id IS NOT NULL;
alter table moonq._keys set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._limits (
  id bigint not null generated always as identity,
  scope text collate "C" not null,
  name text collate "C" not null,
  declared boolean not null,
  per_key boolean not null,
  limit_key text collate "C",
  most integer not null,
  period interval,
  held_until timestamp with time zone,
  constraint _limits_pkey PRIMARY KEY (id)
);
CREATE INDEX _limits_by_target ON moonq._limits (name, scope, COALESCE(limit_key, ''::text));
CREATE INDEX _limits_held_until ON moonq._limits (held_until)
  WHERE held_until IS NOT NULL;

create table moonq._lines (
  serial_key text collate "C" not null,
  saved_at timestamp with time zone not null,
  expires_at timestamp with time zone not null default clock_timestamp() + '00:01:00'::interval,
  front_seq bigint not null,
  seen pg_snapshot not null,
  constraint _lines_pkey PRIMARY KEY (serial_key, saved_at)
);
CREATE INDEX _lines_expiring ON moonq._lines (expires_at);
alter table moonq._lines set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._migrations (
  version integer not null default 3,
  breaking boolean not null,
  applied_at timestamp with time zone not null default now()
);
alter table moonq._migrations replica identity full;

create table moonq._misdated (
  task_id uuid not null,
  dated_id uuid not null
);
CREATE INDEX _misdated_by_task ON moonq._misdated (task_id);
CREATE INDEX _misdated_in_order ON moonq._misdated (dated_id);
alter table moonq._misdated replica identity full;
alter table moonq._misdated set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._origins (
  task_id uuid not null,
  kind text collate "C" not null,
  origin_id uuid,
  constraint _origins_pkey PRIMARY KEY (task_id, kind)
);
CREATE INDEX _origins_by_origin ON moonq._origins (origin_id);
alter table moonq._origins set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._output (
  task_id uuid not null,
  seq bigint not null,
  token bigint not null,
  number bigint not null,
  emitted_at timestamp with time zone not null,
  attempt integer not null,
  value jsonb not null,
  constraint _output_pkey PRIMARY KEY (task_id, seq)
);
alter table moonq._output set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._paused (
  queue text collate "C" not null,
  paused_at timestamp with time zone not null default now(),
  constraint _paused_pkey PRIMARY KEY (queue)
);

create table moonq._pruning (
  walk text collate "C" not null,
  reached timestamp with time zone not null,
  passed integer not null,
  tasks_read bigint not null,
  is_one_off boolean not null,
  expires_at timestamp with time zone not null,
  constraint _pruning_pkey PRIMARY KEY (walk)
);
alter table moonq._pruning set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._recounts (
  last_limit bigint not null,
  awaited_claims text[]
);
CREATE INDEX _recounts_in_order ON moonq._recounts (last_limit);
alter table moonq._recounts replica identity full;
alter table moonq._recounts set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._refusals (
  chore text collate "C" not null,
  subject text collate "C" not null,
  code text not null,
  message text not null,
  since timestamp with time zone not null,
  retry_at timestamp with time zone not null,
  constraint _refusals_pkey PRIMARY KEY (subject, chore)
);
CREATE INDEX _refusals_by_kind ON moonq._refusals (chore, code);
CREATE INDEX _refusals_by_time ON moonq._refusals (retry_at);
alter table moonq._refusals set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._repeats (
  author xid8 not null default pg_current_xact_id(),
  task_id uuid not null,
  nth integer not null,
  run_at timestamp with time zone not null,
  expires_at timestamp with time zone,
  payload jsonb not null,
  constraint _repeats_pkey PRIMARY KEY (author, task_id, nth)
);
alter table moonq._repeats set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._retention (
  status text collate "C" not null,
  keep interval not null,
  constraint _retention_pkey PRIMARY KEY (status)
);

create table moonq._reviews (
  kind text collate "C" not null,
  key text collate "C" not null,
  progress double precision not null default 0,
  due_at timestamp with time zone not null default now(),
  author xid8 not null default pg_current_xact_id(),
  seq bigint,
  joined_by xid8,
  resume_at uuid,
  put_off_since timestamp with time zone
);
CREATE INDEX _reviews_by_author ON moonq._reviews (author);
CREATE INDEX _reviews_due ON moonq._reviews (due_at);
CREATE INDEX _reviews_joins ON moonq._reviews (key, joined_by)
  WHERE joined_by IS NOT NULL;
CREATE INDEX _reviews_timeouts ON moonq._reviews (key)
  WHERE kind = 'timeout'::text;
alter table moonq._reviews replica identity full;
alter table moonq._reviews set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._schedule_runs (
  task_id uuid not null,
  name text collate "C" not null,
  declared boolean not null,
  may_be_unfinished boolean not null default true,
  constraint _schedule_runs_pkey PRIMARY KEY (task_id)
);
CREATE INDEX _schedule_runs_unfinished ON moonq._schedule_runs (name, declared, task_id)
  WHERE may_be_unfinished;
alter table moonq._schedule_runs set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._schedule_tasks (
  name text collate "C" not null,
  declared boolean not null,
  by_hand boolean not null,
  task_id uuid,
  constraint _schedule_tasks_pkey PRIMARY KEY (name, declared, by_hand)
);
alter table moonq._schedule_tasks set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._schedules (
  name text collate "C" not null,
  declared boolean not null,
  cron text,
  timezone text not null,
  type text not null,
  payload jsonb not null,
  queue text not null,
  next_at timestamp with time zone not null,
  last_at timestamp with time zone,
  missed_at timestamp with time zone,
  error text,
  every interval,
  overlap text not null default 'allow'::text,
  priority integer not null default 0,
  max_attempts integer,
  serial_key text,
  limit_key text,
  meta jsonb,
  skipped_at timestamp with time zone,
  constraint _schedules_pkey PRIMARY KEY (name, declared)
);
CREATE INDEX _schedules_due ON moonq._schedules (next_at);
alter table moonq._schedules set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._shares (
  task_id uuid not null,
  sharer_id uuid
);
CREATE INDEX _shares_by_sharer ON moonq._shares (COALESCE(sharer_id));
CREATE INDEX _shares_of_task ON moonq._shares (task_id, sharer_id);
alter table moonq._shares replica identity full;
alter table moonq._shares set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._signals (
  task_id uuid not null,
  name text collate "C" not null,
  seq bigint not null generated always as identity,
  value jsonb not null,
  sent_at timestamp with time zone not null default clock_timestamp(),
  is_logged boolean not null default false,
  constraint _signals_pkey PRIMARY KEY (task_id, name, seq)
);
alter table moonq._signals set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._spared (
  task_id uuid not null,
  keeper_id uuid,
  due_at timestamp with time zone,
  constraint _spared_pkey PRIMARY KEY (task_id)
);
CREATE INDEX _spared_by_keeper ON moonq._spared (keeper_id)
  WHERE keeper_id IS NOT NULL;
CREATE INDEX _spared_due ON moonq._spared (due_at)
  WHERE due_at IS NOT NULL;
alter table moonq._spared set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._starts (
  bucket text collate "C" not null,
  started_at timestamp with time zone not null,
  nth bigint not null,
  expires_at timestamp with time zone not null,
  constraint _starts_pkey PRIMARY KEY (bucket, started_at, nth)
);
CREATE INDEX _starts_expiring ON moonq._starts (expires_at);
alter table moonq._starts set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._steps (
  task_id uuid not null,
  name text collate "C" not null,
  kind text not null,
  value jsonb,
  signal text collate "C",
  wake_at timestamp with time zone,
  created_at timestamp with time zone not null default clock_timestamp(),
  finished_at timestamp with time zone,
  first_write bigint not null default nextval('moonq._step_writes'::regclass),
  last_write bigint not null default nextval('moonq._step_writes'::regclass),
  forgotten integer not null default 0,
  failures integer not null default 0,
  max_attempts integer,
  error text,
  key text,
  undo text collate "C",
  undo_id uuid,
  undone boolean not null default false,
  undo_failed boolean not null default false,
  signals text[] collate "C",
  awaited uuid[],
  timed_out boolean not null default false,
  signal_seq bigint,
  signal_sent_at timestamp with time zone,
  constraint _steps_pkey PRIMARY KEY (task_id, forgotten, name)
);
CREATE INDEX _steps_by_undo ON moonq._steps (undo_id)
  WHERE undo_id IS NOT NULL;
CREATE INDEX _steps_with_failed_undos ON moonq._steps (task_id)
  WHERE undo_failed;
CREATE INDEX _steps_with_undos ON moonq._steps (task_id, last_write)
  WHERE undo IS NOT NULL AND forgotten = 0;
alter table moonq._steps set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._stopping (
  task_id uuid not null,
  token bigint not null,
  worker bigint not null,
  type text collate "C" not null,
  queue text collate "C" not null,
  serial_key text collate "C",
  limit_key text collate "C",
  constraint _stopping_pkey PRIMARY KEY (task_id, token)
);
CREATE INDEX _stopping_lines ON moonq._stopping (serial_key);
alter table moonq._stopping set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._turns (
  run_at timestamp with time zone not null,
  seq bigint not null,
  rank double precision not null default 0,
  author xid8 not null default pg_current_xact_id(),
  urgency integer not null default 0,
  list moonq._list not null,
  kind moonq._turn_kind not null,
  priority integer,
  type text collate "C",
  queue text collate "C",
  tenant text collate "C",
  holder text collate "C" not null default ''::text
);
CREATE INDEX _turns_by_author ON moonq._turns (author);
CREATE INDEX _turns_in_order ON moonq._turns (list, holder, urgency, rank, run_at, seq);
CREATE INDEX _turns_of_tenant ON moonq._turns (priority, tenant, (+ rank), (+ seq))
  WHERE COALESCE(list) >= 'fair'::moonq._list;
alter table moonq._turns replica identity full;
alter table moonq._turns set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._type_retention (
  type text collate "C" not null,
  status text collate "C" not null,
  declared boolean not null,
  keep interval not null,
  constraint _type_retention_pkey PRIMARY KEY (type, status, declared)
);

create table moonq._types (
  type text collate "C" not null,
  on_error text collate "C",
  topics text[] not null,
  fair boolean not null default false,
  on_cancel text collate "C",
  on_failure text collate "C",
  failure_message text,
  merged jsonb,
  unserved_since timestamp with time zone,
  batch_size integer,
  constraint _types_pkey PRIMARY KEY (type)
);

create table moonq._undoing (
  task_id uuid not null,
  serial_key text collate "C",
  constraint _undoing_pkey PRIMARY KEY (task_id)
);
CREATE INDEX _undoing_lines ON moonq._undoing (serial_key);
alter table moonq._undoing set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._watchers (
  task_id uuid not null,
  expires_at timestamp with time zone not null,
  constraint _watchers_pkey PRIMARY KEY (task_id)
);
CREATE INDEX _watchers_expiring ON moonq._watchers (expires_at);
alter table moonq._watchers set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create table moonq._weights (
  tenant text collate "C" not null,
  weight integer not null,
  constraint _weights_pkey PRIMARY KEY (tenant)
);

create table moonq._workers (
  id bigint not null,
  name text not null,
  is_host boolean not null,
  types text[] not null,
  queues text[],
  concurrency integer,
  listening boolean,
  lease interval not null,
  expires_at timestamp with time zone not null,
  started_at timestamp with time zone not null default now(),
  void_token bigint not null default 0,
  constraint _workers_pkey PRIMARY KEY (id)
);
alter table moonq._workers set (
  autovacuum_vacuum_scale_factor=0.02,
  autovacuum_vacuum_threshold=500,
  vacuum_index_cleanup=on,
  vacuum_truncate=off
);

create type moonq._bookmark as (
  known tid[],
  unread moonq._stretch[]
);

create type moonq._choice as (
  tasks tid[],
  lanes integer[],
  may_prefetch boolean[],
  bytes double precision
);

create type moonq._cursor as (
  valid_for bigint,
  made_at timestamp with time zone,
  reading_time double precision,
  seen pg_snapshot,
  last_claim xid8,
  plain moonq._bookmark,
  fair moonq._bookmark,
  arriving moonq._bookmark,
  later moonq._bookmark,
  next_due_at timestamp with time zone,
  standings moonq._standing[],
  prefetched integer,
  keeps_memory boolean
);

create type moonq._enqueue_call as (
  type text,
  payload jsonb,
  queue text,
  priority integer,
  run_at timestamp with time zone,
  delay interval,
  expires_at timestamp with time zone,
  max_attempts integer,
  unique_key text,
  unique_for interval,
  debounce_key text,
  max_delay interval,
  serial_key text,
  limit_key text,
  after uuid[],
  if_dependency_fails text,
  meta jsonb
);

create type moonq._front as (
  list moonq._list,
  first moonq._place,
  turns tid[],
  horizon moonq._place,
  is_reminder boolean,
  reading_time double precision
);

create type moonq._lane as (
  place moonq._place,
  priority integer,
  type text collate "C",
  queue text collate "C",
  tenant text collate "C",
  turns tid[],
  is_fold boolean,
  is_fair boolean,
  is_limited boolean,
  is_quick boolean,
  attempts integer,
  weight integer,
  fold_at moonq._place,
  room integer,
  holder text collate "C",
  has_locked_tasks boolean,
  is_crowded boolean
);

create type moonq._place as (
  urgency integer,
  rank double precision,
  run_at timestamp with time zone,
  seq bigint
);

create type moonq._problem as (
  kind text,
  subject text,
  message text,
  remedy text,
  task_id uuid,
  type text,
  queue text
);

create type moonq._replayed_step as (
  name text,
  kind text,
  value text,
  error text,
  undo text,
  which text,
  unfinished boolean,
  timed_out boolean,
  failures integer,
  backoff double precision
);

create type moonq._reply as (
  cursor moonq._cursor,
  records bytea,
  more boolean,
  next_due_in double precision
);

create type moonq._request as (
  worker bigint,
  token bigint,
  types text[] collate "C",
  attempts integer[],
  quick_types text[] collate "C",
  queues text[] collate "C",
  slots integer,
  wanted integer,
  bytes bigint,
  moment timestamp with time zone,
  safe_expiry timestamp with time zone,
  reach integer,
  locked_tasks integer,
  passed_turns tid[]
);

create type moonq._round as (
  records bytea,
  started integer,
  locked_tasks integer,
  passed_turns tid[],
  is_full boolean,
  used_turns integer,
  has_added boolean
);

create type moonq._scan_mark as (
  start timestamp with time zone,
  seen pg_snapshot,
  expires_at timestamp with time zone
);

create type moonq._standing as (
  priority integer,
  rank double precision,
  seen_at timestamp with time zone,
  fair_lead double precision
);

create type moonq._started as (
  records bytea,
  ids uuid[],
  lanes integer[],
  tried integer
);

create type moonq._stretch as (
  first moonq._place,
  last moonq._place
);

create type moonq._usage as (
  bucket moonq._buckets,
  saved_as tid,
  lanes integer[],
  room integer,
  opens_at timestamp with time zone,
  period interval,
  has_concurrency boolean,
  needs_recount boolean
);

create type moonq._list as enum ('plain', 'arriving', 'later', 'fair', 'limited', 'limited_fair', 'folded', 'locked');

create type moonq._turn_kind as enum ('task', 'lane', 'fold', 'reminder', 'limit_change');

create sequence moonq._step_writes;
