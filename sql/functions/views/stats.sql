-- The lanes that a per-key limit holds back. Their tasks are pending, but don't count as due.
create or replace view moonq._held as
select type, queue, tenant from moonq._buckets
where tenant is not null and num_nonnulls(first_plain, first_fair) > 0;

-- The tasks as filters and counts see them. This is the one definition of "due". A pending task
-- whose time has come, and which is not due, is "limited".
create or replace view moonq._filterable as
select
  id, status, type, queue, parent_id, limit_key, serial_key,
  meta, payload, error, created_at, run_at,
  (
    status = 'pending'
    and run_at <= now()
    and (type, coalesce(limit_key, ''))
      not in (select type, tenant from moonq._held where type is not null)
    and (queue, coalesce(limit_key, ''))
      not in (select queue, tenant from moonq._held where queue is not null)
  ) as is_due,
  _seq
from moonq.tasks;

-- Whether a live worker takes this type from this queue. This is the one definition of "served".
-- Entry point: reader
create or replace function moonq._is_served(type text, queue text) returns boolean
language sql stable as $$
  select moonq._check_caller();
  select exists (
    select
    from moonq._workers w
    where w.expires_at > now()
      and _is_served.type = any (w.types)
      and (w.queues is null or _is_served.queue = any (w.queues))
  )
$$;

-- One row for each type in each queue that has tasks.
create or replace view moonq.stats as
with counted as (
  select
    queue,
    type,
    count(*) filter (where status = 'pending') as pending,
    count(*) filter (where status = 'waiting') as waiting,
    count(*) filter (where status = 'running') as running,
    count(*) filter (where status = 'done') as done,
    count(*) filter (where status = 'error') as error,
    count(*) filter (where status = 'cancelled') as cancelled,
    count(*) filter (where is_due) as due,
    now() - min(run_at) filter (where is_due) as oldest_due_age,
    count(*) filter (where is_limited) as limited,
    now() - min(run_at) filter (where is_limited) as oldest_limited_age
  from moonq._filterable,
    lateral (select status = 'pending' and run_at <= now() and not is_due) l (is_limited)
  group by queue, type
)
select
  queue, type, pending, waiting, running, done, error, cancelled, due, oldest_due_age,
  exists (select from moonq._paused p where p.queue = counted.queue) as paused,
  moonq._is_served(type, queue) as served,
  limited, oldest_limited_age
from counted;
