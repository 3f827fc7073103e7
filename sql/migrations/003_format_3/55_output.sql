-- What tasks have emitted: see functions/lifecycle/output.sql.
create table moonq._output (
  task_id uuid not null,
  seq bigint not null, -- from 1, over all of the task's attempts
  token bigint not null, -- of the claim that emitted it
  number bigint not null, -- from 1, among the values of that claim
  emitted_at timestamptz not null,
  attempt integer not null,
  value jsonb not null,
  primary key (task_id, seq)
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
