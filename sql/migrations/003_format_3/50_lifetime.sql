-- How long a type's tasks are kept, where that differs from the database's setting.
create table moonq._type_retention (
  type text collate "C" not null,
  status text collate "C" not null,
  declared boolean not null, -- by the type's handler. One that was set at run time wins over it
  keep interval not null,
  primary key (type, status, declared)
);

-- How far pruning has read the finished tasks. See functions/upkeep/pruning.sql.
create table moonq._pruning (
  walk text collate "C" primary key,
  reached timestamptz not null, -- it has judged the tasks that finished before this,
  passed integer not null, -- and this many that finished at that very time and are still stored
  tasks_read bigint not null,
  is_one_off boolean not null,
  expires_at timestamptz not null
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);

-- The tasks that stay past their retention. See functions/upkeep/sparing.sql.
create table moonq._spared (
  task_id uuid primary key,
  keeper_id uuid, -- the task for whose sake it stays
  due_at timestamptz -- when to judge it again
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index _spared_by_keeper on moonq._spared (keeper_id) where keeper_id is not null;
create index _spared_due on moonq._spared (due_at) where due_at is not null;

-- A task that was pruned while it had children, with its nearest ancestor that is still stored.
create table moonq._gaps (
  task_id uuid primary key,
  ancestor_id uuid not null
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index _gaps_by_ancestor on moonq._gaps (ancestor_id);

-- A task that a key has given to a later caller. It has no unique index, on which one repeat of the
-- key could wait for another.
create table moonq._shares (
  task_id uuid not null,
  sharer_id uuid -- the task that spawned with the key, or null if it was an enqueue
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
alter table moonq._shares replica identity full;
create index _shares_of_task on moonq._shares (task_id, sharer_id);
create index _shares_by_sharer on moonq._shares (coalesce(sharer_id)); -- see the planner idioms

with spawned as materialized (
  select s.task_id as spawner_id, (jsonb_path_query(s.value, 'lax $[*]') #>> '{}')::uuid as id
  from moonq._steps s
  where s.kind in ('spawn', 'spawn_many')
)
insert into moonq._shares (task_id, sharer_id)
select distinct s.id, s.spawner_id
from spawned s
join moonq.tasks t on t.id = s.id
where t.parent_id is distinct from s.spawner_id;

-- A task that is being undone, if its line waits for that or it has undos yet to enqueue.
create table moonq._undoing (
  task_id uuid primary key,
  serial_key text collate "C"
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index _undoing_lines on moonq._undoing (serial_key);

-- The review of a task that is being undone makes its line wait.
insert into moonq._reviews (kind, key)
select distinct 'task', s.task_id::text
from moonq._steps s
join moonq.tasks undo on undo.id = s.undo_id
where undo.status in ('pending', 'running', 'waiting');

-- So that `doctor` finds a failed undo, however many others have run since.
alter table moonq._steps add column undo_failed boolean not null default false;
update moonq._steps s
set undo_failed = true
from moonq.tasks undo
where undo.id = s.undo_id
  and undo.status = 'error';
create index _steps_with_failed_undos on moonq._steps (task_id) where undo_failed;

drop function if exists
  moonq._prune, moonq._is_prunable, moonq._lock_prunable, moonq._is_needed_by_children,
  moonq._enqueue_undo, moonq._enqueue_undos, moonq._retention_periods, moonq.set_retention,
  moonq._publish, moonq.publish, moonq._row_security_problems, moonq._prepared_problems,
  moonq._trigger_problems;
