-- Whether a schedule has an unfinished task.
--
-- Each of its tasks has a row in _schedule_runs until it is deleted, because even an old one may be
-- retried. Outcomes don't touch that row. Instead, a tick notes which tasks it found finished, so
-- that later ticks needn't look at them, and `_retry` takes that note back.

-- A task that was cancelled or deleted counts as unfinished until its handler has stopped.
create or replace function moonq._is_under_way(task uuid) returns boolean
language plpgsql as $$
begin
  return (select not moonq._is_finished(t.status) from moonq.tasks t where t.id = task) is true
    or exists (select from moonq._stopping s where s.task_id = task);
end $$;

create or replace function moonq._has_unfinished_task(s moonq._schedules) returns boolean
language plpgsql as $$
declare
  task uuid;
begin
  -- A row that is locked is being retried or deleted. If this waited for a retry, it would note as
  -- finished a task that no longer is.
  for task in
    select r.task_id
    from moonq._schedule_runs r
    where r.name = s.name
      and r.declared = s.declared
      and r.may_be_unfinished
    order by r.task_id
    for update skip locked
  loop
    if moonq._is_under_way(task) then
      return true;
    elsif exists (select from moonq.tasks where id = task) then
      update moonq._schedule_runs set may_be_unfinished = false where task_id = task;
    else
      delete from moonq._schedule_runs where task_id = task;
    end if;
  end loop;
  return false;
end $$;

-- The row of a task that was running stays, until a tick finds that its handler has stopped.
-- Entry point: trigger
create or replace function moonq._forget_runs() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  delete from moonq._schedule_runs r
  where r.task_id = any (array(select id from deleted))
    and not exists (select from moonq._stopping s where s.task_id = r.task_id offset 0);
  return null;
end $$;

-- Triggers fire in the order of their names, so `_forget` has noted the running tasks by now.
create or replace trigger _forget_runs
after delete on moonq.tasks
referencing old table as deleted
for each statement execute function moonq._forget_runs();
