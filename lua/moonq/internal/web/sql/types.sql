-- How each type did in the $1 seconds up to now, up to an hour ago and up to a day ago. `period` is
-- 1, 2 or 3, in that order.
with periods as (
  select period, now() - ago - make_interval(secs => $1) as since, now() - ago as until
  from unnest('{0, 1 hour, 24 hours}'::interval[]) with ordinality p (ago, period)
), finished as (
  select period, by_type.*
  from periods, lateral (
    select
      type,
      count(*) filter (where status = 'done') as done,
      count(*) filter (where status = 'error') as given_up,
      percentile_cont(0.5) within group (order by wait) as median_wait,
      percentile_cont(0.95) within group (order by wait) as p95_wait,
      percentile_cont(0.5) within group (order by run_time) as median_run,
      percentile_cont(0.95) within group (order by run_time) as p95_run,
      sum(run_time) as busy
    from moonq._timings
    where status in ('done', 'error')
      and finished_at > since
      and finished_at <= until
    group by type
  ) by_type
), failed as (
  select period, by_type.*
  from periods, lateral (
    select t.type, count(*) as failures
    from moonq.failures f,
      lateral (select type from moonq.tasks where id = f.task_id offset 0) t
    where failed_at > since
      and failed_at <= until
    group by t.type
  ) by_type
)
select
  period, type, median_wait, p95_wait, median_run, p95_run, busy,
  coalesce(done, 0) as done,
  coalesce(given_up, 0) as given_up,
  coalesce(failures, 0) as failures
from finished
full join failed using (period, type)
