-- What needs an operator. `moonq doctor`, the dashboard's alerts and the metrics read this list.
-- lua/moonq/internal/operating/problems.lua lists the kinds, and says where each is reported.
--
-- A problem is known by its kind and subject. Its message is a clause, and its remedy is sentences.
-- Its task_id, type and queue say where to look, and may be null.
--
-- The list is read every few seconds, so no check reads a whole table of tasks, and each stops
-- after 100 problems.

create or replace function moonq._tasks_text(count numeric, is_capped boolean) returns text
language sql immutable as $$
  select case when is_capped then 'at least ' else '' end
    || moonq._count_text(count::bigint, 'task')
$$;

-- How many pending tasks of a type and queue are due by then, up to 10,000.
create or replace function moonq._count_pending(of_type text, of_queue text, due_by timestamptz)
returns bigint language sql stable as $$
  select count(*)
  from (
    select
    from moonq.tasks
    where status = 'pending'
      and type = of_type
      and queue = of_queue
      and run_at <= due_by
    limit 10000
  ) counted
$$;

create or replace function moonq._worker_problems() returns setof moonq._problem
language sql stable as $$
  with no_host as (
    select
      'no_host' as kind,
      '' as subject,
      'no host is live on this database' as message,
      'Start `moonq work`.' as remedy,
      null::uuid as task_id,
      null as type,
      null as queue
    where not exists (select from moonq._workers where is_host and expires_at > now())
  ), dead as (
    select
      'dead_worker' as kind,
      name as subject,
      format(
        'worker %s was last seen at %s, and holds %s',
        name, moonq._time_text(max(seen_at)), moonq._count_text(sum(running)::bigint, 'task')
      ) as message,
      'Start it again. Any live worker takes its tasks back.' as remedy,
      null::uuid as task_id,
      null as type,
      null as queue
    from moonq.workers
    where not is_live and (is_host or running > 0)
    group by name
    limit 100
  ), deaf as (
    select
      'deaf_host' as kind,
      name as subject,
      format('host %s hears no notifications, so new tasks wait for its next poll', name)
        as message,
      'Behind a pooler, give it a direct connection with `moonq work --listen-database URL`.'
        as remedy,
      null::uuid as task_id,
      null as type,
      null as queue
    from moonq._workers
    where is_host and not listening and expires_at > now()
    group by name
    limit 100
  )
  select * from no_host
  union all select * from dead
  union all select * from deaf
$$;

-- Whether a live worker has this type's handler, whichever queues it takes.
create or replace function moonq._has_handler(type text) returns boolean
language sql stable as $$
  select exists (select from moonq.workers where is_live and type = any (types))
$$;

create or replace function moonq._remedy_for_unserved(type text, otherwise text default '')
returns text language sql stable as $$
  select case
    when moonq._has_handler(type)
      then 'Its workers serve other queues: add this one to a host''s --queue.'
    else format('Run a host that has %s.lua%s.', replace(type, '.', '/'), otherwise)
  end
$$;

-- No index has the waiting tasks by type, so it counts a sample of them.
create or replace function moonq._unserved_problems() returns setof moonq._problem
language sql stable as $$
  with waiting as materialized (
    select type, queue, count(*), sum(count(*)) over () = 50000 as is_capped
    from (select type, queue from moonq.tasks where status = 'waiting' limit 50000) sample
    group by type, queue
  ), with_tasks as (
    select type, queue from moonq._pending_kinds()
    union select type, queue from moonq._first_waiting(null)
    union select type, queue from waiting
  ), unserved as materialized (
    select type, queue
    from with_tasks
    where not moonq._is_served(type, queue)
    limit 100
  )
  select
    'unserved' as kind,
    type || ' in ' || queue as subject,
    format(
      'nobody serves the type "%s" in the queue "%s", which has %s',
      type,
      queue,
      moonq._tasks_text(
        greatest(pending + coalesce(waiting.count, 0), 1),
        pending = 10000 or (select bool_or(is_capped) from waiting)
      )
    ) as message,
    moonq._remedy_for_unserved(type, ', or cancel them with `moonq cancel --type`') as remedy,
    null::uuid as task_id,
    type,
    queue
  from unserved
  left join waiting using (type, queue)
  cross join moonq._count_pending(type, queue, 'infinity') pending
$$;

-- Types that are named, but have no tasks yet. A failure or a cancel would give them some.
create or replace function moonq._declaration_problems() returns setof moonq._problem
language sql stable as $$
  with newest_steps as (
    select task_id, undo, undo_id
    from moonq._steps
    where undo is not null and forgotten = 0
    order by task_id desc
    limit 2000
  ), possible_undos as (
    select distinct undo, workflow.queue
    from newest_steps,
      lateral (select queue, status from moonq.tasks where id = task_id limit 1) workflow
    where undo_id is null and not moonq._is_finished(workflow.status)
    offset 0
  ), unserved_undos as (
    select
      'unserved_undo' as kind,
      undo || ' in ' || queue as subject,
      format(
        'nobody serves "%s" in the queue "%s", which a workflow has as an undo', undo, queue
      ) as message,
      moonq._remedy_for_unserved(undo) as remedy,
      null::uuid as task_id,
      undo as type,
      queue
    from possible_undos
    where not moonq._is_served(undo, queue)
    limit 100
  ), unserved_follow_ups as (
    select
      'unserved_follow_up' as kind,
      follow_up as subject,
      format(
        'nobody serves "%s", which "%s" names as a follow-up', follow_up, min(y.type)
      ) as message,
      moonq._remedy_for_unserved(follow_up) as remedy,
      null::uuid as task_id,
      follow_up as type,
      null as queue
    from moonq._types y, unnest(array[on_error, on_cancel, on_failure]) follow_up
    where follow_up is not null
      and moonq._has_handler(y.type)
      and not moonq._has_handler(follow_up)
    group by follow_up
    limit 100
  ), abandoned as (
    select
      'abandoned_type' as kind,
      type as subject,
      format(
        'no host has had the handler "%s" since %s, but its schedule or topics still enqueue',
        type, moonq._time_text(unserved_since)
      ) as message,
      'If that handler is gone for good, use `moonq forget`.' as remedy,
      null::uuid as task_id,
      type,
      null as queue
    from moonq._types y
    where unserved_since < now() - interval '1 day'
      and (topics <> '{}' or exists (select from moonq._schedules where name = y.type and declared))
    limit 100
  )
  select * from unserved_undos
  union all select * from unserved_follow_ups
  union all select * from abandoned
$$;

create or replace function moonq._undo_problems() returns setof moonq._problem
language sql stable as $$
  select
    'failed_undo' as kind,
    undo_id::text as subject,
    format(
      'the undo "%s" of task %s failed, so its step stays in effect', undo, task_id
    ) as message,
    format('Put its cause right, and run `moonq retry %s`.', undo_id) as remedy,
    undo_id as task_id,
    undo as type,
    null as queue
  from moonq._steps
  where undo_failed
    and (select status from moonq.tasks where id = undo_id) = 'error'
  limit 100
$$;

-- Work that somebody has stopped, and may have forgotten.
create or replace function moonq._stop_problems() returns setof moonq._problem
language sql stable as $$
  with in_paused_queues as (
    select type, queue
    from moonq._pending_kinds()
    where queue = any (array(select queue from moonq._paused))
    offset 0
  ), paused as (
    select
      'paused' as kind,
      queue as subject,
      format(
        'the queue "%s" is paused, with %s due',
        queue, moonq._tasks_text(sum(due), max(due) = 10000)
      ) as message,
      'When it should run again, use `moonq resume`.' as remedy,
      null::uuid as task_id,
      null as type,
      queue
    from in_paused_queues, moonq._count_pending(type, queue, now()) due
    group by queue
    having sum(due) > 0
    limit 100
  ), zero_limits as (
    select
      'zero_limit' as kind,
      concat_ws(' ', scope, name, limit_key) as subject,
      format(
        'the %s "%s" has a limit of 0%s, so nothing starts',
        scope, name, ' for the tenant "' || limit_key || '"'
      ) as message,
      case
        when bool_or(declared) then 'Raise it in the handler.'
        else 'Raise it with `moonq limit`, or use `moonq limit --remove`.'
      end as remedy,
      null::uuid as task_id,
      case scope when 'type' then name end as type,
      case scope when 'queue' then name end as queue
    from moonq._limits
    where most = 0 and scope <> 'hold'
    group by scope, name, limit_key
    limit 100
  )
  select * from paused
  union all select * from zero_limits
$$;

-- A long backlog that moves is no problem. One is stuck if it could start, and yet nothing does.
-- The cheap tests come first: few types and queues get as far as `_explain`.
create or replace function moonq._backlog_problems(stuck_after interval)
returns setof moonq._problem language sql stable as $$
  with none_started as (
    select type, queue
    from moonq._pending_kinds()
    except
    select type, queue
    from moonq.tasks
    where status = 'running' and started_at > now() - stuck_after
  ), long_due as materialized (
    select k.type, k.queue, array_agg(f order by f.run_at) as firsts
    from none_started k, moonq._first_pending(k.type, k.queue, null, 20) f
    where greatest(f.run_at, f.created_at) < now() - stuck_after
    group by k.type, k.queue
  ), none_finished as materialized (
    select *
    from long_due k
    where not exists (
      select
      from moonq.tasks t
      where status in ('done', 'error')
        and (t.type, t.queue) = (k.type, k.queue)
        and finished_at > now() - stuck_after
      offset 0
    )
  )
  select
    'stuck_backlog' as kind,
    k.type || ' in ' || k.queue as subject,
    format(
      'the type "%s" in the queue "%s" has had a task due since %s, and none starts',
      k.type, k.queue, moonq._time_text(oldest.run_at)
    ) as message,
    'See what its workers are busy with in `moonq status`, and add slots or workers.' as remedy,
    oldest.id as task_id,
    k.type as type,
    k.queue as queue
  from none_finished k, lateral (
    select f.id, f.run_at
    from unnest(firsts) f
    where (select reason from moonq._explain(f)) = 'due'
    limit 1
  ) oldest
  limit 100
$$;

-- The first task of each serial key that has unfinished ones, for up to 5,000 keys.
create or replace function moonq._line_holders() returns setof moonq._outlines
language sql stable as $$
  with recursive holders (task) as (
    (
      select t
      from moonq._outlines t
      where serial_key is not null
        and status in ('pending', 'running', 'waiting')
      order by serial_key, _wait is not distinct from 'line', _seq
      limit 1
    )
    union all
    select next.*
    from holders, lateral (
      select t
      from moonq._outlines t
      where serial_key > (task).serial_key
        and status in ('pending', 'running', 'waiting')
      order by serial_key, _wait is not distinct from 'line', _seq
      limit 1
    ) next
  )
  select (task).*
  from holders
  limit 5000
$$;

-- A line is blocked if tasks wait behind one that is failing, or that has held it for too long.
create or replace function moonq._line_problems(stuck_after interval) returns setof moonq._problem
language sql stable as $$
  with slow_holders as (
    select *
    from moonq._line_holders()
    where _wait is distinct from 'line'
      and (
        (status = 'pending' and attempt > 0 and error is not null)
        or started_at < now() - stuck_after
        or ((status = 'waiting' or run_at > now()) and created_at < now() - stuck_after)
      )
  )
  select
    'blocked_line' as kind,
    serial_key as subject,
    format(
      '"%s" holds up %s behind one that %s',
      serial_key,
      moonq._tasks_text(behind.count, behind.count = 1000),
      coalesce('has failed: ' || split_part(error, e'\n', 1), 'is ' || status)
    ) as message,
    format(
      'See `moonq show %s`. Put its cause right, or cancel it to let the rest go on.', id
    ) as remedy,
    id as task_id,
    type,
    queue
  from slow_holders h, lateral (
    select count(*)
    from (
      select
      from moonq.tasks t
      where t.serial_key = h.serial_key
        and t.status in ('pending', 'running', 'waiting')
        and (t._wait is not distinct from 'line') = true -- as the index has it
      limit 1000
    ) waiters
  ) behind
  where behind.count > 0
  limit 100
$$;

-- A declared schedule and one that was added by hand may share a name, which is reported once.
create or replace function moonq._schedule_problems() returns setof moonq._problem
language sql stable as $$
  with broken as (
    select distinct on (name)
      'broken_schedule' as kind,
      name as subject,
      format('the schedule "%s" cannot fire: %s', name, error) as message,
      'Replace it with `moonq cron add`, or change its handler''s `cron`.' as remedy,
      null::uuid as task_id,
      type,
      queue
    from moonq._schedules
    where error is not null
    limit 100
  ), overdue as (
    select distinct on (name)
      'overdue_schedule' as kind,
      name as subject,
      format(
        'the schedule "%s" should have fired at %s', name, moonq._time_text(next_at)
      ) as message,
      'Start `moonq work`: any live worker fires the schedules.' as remedy,
      null::uuid as task_id,
      type,
      queue
    from moonq._schedules
    where error is null and next_at < now() - interval '1 minute'
    limit 100
  )
  select * from broken
  union all select * from overdue
$$;

-- A busy queue always has dead rows, so they count only once VACUUM is overdue. Long values are
-- stored elsewhere, so a table that takes 4 kB for each row is mostly empty space.
create or replace function moonq._bloat_problems(stuck_after interval) returns setof moonq._problem
language sql stable as $$
  with measured as (
    select
      relname, size, live, dead,
      size > 256e6 + 4096 * (live + dead) as is_sparse,
      greatest(pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid))
        as vacuumed_at
    from pg_catalog.pg_class c,
      pg_relation_size(c.oid) size,
      pg_stat_get_live_tuples(c.oid) live,
      pg_stat_get_dead_tuples(c.oid) dead
    where c.oid = any (moonq._tables())
  )
  select
    'bloat' as kind,
    relname::text as subject,
    format(
      'moonq.%s takes %s, for about %s live and %s dead rows',
      relname, pg_size_pretty(size), live, dead
    ) as message,
    format(
      case
        when is_sparse then 'In a quiet moment, run `vacuum full moonq.%s`: it locks the table.'
        else 'Run `vacuum moonq.%s`, and see that autovacuum is on and no snapshot is old.'
      end,
      relname
    ) as remedy,
    null::uuid as task_id,
    null as type,
    null as queue
  from measured
  where is_sparse
    or (dead > greatest(live, 20000) and (vacuumed_at > now() - stuck_after) is not true)
$$;

-- All but the old snapshots, which are in views/snapshots.sql.
-- Entry point: reader
create or replace function moonq._problems(stuck_after interval default '5 minutes')
returns table (
  key text, kind text, subject text, message text, remedy text, task_id uuid, type text, queue text
) language plpgsql stable as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return query
  select p.kind || ':' || p.subject, p.*
  from (
    select * from moonq._worker_problems()
    union all select * from moonq._unserved_problems()
    union all select * from moonq._declaration_problems()
    union all select * from moonq._undo_problems()
    union all select * from moonq._stop_problems()
    union all select * from moonq._backlog_problems(stuck_after)
    union all select * from moonq._line_problems(stuck_after)
    union all select * from moonq._schedule_problems()
    union all select * from moonq._bloat_problems(stuck_after)
  ) p
  union all
  select * from moonq._database_problems();
end $$;
