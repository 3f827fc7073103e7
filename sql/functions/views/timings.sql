-- The one definition of a finished task's times, in seconds. Either is null if it is not known.
--   wait      from when a done task was last due, until it was claimed
--   run_time  all of the attempts of a task that is done or was given up on, added up
create or replace view moonq._timings as
select
  id, status, type, queue, finished_at,
  case when status = 'done' and started_at is not null then
    greatest(date_part('epoch', started_at) - date_part('epoch', greatest(run_at, created_at)), 0)
  end as wait,
  case
    when status = 'done' and started_at is not null then
      coalesce(_time_spent, 0)
        + greatest(date_part('epoch', finished_at) - date_part('epoch', started_at), 0)
    when status = 'error' then _time_spent
  end as run_time
from moonq.tasks;
