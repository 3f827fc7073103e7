-- The seconds for which a task's attempts have run, but for one that succeeded. So it stays null in
-- a task that succeeds at once.
alter table moonq.tasks add column _time_spent float8;

-- Workers whose leases lapsed, for about a day.
create table moonq._dead_workers (
  id bigint primary key,
  name text not null,
  is_host boolean not null,
  started_at timestamptz not null,
  seen_at timestamptz not null,
  lost_tasks integer not null
);
