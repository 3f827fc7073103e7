-- For finding tasks: see functions/operating/search.sql. A plain task enters no new index.
drop index moonq._tasks_finished;
create index _tasks_finished
  on moonq.tasks (status, finished_at, type, queue, limit_key, serial_key)
  where status in ('done', 'error', 'cancelled');
create index _tasks_by_meta on moonq.tasks using gin (meta jsonb_path_ops) with (fastupdate = off)
  where meta is not null;
-- The tasks whose id does not tell when they were created, such as imported ones. Running tasks
-- are few, and leaving them out spares claims the arithmetic.
create index _tasks_misdated on moonq.tasks (id, created_at)
  where status <> 'running' and abs(
    ('x' || left(id::text, 8))::bit(32)::bigint * 65.536::float8
      - date_part('epoch', created_at at time zone 'UTC')
  ) > 120;

create index _keys_of_task on moonq._keys (task_id) where task_id is not null;

-- The tasks that were made from another one's payload or failure.
create table moonq._origins (
  task_id uuid not null,
  kind text collate "C" not null, -- 'follow-up' or 'rerun'
  origin_id uuid, -- null once that task has been erased
  primary key (task_id, kind)
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index _origins_by_origin on moonq._origins (origin_id);

-- Format 1 named a follow-up's origin only in its payload.
insert into moonq._origins (task_id, kind, origin_id)
select id, 'follow-up', (payload ->> 'id')::uuid from moonq.tasks
where type in (select on_error from moonq._types) and payload ?& '{type,error,payload}'
  and payload ->> 'id' ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$';

-- See functions/operating/problems.sql. The last three say where to look, and may be null.
create type moonq._problem as (
  kind text, subject text, message text, remedy text, task_id uuid, type text, queue text
);
