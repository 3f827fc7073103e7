-- Refusing a wait that can never end, because what it waits for has to wait for the task itself.
-- The error has the SQLSTATE MQ003, by which the module knows to add the call's file and line.

-- The tasks that have to end before this one can. A wait that has a way out, such as a timeout, a
-- signal or an expiry, counts for nothing.
create or replace function moonq._blockers_of(task uuid) returns setof uuid
language plpgsql stable as $$
declare
  blocked record;
  step moonq._steps;
begin
  select status, _wait as wait, serial_key into blocked
  from moonq.tasks
  where id = task
    and expires_at is null;

  if blocked.status = 'running' then
    -- It may have asked for an await, and be about to suspend.
    step := moonq._current_wait(task);
    if step.kind is distinct from 'await' or step.wake_at is not null then
      return;
    end if;
  elsif (blocked.status = 'waiting' and blocked.wait in ('line', 'tasks')) is not true then
    return;
  end if;

  return query
  select id
  from moonq._holder_of(blocked.serial_key, 0)
  where blocked.wait = 'line'
  union all
  select moonq._unfinished_undo(undone)
  from moonq._undone_in_line(blocked.serial_key) undone
  where blocked.wait = 'line'
  union all (
    select needs_id
    from moonq._dependencies
    where coalesce(task_id) = task
      and state in ('new', 'armed')
    limit 1000
  );
end $$;

-- One of these tasks, or of those that they wait for in turn, that waits for `task`. Null if there
-- is none. It starts from 1,000 of them and follows 10,000 waits at most.
create or replace function moonq._blocked_by(task uuid, ids uuid[]) returns uuid
language plpgsql stable as $$
begin
  return (
    with recursive waits (waiter, blocker) as (
      (
        select null::uuid, wanted.id
        from unnest(ids) wanted (id)
        where (select t.status in ('running', 'waiting') from moonq.tasks t where t.id = wanted.id)
        limit 1000
      )
      union
      select waits.blocker, next
      from waits, moonq._blockers_of(waits.blocker) next
    )
    select waiter
    from (select * from waits limit 10000) followed
    where blocker = task
      and waiter is not null
    limit 1
  );
end $$;

-- Refuses to let the task wait for all of these tasks, if one of them can't end before it does.
create or replace function moonq._refuse_endless_wait(task uuid, ids uuid[]) returns void
language plpgsql as $$
declare
  blocked constant uuid := moonq._blocked_by(task, ids);
  line text;
begin
  if blocked is null then
    return;
  end if;

  select serial_key into line
  from moonq.tasks
  where id = blocked
    and _wait is not distinct from 'line';
  raise sqlstate 'MQ003' using message = format(
    'this wait can never end: task %s %s', blocked,
    case
      when line is null then 'waits for this task. Drop one of the waits, or give it a timeout'
      else format(
        'waits for this task under the serial key "%s". Give it another key, or don''t await it',
        line
      )
    end
  );
end $$;

-- The same for a wait that the first of these tasks would end.
create or replace function moonq._refuse_if_all_endless(task uuid, ids uuid[]) returns void
language plpgsql as $$
begin
  if not exists (select from unnest(ids) id where moonq._blocked_by(task, array[id]) is null) then
    perform moonq._refuse_endless_wait(task, ids);
  end if;
end $$;
