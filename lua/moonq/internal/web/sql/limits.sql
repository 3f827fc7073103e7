-- Each limit and how much of it is in use: for a concurrency per key, by the busiest key. Of the
-- running tasks, $1 are looked at.
with running as materialized (
  select target.scope, target.name, tenant, count(*) from (
    select type, queue, coalesce(limit_key, '') as tenant from moonq.tasks
    where status = 'running' limit $1
  ) t, lateral (values ('type', type), ('queue', queue)) target (scope, name)
  group by 1, 2, 3
), totals as materialized (
  select scope, name, sum(count) as count from running group by scope, name
), busiest as materialized (
  select scope, name, max(count) as count from running r
  where (scope, name, tenant) not in (
    select scope, name, limit_key from moonq._limits where limit_key is not null and period is null
  )
  group by scope, name
)
select scope, name, declared, per_key, limit_key, most, date_part('epoch', period) as period,
  (select sum(count) = 2 * $1 from totals) as is_capped,
  case
    when period is null then coalesce(
      case when limit_key is not null then r.count when per_key then b.count else t.count end, 0
    )
    when not per_key or limit_key is not null then coalesce((
      select nth from moonq._starts s where s.bucket = l.bucket
      order by started_at desc, nth desc limit 1
    ) + 1 - (
      select nth from moonq._starts s where s.bucket = l.bucket and started_at > now() - period
      order by started_at, nth limit 1
    ), 0)
  end::bigint as used
from (
  select *, format('%s %L %L', scope, name, limit_key) as bucket from moonq._limits
  order by scope, name, id limit $2
) l
left join totals t using (scope, name)
left join busiest b using (scope, name)
left join (select scope, name, tenant as limit_key, count from running) r
  using (scope, name, limit_key)
order by scope, name, per_key, limit_key nulls first, id
