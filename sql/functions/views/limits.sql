-- The attempts that count against a concurrency: those that run, and those that have yet to stop.
create or replace view moonq._slots as
select id, type, queue, coalesce(limit_key, '') as tenant, started_at
from moonq.tasks
where status = 'running'
union all
select task_id, type, queue, coalesce(limit_key, ''), null
from moonq._stopping;

-- How many tasks a bucket has started within the last period.
-- Entry point: reader
create or replace function moonq._starts_within(type text, queue text, tenant text, period interval)
returns bigint language plpgsql stable as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  name constant text := moonq._bucket_name(type, queue, tenant);
  since constant timestamptz := clock_timestamp() - period;
begin
  return coalesce((select starts from moonq._starts_since(name, since)), 0);
end $$;

-- For each limited or fair type, and each limited queue: the tenants that use it or wait for it.
-- It is a function so that JIT is off. As part of the view, its estimated cost would have the
-- server spend a second on compiling it.
-- Entry point: reader
create or replace function moonq._tenant_loads()
returns table (scope text, name text, tenant text, running bigint, backlog bigint)
language sql stable as $$
  select moonq._check_caller();
  with targets as (
    select scope, name from moonq._limits where scope <> 'hold'
    union
    select 'type', type from moonq._types where fair
  )
  select scope, name, tenant, sum(running)::bigint, sum(backlog)::bigint
  from targets, lateral (
    select tenant, count(*) as running, 0 as backlog
    from moonq._slots
    where name = case scope when 'type' then type else queue end
    group by 1
    -- A branch for each scope lets each use its own conditions on the index.
    union all
    select coalesce(limit_key, ''), 0, count(*)
    from moonq.tasks
    where scope = 'type' and status = 'pending' and type = name and run_at <= now()
    group by 1
    union all
    select coalesce(limit_key, ''), 0, count(*)
    from moonq.tasks
    where scope = 'queue' and status = 'pending' and queue = name and run_at <= now()
    group by 1
  ) loads
  group by scope, name, tenant
$$;

-- Each limit as it was set; each tenant that is busy under a per-key limit or of a fair type; and
-- each weight.
create or replace view moonq.limits as
with loads as (
  select *
  from moonq._tenant_loads()
), totals as (
  select scope, name, sum(running)::bigint as running, sum(backlog)::bigint as backlog
  from loads
  group by scope, name
), as_set as (
  select
    'limit' as kind, scope, name, per_key, limit_key, declared, most, period,
    case when limit_key is null then total.running else own.running end as running,
    case when limit_key is null then total.backlog else own.backlog end as backlog
  from moonq._limits
  left join totals total using (scope, name)
  left join (select tenant as limit_key, * from loads) own using (scope, name, limit_key)
  where scope <> 'hold'
), tenants_under_default as (
  -- A tenant with a limit of its own, of the same sort, is in `as_set` instead.
  select 'tenant', scope, name, true, tenant, declared, most, period, running, backlog
  from loads
  join moonq._limits l using (scope, name)
  where per_key
    and limit_key is null
    and not exists (
      select
      from moonq._limits own
      where (own.scope, own.name) = (l.scope, l.name)
        and coalesce(own.limit_key, '') = nullif(tenant, '')
        and (own.period is null) = (l.period is null)
    )
), fair_tenants_without_limit as (
  select
    'tenant', scope, name, true, tenant,
    null::boolean as declared, null::integer as most, null::interval as period,
    running, backlog
  from loads
  where scope = 'type'
    and name in (select type from moonq._types where fair)
    and not exists (
      select
      from moonq._limits l
      where (l.scope, l.name) = (loads.scope, loads.name)
        and per_key
        and coalesce(limit_key, tenant) = tenant
    )
), entries as (
  select * from as_set
  union all select * from tenants_under_default
  union all select * from fair_tenants_without_limit
)
select
  kind, type, queue, per_key, limit_key, declared,
  case when period is null then most end as concurrency,
  case when period is not null then most end as starts,
  period,
  case
    when per_key and limit_key is null then null
    when period is null then coalesce(running, 0)
    else moonq._starts_within(type, queue, limit_key, period)
  end as used,
  case
    when limit_key is not null
      then coalesce((select weight from moonq._weights where tenant = limit_key), 1)
  end as weight,
  coalesce(backlog, 0) as backlog
from entries, lateral (
  select
    case scope when 'type' then name end as type,
    case scope when 'queue' then name end as queue
) target
union all
select 'weight', null, null, true, tenant, false, null, null, null, null, weight, null
from moonq._weights;
