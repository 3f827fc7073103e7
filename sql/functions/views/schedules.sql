-- One row for each schedule. `last_task_id` leaves out the runs that were started by hand.
create or replace view moonq.schedules as
select
  name, declared, cron, every, timezone, overlap,
  type, payload, queue, priority, max_attempts, serial_key, limit_key, meta,
  next_at, last_at, skipped_at,
  (
    select t.task_id
    from moonq._schedule_tasks t
    where t.name = s.name
      and t.declared = s.declared
      and not t.by_hand
  ) as last_task_id,
  error
from moonq._schedules s;
