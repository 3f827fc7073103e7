-- Moving tasks that have yet to run.

-- The workflows among these tasks that this run_at would not start. Each sleeps or waits out a
-- step's backoff until later, or else is waiting while that time has come already.
create or replace function moonq._still_asleep(ids uuid[], new_run_at timestamptz) returns uuid[]
language plpgsql as $$
begin
  return array(
    select distinct s.task_id
    from moonq._steps s
    where s.task_id = any (ids)
      and s.forgotten = 0
      and s.finished_at is null
      and case
        when s.kind in ('sleep', 'step', 'transaction') then s.wake_at > new_run_at
        when new_run_at <= clock_timestamp()
          then (select t.status = 'waiting' from moonq.tasks t where t.id = s.task_id)
      end
  );
end $$;

-- Returns the tasks that it moved. A value that is null stays as it is, and so does the run_at of a
-- workflow that is still asleep then. A trigger on `tasks` sees to it that claims find them in
-- their new place.
create or replace function moonq._reschedule(
  ids uuid[], new_queue text, new_priority integer, new_run_at timestamptz
) returns uuid[] language plpgsql as $$
declare
  moved uuid[];
  asleep uuid[];
begin
  if num_nonnulls(new_queue, new_priority, new_run_at) = 0 then
    perform moonq._refuse('reschedule needs a queue, a priority or a run_at');
  elsif not isfinite(new_run_at) then
    perform moonq._refuse('run_at must be a time, not %s', new_run_at::text);
  elsif new_queue is not null then
    perform moonq._check_text('queue', new_queue);
  end if;

  -- An UPDATE locks rows in any order, and so could deadlock. This locks them in order of id.
  moved := array(
    select id
    from moonq.tasks
    where id = any (ids)
      and status || '' in ('pending', 'waiting')
    order by id
    for no key update
  );

  asleep := moonq._still_asleep(moved, new_run_at);
  if new_queue is null and new_priority is null then
    moved := moonq._without(moved, asleep);
  end if;

  update moonq.tasks
  set queue = coalesce(new_queue, queue),
    priority = coalesce(new_priority, priority),
    run_at = case when new_run_at is null or id = any (asleep) then run_at else new_run_at end
  where id = any (moved);

  if found then
    perform moonq._tell_watchers(moved);
    notify moonq_wake;
  end if;
  return moved;
end $$;

-- Returns false if the task is running, has finished or does not exist, or if all that is given is
-- a run_at that would not wake it.
-- Entry point: admin
create or replace function moonq.reschedule(
  id uuid, queue text default null, priority integer default null, run_at timestamptz default null
) returns boolean language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return moonq._reschedule(array[id], queue, priority, run_at) <> '{}';
end $$;
