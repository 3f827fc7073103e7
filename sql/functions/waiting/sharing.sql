-- Tasks that a unique or debounce key has given to a second caller.
--
-- Such a task belongs to none of them, so its parent's cancel passes over it. And a workflow that
-- was given it may await it, so pruning keeps it for that workflow as for a parent.

-- Says which task is spawning until the next call, or that none is.
create or replace function moonq._set_spawner(task uuid) returns void
language plpgsql as $$
begin
  perform set_config('moonq._spawner', coalesce(task::text, ''), true);
end $$;

-- Notes that a key has given its task to the caller, and returns that task. Nothing needs noting if
-- neither the task nor the caller is part of a workflow.
create or replace function moonq._share(task uuid) returns uuid
language plpgsql as $$
declare
  spawner constant uuid := nullif(current_setting('moonq._spawner', true), '');
begin
  if spawner is not null then
    -- The key may expire before this commits. The lock keeps the task from being pruned meanwhile.
    perform from moonq.tasks where id = task for key share skip locked;
  end if;

  if (select coalesce(spawner, parent_id) is not null from moonq.tasks where id = task) then
    insert into moonq._shares (task_id, sharer_id)
    select task, spawner
    where not exists (
      select from moonq._shares where task_id = task and sharer_id = spawner
      union all
      select from moonq._shares where task_id = task and sharer_id is null and spawner is null
    );
  end if;
  return task;
end $$;

-- A row if the task has been given to anybody but its own parent. It is inlined.
create or replace function moonq._any_share(task uuid, parent uuid) returns setof boolean
language sql stable as $$
  select true
  from moonq._shares
  where task_id = task
    and sharer_id is distinct from parent
  limit 1
$$;

-- Whether a payload has a task's id anywhere in it, and so hands that task on across a restart.
create or replace function moonq._mentions(payload jsonb, task uuid) returns boolean
language sql immutable as $$ select strpos(payload::text, task::text) > 0 $$;

-- For a task that restarts with this payload. What keys have given it stays shared, but is no
-- longer kept for it, unless the payload has the id.
create or replace function moonq._give_up_shares(task uuid, payload jsonb) returns void
language plpgsql as $$
begin
  with given_up as (
    delete from moonq._shares
    where coalesce(sharer_id) = task
      and not moonq._mentions(payload, task_id)
    returning task_id
  )
  insert into moonq._shares (task_id)
  select task_id
  from given_up g
  where (select t.parent_id <> task from moonq.tasks t where t.id = g.task_id)
    and not exists (
      select from moonq._shares s where s.task_id = g.task_id and s.sharer_id is null offset 0
    );
end $$;
