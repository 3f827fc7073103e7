-- What each workflow has stored, and what has become of its undos.
create or replace view moonq.steps as
select
  s.task_id, s.name, s.kind, s.value, s.error,
  case
    -- Its failures, and one more if it has succeeded.
    when s.kind in ('step', 'transaction')
      then s.failures + (s.finished_at is not null and s.error is null)::integer
  end as attempts,
  s.max_attempts, s.signal, s.undo, s.undo_id,
  case
    when s.undone then 'done' -- the undo's task may have been pruned since
    else (select u.status from moonq.tasks u where u.id = s.undo_id)
  end as undo_status,
  s.created_at, s.wake_at, s.finished_at,
  s.signals, s.awaited, s.timed_out
from moonq._steps s
where s.forgotten = 0;
