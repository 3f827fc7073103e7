-- The $3 tenants with the largest backlogs of type $1 in queue $2. Either may be null, for any.
with of_subject as not materialized (
  select coalesce(limit_key, '') as limit_key, status, run_at, is_due
  from moonq._filterable
  where ($1::text is null or type = $1)
    and ($2::text is null or queue = $2)
), unfinished as (
  -- Each status has an index of its own, and so a branch of its own.
  select * from of_subject where status = 'pending'
  union all select * from of_subject where status = 'waiting'
  union all select * from of_subject where status = 'running'
), counted as (
  select
    limit_key,
    count(*) filter (where is_backlog) as backlog,
    count(*) filter (where is_backlog and not is_due) as limited,
    count(*) filter (where status = 'pending' and not is_backlog) as later,
    count(*) filter (where status = 'waiting') as waiting,
    count(*) filter (where status = 'running') as running,
    date_part('epoch', now()) - date_part('epoch', min(run_at) filter (where is_backlog)) as oldest
  from unfinished,
    lateral (select status = 'pending' and run_at <= now()) b (is_backlog)
  group by limit_key
)
select
  counted.*,
  (sum(backlog) over ())::bigint as all_backlog,
  count(*) over () as all_tenants
from counted
order by backlog desc, waiting desc, running desc, later desc, limit_key
limit $3
