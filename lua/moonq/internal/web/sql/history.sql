-- What happened since the time $1, in slots of $2 seconds.
select slot, sum(done)::bigint as done, sum(error)::bigint as error,
  sum(failures)::bigint as failures, max(mean_wait) as mean_wait, max(longest_wait) as longest_wait
from (
  select slot, count(*) filter (where status = 'done') as done,
    count(*) filter (where status = 'error') as error, 0 as failures,
    avg(wait) as mean_wait, max(wait) as longest_wait
  from (
    select floor(date_part('epoch', finished_at) / $2)::bigint as slot, status,
      case when status = 'done' and started_at is not null then greatest(
        date_part('epoch', started_at) - date_part('epoch', greatest(run_at, created_at)), 0
      ) end as wait
    from moonq.tasks
    where status in ('done', 'error') and finished_at between to_timestamp($1) and now()
    offset 0
  ) finished group by slot
  union all
  select floor(date_part('epoch', failed_at) / $2)::bigint, 0, 0, count(*), null, null
  from moonq.failures where failed_at between to_timestamp($1) and now() group by 1
) parts
group by slot
