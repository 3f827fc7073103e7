-- Its kinds are described in functions/waiting/reviews.sql.
alter table moonq._reviews
  replica identity full,
  add column seq bigint, -- of a task that joins a line
  add column joined_by xid8, -- that review's author again, so that each index has one use
  add column resume_at uuid, -- the first dependant that has not been told
  add column locked_since timestamptz; -- when it was first put off because of a locked row
create index _reviews_joins on moonq._reviews (key, joined_by) where joined_by is not null;

-- With coalesce, no condition suits both this and the primary key, which has the same two ids.
drop index moonq._dependencies_of_task;
create index _dependencies_of_task
  on moonq._dependencies (coalesce(task_id), state, coalesce(needs_id));

-- Where lookups may start. See functions/waiting/marks.sql.
create table moonq._marks (
  name text collate "C" not null,
  set_at timestamptz not null,
  expires_at timestamptz not null,
  seen pg_snapshot, -- the transactions whose rows it takes into account
  from_time timestamptz,
  from_holder bigint,
  from_waiter bigint,
  from_id uuid,
  primary key (name, set_at)
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index _marks_expiring on moonq._marks (expires_at);
create index _watchers_expiring on moonq._watchers (expires_at);

-- Repeats of a debounce key that take effect at commit. No row outlives its transaction.
create table moonq._repeats (
  author xid8 not null default pg_current_xact_id(),
  task_id uuid not null,
  nth integer not null,
  run_at timestamptz not null,
  expires_at timestamptz,
  payload jsonb not null,
  primary key (author, task_id, nth)
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);

drop trigger if exists _at_commit on moonq._keys;
drop trigger if exists _at_commit on moonq.tasks;
drop function if exists
  moonq._advance_lines, moonq._review_soon, moonq._review_task, moonq._resolve, moonq._resolve_due,
  moonq._prune, moonq._expire, moonq._adopt_finished, moonq._dependency,
  moonq._resolve_own, moonq._arm_dependencies;
drop procedure if exists moonq._sweep;
