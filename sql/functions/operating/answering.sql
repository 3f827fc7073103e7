-- Answering a workflow from the dashboard.

-- Sends a signal only if the task waits for it, and that wait has no answer yet. Signals are kept
-- until they are read, so one that was sent twice would also answer the next wait of that name.
-- `wait` is from `_awaited_signals`, or null for whichever the task is in. Returns whether it sent.
-- Entry point: admin
create or replace function moonq._answer(task uuid, wait bigint, name text, value jsonb)
returns boolean language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  step moonq._steps;
begin
  -- Without this lock, two answers at once would each miss the other's signal.
  perform from moonq.tasks
  where id = task
    and status is not distinct from 'waiting'
  for no key update;
  if not found then
    return false;
  end if;

  step := moonq._current_wait(task);
  if (name = any (step.signals)) is not true
    or step.first_write <> wait
    or moonq._is_wait_over(task)
  then
    return false;
  end if;
  return moonq.signal(task, name, value);
end $$;
