-- Up to $1 limits, as moonq.limits has them but without their use, which can be slow to count.
-- Those for one tenant are the first to be left out.
select *
from (
  select
    case scope when 'type' then name end as type,
    case scope when 'queue' then name end as queue,
    per_key, limit_key, declared,
    case when period is null then most end as concurrency,
    case when period is not null then most end as starts,
    date_part('epoch', period) as period,
    count(*) over () as total
  from moonq._limits
  where scope <> 'hold'
  order by limit_key is not null, id desc
  limit $1
) newest
order by coalesce(type, queue), type is null, per_key, limit_key nulls first, period nulls first
