-- The tasks with status $1, for each type in each queue. These are the figures of moonq.stats, but
-- a status at a time, so that millions of done tasks don't hold up the other counts.
--
-- Testing $1 lets the planner drop `is_due` for the other statuses, and count from an index alone.
with with_status as (
  select
    queue,
    type,
    case when $1 = 'pending' and is_due then run_at end as due_at,
    case when $1 = 'pending' and run_at <= now() and not is_due then run_at end as limited_at
  from moonq._filterable
  where status = $1
), full_totals as materialized (
  -- The limits on a whole type or queue that tasks wait for. A pause looks like one, too.
  select type, queue
  from moonq._buckets b
  where $1 = 'pending'
    and tenant is null
    and num_nonnulls(first_plain, first_fair) > 0
    and not exists (select from moonq._paused p where p.queue = b.queue)
)
select
  queue,
  type,
  count(*),
  count(due_at) as due,
  date_part('epoch', now()) - date_part('epoch', min(due_at)) as oldest_due,
  count(limited_at) as limited,
  date_part('epoch', now()) - date_part('epoch', min(limited_at)) as oldest_limited,
  count(due_at) > 0
    and exists (select from full_totals f where f.type = t.type or f.queue = t.queue) as at_limit,
  moonq._is_served(type, queue) as served
from with_status t
group by queue, type
