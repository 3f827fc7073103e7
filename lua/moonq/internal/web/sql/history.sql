-- What happened in the last $1 seconds, with a row for each slot of $2 seconds.
with finished as (
  select slot, count(*) filter (where status = 'done') as done,
    count(*) filter (where status = 'error') as error,
    avg(wait) as mean_wait, max(wait) as longest_wait
  from (
    select floor(date_part('epoch', finished_at) / $2)::bigint as slot, status, wait
    from moonq._timings
    where status in ('done', 'error')
      and finished_at between now() - make_interval(secs => $1) and now()
    offset 0
  ) t group by slot
), failed as (
  select floor(date_part('epoch', failed_at) / $2)::bigint as slot, count(*) as failures
  from moonq.failures where failed_at between now() - make_interval(secs => $1) and now()
  group by 1
)
select slot * $2 as at, done, error, failures, mean_wait, longest_wait
from generate_series(
  floor((date_part('epoch', now()) - $1) / $2)::bigint,
  floor(date_part('epoch', now()) / $2)::bigint
) slot
left join finished using (slot) left join failed using (slot)
order by slot
