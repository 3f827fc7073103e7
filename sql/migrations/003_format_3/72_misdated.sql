-- The tasks whose id does not tell when they were created: see functions/operating/dating.sql.
-- `migrate` fills it as it repairs. Nothing is unique, so that a restore may load it at any point.
create table moonq._misdated (
  task_id uuid not null,
  dated_id uuid not null
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
alter table moonq._misdated replica identity full;
create index _misdated_by_task on moonq._misdated (task_id);
create index _misdated_in_order on moonq._misdated (dated_id);
