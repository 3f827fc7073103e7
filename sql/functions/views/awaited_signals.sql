-- A row for each signal that a task waits for. The step is the one that `_current_wait` gives, and
-- `wait` tells it from any other, even one of the same name after a restart.
--
-- Read only the rows that are `is_waiting`. That is left to the reader so that a lookup by id can
-- hide it from the index of waiting tasks.
create or replace view moonq._awaited_signals as
select
  t.id as task_id,
  t.type,
  t.status = 'waiting' and t._wait = 'signal' as is_waiting,
  awaited.name,
  step.first_write as wait,
  step.created_at as since,
  step.wake_at as deadline
from moonq.tasks t,
  lateral (
    select signals, first_write, created_at, wake_at
    from moonq._steps
    where task_id = t.id
      and forgotten = 0
      and kind in ('signal', 'wait_any', 'await')
      and finished_at is null
    order by last_write desc
    limit 1
  ) step,
  unnest(step.signals) awaited (name);
