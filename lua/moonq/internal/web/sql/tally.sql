-- Outcomes since the time $1, in cells of $2 seconds. $3 holds the histograms' upper bounds.
with finished as (
  select floor(date_part('epoch', finished_at) / $2)::bigint as cell, queue, type, status,
    run_time, wait
  from moonq._timings
  where status in ('done', 'error', 'cancelled') and finished_at between to_timestamp($1) and now()
)
select cell, queue, type, 'finished' as measure, status as label, null::integer as bucket,
  count(*), 0::float8 as sum
from finished group by cell, queue, type, status
union all
-- width_bucket takes its bounds as lower ones, so a value on a bound is nudged below it.
select cell, queue, type, measure, null, width_bucket(seconds - 5e-7, $3::float8[]),
  count(*), sum(seconds)
from finished, lateral (values ('duration', run_time), ('wait', wait)) m (measure, seconds)
where seconds is not null group by 1, 2, 3, 4, 6
union all
select floor(date_part('epoch', failed_at) / $2)::bigint, t.queue, t.type, 'failed', kind, null,
  count(*), 0
from moonq.failures f,
  lateral (select queue, type from moonq.tasks where id = f.task_id offset 0) t
where failed_at between to_timestamp($1) and now() group by 1, 2, 3, 5
