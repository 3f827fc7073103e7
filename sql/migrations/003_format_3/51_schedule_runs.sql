-- Every task of a schedule, for `overlap = 'skip'`: see functions/cron/overlap.sql.
create table moonq._schedule_runs (
  task_id uuid primary key,
  name text collate "C" not null,
  declared boolean not null,
  may_be_unfinished boolean not null default true
) with (
  autovacuum_vacuum_scale_factor = 0.02,
  autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on,
  vacuum_truncate = off
);

create index _schedule_runs_unfinished on moonq._schedule_runs (name, declared, task_id)
where may_be_unfinished;

insert into moonq._schedule_runs (task_id, name, declared)
select task_id, name, declared
from moonq._schedule_tasks
where exists (select from moonq.tasks where id = task_id);
