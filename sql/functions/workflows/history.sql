-- Revising a workflow's stored steps before a replay.
--
-- A replay normally sees every step that was stored. There are two exceptions. Steps that were
-- undone have to run again, and so does an await of a failed task that has since been retried.

-- Takes the undone steps out of the current history. Their rows stay, for three reasons: they
-- number the idempotency keys, they tell a later cancel which children are undos, and they tell a
-- later retry which children have been replaced. A signal that one of them took is there to be
-- taken again.
create or replace function moonq._forget_undone_steps(task uuid) returns void
language plpgsql as $$
declare
  names constant text[] := array(select name from moonq._undone_steps(task));
begin
  perform moonq._give_back_signals(task, names);

  update moonq._steps
  set forgotten = (select max(forgotten) + 1 from moonq._steps where task_id = task)
  where task_id = task
    and forgotten = 0
    and name = any (names);
end $$;

-- An await or a wait_any stores the failure of the task that it waited for. While no step has been
-- stored after that, nothing depends on the failure, so it can be taken back. If any such task has
-- been retried since, this deletes all of those failures, and the replay waits for them again.
create or replace function moonq._forget_last_failures(task uuid) returns void
language plpgsql as $$
declare
  last_other_write bigint;
  failures record;
begin
  select coalesce(max(last_write), 0) into last_other_write
  from moonq._steps
  where task_id = task
    and forgotten = 0
    and case kind
      when 'await' then finished_at is not null and error is null
      when 'wait_any' then error is null
      else true
    end;

  with last_failures as (
    select name, error,
      case kind when 'await' then left(name, 36)::uuid else awaited[1] end as id
    from moonq._steps
    where task_id = task
      and forgotten = 0
      and kind in ('await', 'wait_any')
      and error is not null
      and last_write >= last_other_write
    offset 0
  )
  select array_agg(s.name) as names,
    bool_or(s.error is distinct from moonq._why_not_done(t.id, t.status, t.error)) as has_changed
  into failures
  from last_failures s,
    lateral (select * from moonq.tasks where id = s.id limit 1) t;

  if failures.has_changed then
    delete from moonq._steps
    where task_id = task
      and forgotten = 0
      and name = any (failures.names);
  end if;
end $$;

-- Returns false if one of the task's undos is not done, which happens when the task was made
-- pending by hand. The task must then wait for its undos, as a retried one does.
-- Entry point: worker
create or replace function moonq._revise_history(task uuid, token bigint) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._hold(task, token);
  if exists (select from moonq._open_undos(task)) or moonq._is_being_undone(task) then
    return false;
  end if;
  perform moonq._forget_undone_steps(task);
  perform moonq._forget_last_failures(task);
  return true;
end $$;
