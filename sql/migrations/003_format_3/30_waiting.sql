-- These get functions of their own.
drop trigger if exists _at_commit on moonq._reviews;
drop trigger if exists _at_commit on moonq._repeats;
drop function if exists moonq._apply_repeats;

-- How far healing has got. See functions/upkeep/healing.sql. It has one row, but no key, which
-- would refuse the row that a data-only restore adds.
create table moonq._healing (
  due_at timestamptz not null, -- of the next round
  places jsonb not null, -- where each unfinished walk goes on, by the walk's name
  batch integer -- the most that the next round may read, if a recent one has timed out
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
alter table moonq._healing replica identity full;

-- A mark is now kept by its session, and a line's by this table. See functions/waiting/lines.sql.
drop function if exists
  moonq._mark, moonq._set_mark, moonq._entries_read, moonq._start_of_scan, moonq._first_in_line,
  moonq._first_join_since, moonq._front_of_line, moonq._is_still_needing, moonq._dependency,
  moonq._review_later, moonq._resolve, moonq._seat, moonq._unseat, moonq._ending,
  moonq._review_dependant, moonq._pause_for_lock, moonq._keep_repeat;
drop table moonq._marks;
create table moonq._lines (
  serial_key text collate "C" not null,
  saved_at timestamptz not null, -- a line's newest row is the one that counts
  expires_at timestamptz not null default clock_timestamp() + '1 minute',
  front_seq bigint not null, -- no unfinished task of the line has a lower _seq,
  seen pg_snapshot not null, -- among those that had joined it in this snapshot
  primary key (serial_key, saved_at)
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index _lines_expiring on moonq._lines (expires_at);

-- Where a session starts its scans of an index of times. See functions/base/marks.sql.
create type moonq._scan_mark as (
  start timestamptz, -- no live row is earlier,
  seen pg_snapshot, -- among those that this snapshot shows
  expires_at timestamptz
);

alter table moonq._reviews rename column locked_since to put_off_since;

-- The hash spreads a task's dead entries evenly: see _dependency_in_state. With coalesce, no
-- condition suits both this and the primary key, which has the same two ids.
drop index moonq._dependencies_of_task;
create index _dependencies_of_task
  on moonq._dependencies (coalesce(task_id), state, uuid_hash(needs_id));

-- The debounce key's task before its present one, if that was left alone at its max_delay.
alter table moonq._keys add column overdue_id uuid;
