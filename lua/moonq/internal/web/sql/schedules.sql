-- Up to $1 schedules: the broken, and the next to fire. A broken one's zone may be gone.
with shown as (
  select *, case when error is null and cron is not null then timezone end as zone
  from moonq.schedules s
  order by s.error is null, s.next_at, name
  limit $1
)
select name, declared, cron, date_part('epoch', every) as every, timezone, type, queue,
  left(error, 300) as error, skipped_at > coalesce(last_at, '-infinity') as is_skipping,
  moonq._is_served(type, queue) as is_served,
  (select t.id from moonq.tasks t where t.id = last_task_id and last_at is not null) as task_id,
  date_part('epoch', next_at) as next_at, date_part('epoch', last_at) as last_at,
  to_char(next_at at time zone zone, 'Dy FMDD Mon YYYY HH24:MI') as local_next,
  to_char(last_at at time zone zone, 'Dy FMDD Mon YYYY HH24:MI') as local_last
from shown
order by error is null, name, declared
