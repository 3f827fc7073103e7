-- The use of up to $1 limits and as many tenants: those with the longest backlog.
select kind, type, queue, per_key, limit_key, declared, concurrency, starts, used, weight, backlog,
  date_part('epoch', period) as period, total
from (
  select *, count(*) over kinds as total,
    row_number() over (kinds order by backlog desc, used desc, type, queue, limit_key)
  from moonq.limits
  where kind <> 'weight'
  window kinds as (partition by kind)
) l
where row_number <= $1
