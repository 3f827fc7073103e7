-- Starting a workflow afresh, so that a long loop does not replay all of its turns.

-- Gives a running task a new payload, no history and fresh attempts. Its handler then snoozes for
-- no time, so the task never gives up its line. If the worker dies before that is written, the
-- restart stands.
--
-- One forgotten step is left as a marker. Like the steps that a retry forgets, it numbers the
-- idempotency keys, and so no later step gets the key of an earlier one.
-- Entry point: worker
create or replace function moonq._restart(task uuid, token bigint, payload jsonb) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  generation integer;
begin
  perform
    moonq._hold(task, token),
    moonq._check_size('the payload', payload);

  update moonq.tasks
  set payload = _restart.payload,
    attempt = 1, -- this one, which the snooze gives back
    error = null
  where id = task;

  -- The steps of past undos stay, because a cancel knows an undo by its step.
  with dropped as (
    delete from moonq._steps
    where task_id = task
      and undo_id is null
  )
  select coalesce(max(forgotten), 0) + 1 into generation
  from moonq._steps
  where task_id = task;

  insert into moonq._steps (task_id, forgotten, name, kind, finished_at)
  values (task, generation, 'restart', 'restart', clock_timestamp());

  -- Those with a share of the progress came from `after`, and the rest from its history.
  delete from moonq._dependencies
  where coalesce(task_id) = task
    and share = 0;

  perform moonq._give_up_shares(task, payload);
end $$;
