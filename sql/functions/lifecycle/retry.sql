-- Giving failed and cancelled tasks new attempts.

-- Locks those of the tasks that can be retried, and returns them. It locks in order of id, as
-- outcomes and cancels do, so that none of them deadlock.
create or replace function moonq._lock_retriable(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    select id
    from moonq.tasks
    where id = any (ids)
      and status || '' in ('error', 'cancelled')
    order by id
    for no key update
  );
end $$;

-- error, cancelled -> pending or waiting, with a fresh set of attempts and their stored steps.
-- Returns the tasks that it moved.
-- Entry point: admin
create or replace function moonq._retry(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  retried uuid[];
begin
  retried := moonq._lock_retriable(ids);

  -- Drop the dependencies that came from `await`: they are those that have no share of the progress
  -- and are not on an undo. The replay may never reach that await, and asks again if it does.
  delete from moonq._dependencies d
  where coalesce(task_id) = any (retried)
    and share = 0
    and (select true from moonq._steps s where s.undo_id = d.needs_id limit 1) is null;

  update moonq.tasks t
  set (status, _wait) = (
      with reason (wait) as (
        select case
          when t.serial_key is not null then 'line'
          -- It comes after other tasks, or has undos.
          when exists (select from moonq._any_dependency(t.id)) then 'tasks'
          -- The handler of its cancelled attempt may still be running.
          when (select true from moonq._stopping s where s.task_id = t.id limit 1) then 'tasks'
          -- It is an undo, and may have to let another go first.
          when (select true from moonq._steps s where s.undo_id = t.id limit 1) then 'tasks'
        end
      )
      select case when wait is null then 'pending' else 'waiting' end, wait
      from reason
    ),
    attempt = 0,
    progress = 0,
    finished_at = null,
    user_message = null,
    _token = null,
    _time_spent = null,
    run_at = now(),
    _scheduled_at = coalesce(t._scheduled_at, t.run_at),
    expires_at = case when t.expires_at > clock_timestamp() then t.expires_at end
  where t.id = any (retried);

  -- A schedule that skips must wait for these again: see cron/overlap.sql.
  update moonq._schedule_runs
  set may_be_unfinished = true
  where task_id = any (retried);

  -- An unfinished step that has attempts of its own gets a fresh set too.
  update moonq._steps
  set failures = 0,
    wake_at = null
  where task_id = any (retried)
    and forgotten = 0
    and failures > 0
    and finished_at is null;

  perform
    moonq._wait_again(retried),
    moonq._review_undone_tasks(retried),
    moonq._tell_watchers(retried);
  return retried;
end $$;

-- When the task last restarted, or null.
create or replace function moonq._last_restart(task uuid) returns timestamptz
language plpgsql stable as $$
begin
  return (
    select max(finished_at)
    from moonq._steps
    where task_id = task
      and forgotten > 0
      and kind = 'restart'
  );
end $$;

-- The children that a retry of this task may take along. A child is left out if the step that
-- spawned it is forgotten, or is about to be, because the replay spawns another in its place. So is
-- one that had finished before the task restarted.
create or replace function moonq._current_children(task uuid)
returns table (id uuid, has_failed boolean)
language plpgsql stable as $$
begin
  return query
  with forgotten_steps as (
    select kind, value
    from moonq._steps
    where task_id = task
      and forgotten > 0
    union all
    select kind, value
    from moonq._undone_steps(task)
  ), replaced (child) as (
    select (jsonb_path_query(value, 'lax $[*]') #>> '{}')::uuid
    from forgotten_steps
    where kind in ('spawn', 'spawn_many')
  )
  -- EXCEPT takes linear time, where an anti-join might be planned as a loop in a loop. It compares
  -- whole rows, so each replaced child is listed with both values of `has_failed`.
  select t.id, t.status in ('error', 'cancelled')
  from moonq._children_of(task) t
  where t.finished_at is null
    or (greatest(t.finished_at, t.created_at) < (select moonq._last_restart(task))) is not true
  except
  select child, either
  from replaced, unnest('{true,false}'::boolean[]) either;
end $$;

-- These tasks, and their descendants that failed or were cancelled.
create or replace function moonq._with_failed_descendants(roots uuid[]) returns uuid[]
language plpgsql stable as $$
begin
  return array(
    with recursive tree (id, has_failed) as (
      select unnest(roots), true
      union
      select child.*
      from (
        -- A call of `_current_children` costs far more than this probe, and most tasks have none.
        select id
        from tree
        where (select true from moonq._children_of(tree.id) limit 1)
        offset 0
      ) parent, moonq._current_children(parent.id) child
    )
    select id
    from tree
    where has_failed
  );
end $$;

-- Retries these tasks, with their descendants that failed or were cancelled. Returns all it moved.
create or replace function moonq._retry_with_children(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  roots uuid[];
begin
  roots := moonq._lock_retriable(ids);
  return moonq._retry(moonq._with_failed_descendants(roots));
end $$;

-- Entry point: admin
create or replace function moonq.retry(id uuid, children boolean default false) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  if children then
    return moonq._retry_with_children(array[id]) <> '{}';
  end if;
  return moonq._retry(array[id]) <> '{}';
end $$;
