-- Giving failed and cancelled tasks new attempts.

-- error, cancelled -> pending, with a fresh set of attempts and its stored steps. A task waits
-- first for its line, its dependencies, its undos and the end of a cancelled attempt.
-- Returns those it moved.
-- Entry point: admin
create or replace function moonq._retry(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  retried constant uuid[] := moonq._lock_retriable(ids);
begin
  -- Awaits are dropped: the replay may never come to them, and asks anew if it does.
  delete from moonq._dependencies d where coalesce(task_id) = any (retried) and share = 0
    and (select true from moonq._steps s where s.undo_id = d.needs_id limit 1) is null;
  update moonq.tasks t set
    (status, _wait) = (
      select case when wait is null then 'pending' else 'waiting' end, wait from (select case
        when t.serial_key is not null then 'line'
        when exists (select from moonq._any_dependency(t.id))
          or (select true from moonq._stopping s where s.task_id = t.id limit 1)
          or (select true from moonq._steps s where s.undo_id = t.id limit 1) then 'tasks'
      end) reason (wait)
    ),
    attempt = 0, progress = 0, finished_at = null, user_message = null, _token = null,
    run_at = now(), _scheduled_at = coalesce(t._scheduled_at, t.run_at),
    expires_at = case when t.expires_at > clock_timestamp() then t.expires_at end
  where t.id = any (retried);

  update moonq._steps set failures = 0, wake_at = null
  where task_id = any (retried) and forgotten = 0 and failures > 0 and finished_at is null;
  perform moonq._wait_again(retried), moonq._review_undone_tasks(retried),
    moonq._tell_watchers(retried);
  return retried;
end $$;

-- Locks in order of id, as outcomes and cancels do, so that none of them deadlock.
create or replace function moonq._lock_retriable(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    select id from moonq.tasks where id = any (ids) and status || '' in ('error', 'cancelled')
    order by id for no key update
  );
end $$;

-- The children that a retry of this task may take along. One whose spawn is forgotten is left out,
-- because the task spawns another in its place.
create or replace function moonq._current_children(task uuid)
returns table (id uuid, has_failed boolean) language plpgsql stable as $$
begin
  return query
    select t.id, t.status in ('error', 'cancelled') from moonq.tasks t where t.parent_id = task
    except
    select (jsonb_path_query(s.value, 'lax $[*]') #>> '{}')::uuid, either from (
      select kind, value from moonq._steps where task_id = task and forgotten > 0
      union all select kind, value from moonq._undone_steps(task)
    ) s, unnest('{true,false}'::boolean[]) either where s.kind in ('spawn', 'spawn_many');
end $$;

-- These tasks, and their descendants that failed or were cancelled.
create or replace function moonq._with_failed_descendants(roots uuid[]) returns uuid[]
language plpgsql stable as $$
begin
  return array(
    with recursive tree (id, has_failed) as (
      select unnest(roots), true
      union
      select child.* from (
        select id from tree -- only parents, since a call costs much
        where (select true from moonq.tasks t where t.parent_id = tree.id limit 1) offset 0
      ) parent, moonq._current_children(parent.id) child
    )
    select id from tree where has_failed
  );
end $$;

-- Retries these tasks, with their descendants that failed or were cancelled. Returns all it moved.
create or replace function moonq._retry_with_children(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  roots constant uuid[] := moonq._lock_retriable(ids);
begin
  return moonq._retry(moonq._with_failed_descendants(roots));
end $$;

-- Entry point: admin
create or replace function moonq.retry(id uuid, children boolean default false) returns boolean
language plpgsql as $$
begin
  return case when children then moonq._retry_with_children(array[id])
    else moonq._retry(array[id]) end <> '{}';
end $$;
