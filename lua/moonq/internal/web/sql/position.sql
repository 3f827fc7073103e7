-- Where workflow $1 is: the step that it wrote last, and up to $2 signals that it waits for there.
with latest as (
  select name, finished_at is not null as is_finished
  from moonq._steps
  where task_id = $1
    and forgotten = 0
  order by last_write desc
  limit 1
), awaited as (
  select name, wait
  from moonq._awaited_signals
  where task_id = $1
    and is_waiting is true -- so that the lookup uses the primary key
  limit $2
)
select latest.*, array(select name from awaited) as signals, (select min(wait) from awaited) as wait
from latest
