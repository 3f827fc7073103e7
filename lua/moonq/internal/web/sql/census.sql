-- The tasks with status $1 in each lane. All but the $2 largest lanes are one row without names.
select case when place <= $2 then queue else '' end as queue,
  case when place <= $2 then type else '' end as type,
  sum(count)::bigint as count, sum(due)::bigint as due,
  date_part('epoch', now()) - date_part('epoch', min(first_due)) as oldest_due
from (
  select queue, type, count(*), row_number() over (order by count(*) desc, queue, type) as place,
    count(*) filter (where $1 = 'pending' and run_at <= now()) as due,
    min(run_at) filter (where $1 = 'pending' and run_at <= now()) as first_due
  from moonq.tasks where status = $1 group by queue, type
) lanes
group by 1, 2
