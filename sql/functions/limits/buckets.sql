-- Counting tasks against limits.
--
-- A bucket is what a limit counts: the tasks of a type or a queue, in all or of one tenant. Its row
-- lists those that were started, and each is looked up to see whether it still runs, so a crash
-- leaks no slot. Buckets change only under the limits' lock, so the counts are exact.

-- Without this lock, two claims would both see the last free slot, and both use it.
create or replace function moonq._lock_limits() returns void
language sql as $$ select pg_catalog.pg_advisory_xact_lock(moonq._lock_space(), 1) $$;

-- For chores, which never wait.
create or replace function moonq._try_lock_limits() returns boolean
language sql as $$ select pg_catalog.pg_try_advisory_xact_lock(moonq._lock_space(), 1) $$;

-- A row if the type or the queue has any limit or hold, for whichever tenant, or if the queue is
-- paused.
create or replace function moonq._any_limit(type text, queue text) returns setof boolean
language sql stable as $$
  select true from moonq._limits l where l.name = _any_limit.type and l.scope <> 'queue'
  union all
  select true from moonq._limits l where l.scope = 'queue' and l.name = _any_limit.queue
  union all
  select true from moonq._paused p where p.queue = _any_limit.queue
  limit 1
$$;

-- A row if the type has any hold, even one that has just ended. See holds.sql.
create or replace function moonq._any_hold(type text) returns setof boolean
language sql stable as $$
  select true from moonq._limits where name = type and scope = 'hold' limit 1
$$;

-- The holds on one tenant of a type, or without a tenant, on the whole of it. They may have ended.
create or replace function moonq._holds_on(type text, tenant text)
returns table (id bigint, held_until timestamptz) language sql stable as $$
  select id, held_until
  from moonq._limits
  where (name, scope, coalesce(limit_key, '')) = (type, 'hold', coalesce(tenant, ''))
    and per_key = (tenant is not null)
$$;

-- When the last of the holds that now keep a task from starting ends. It has one row, or none.
create or replace function moonq._hold_on_task(type text, limit_key text)
returns table (is_on_tenant boolean, held_until timestamptz) language sql stable as $$
  select tenant is not null, held_until
  from (values (null), (coalesce(limit_key, ''))) tenants (tenant), moonq._holds_on(type, tenant)
  where held_until > clock_timestamp()
  order by held_until desc
  limit 1
$$;

-- The limits of a bucket, which has a type or a queue. Without a tenant, those on the total.
-- A pause counts as a concurrency of 0, and a hold as a rate of 0. Neither has an id.
create or replace function moonq._limits_of(type text, queue text, tenant text)
returns table (id bigint, most integer, period interval, held_until timestamptz)
language sql stable as $$
  select l.id, l.most, l.period, l.held_until
  from (values (''), (nullif(tenant, ''))) keys (limit_key), -- for any tenant; for this one
    lateral (
      select *
      from moonq._limits l
      where l.scope = case when type is null then 'queue' else 'type' end
        and l.name = coalesce(type, queue)
        and coalesce(l.limit_key, '') = keys.limit_key
      offset 0
    ) l
  where l.per_key = (tenant is not null)
    -- A tenant's override replaces the per-key limits of the same kind.
    and (l.limit_key is not null or not l.per_key or not exists (
      select
      from moonq._limits override
      where (override.scope, override.name) = (l.scope, l.name)
        and coalesce(override.limit_key, '') = nullif(tenant, '')
        and (override.period is null) = (l.period is null)
      offset 0
    ))
  union all
  select null, 0, null, null
  from moonq._paused p
  where p.queue = _limits_of.queue and tenant is null
  union all
  select null, 0, '0', hold.held_until
  from moonq._holds_on(type, tenant) hold
  where hold.held_until > clock_timestamp()
$$;

-- The buckets that count a task.
create or replace function moonq._buckets_of(task_type text, task_queue text, task_tenant text)
returns table (type text, queue text, tenant text) language sql stable as $$
  select b.*
  from (values
    (task_type, null, null),
    (task_type, null, task_tenant),
    (null, task_queue, null),
    (null, task_queue, task_tenant)
  ) b (type, queue, tenant)
  where exists (select from moonq._limits_of(b.type, b.queue, b.tenant) offset 0)
$$;

-- How the names of all the buckets of a type or a queue begin.
create or replace function moonq._bucket_prefix(type text, queue text) returns text
language sql stable as $$
  select case when type is null then format('queue %L ', queue) else format('type %L ', type) end
$$;

-- Such as `type 'webhook' 'acme'`, or `queue 'mail' NULL` for a total.
create or replace function moonq._bucket_name(type text, queue text, tenant text) returns text
language sql stable as $$ select moonq._bucket_prefix(type, queue) || quote_nullable(tenant) $$;

-- A bucket's row. Reading from the newest avoids the dead ones that an old snapshot keeps.
create or replace function moonq._saved_bucket(bucket_name text)
returns table (ctid tid, bucket moonq._buckets) language sql stable as $$
  select ctid, b from moonq._buckets b where name = bucket_name order by saved_at desc limit 1
$$;

-- Those of these tasks that still take up a slot.
create or replace function moonq._still_running(tasks uuid[]) returns setof uuid
language sql stable as $$
  select task
  from unnest(tasks) task
  where (select status = 'running' from moonq.tasks where id = task)
    or exists (select from moonq._stopping where task_id = task offset 0)
$$;

-- A bucket as it stands at `moment`, with how many more may start. Only under the limits' lock
-- does that stay true. `counted_through` is the last limit that a recount has covered.
create or replace function moonq._usage_of(
  type text, queue text, tenant text, lanes integer[], moment timestamptz, counted_through bigint
) returns setof moonq._usage language sql stable as $$
  select
    (
      name, (saved.bucket).saved_at, type, queue, tenant, live.running,
      (saved.bucket).reminder_at, null, (saved.bucket).first_plain, (saved.bucket).first_fair
    )::moonq._buckets,
    saved.ctid,
    lanes,
    coalesce(tightest.room, 2147483647),
    tightest.opens_at,
    tightest.period,
    tightest.has_concurrency,
    tightest.needs_recount
  from (select moonq._bucket_name(type, queue, tenant) as name offset 0) named
  left join lateral moonq._saved_bucket(name) saved on true
  cross join lateral (
    select array(select * from moonq._still_running((saved.bucket).running)) as running offset 0
  ) live
  cross join lateral (
    select
      min(room)::integer as room,
      (array_agg(opens_at order by room))[1] as opens_at,
      max(period) as period,
      bool_or(period is null) as has_concurrency,
      bool_or(period is null and id > counted_through) as needs_recount
    from (
      select
        l.id,
        l.period,
        l.most - case
          when l.period is null then cardinality(live.running)
          else coalesce(recent.starts, 0)
        end as room,
        coalesce(l.held_until, coalesce(recent.oldest, moment) + l.period) as opens_at
      from moonq._limits_of(type, queue, tenant) l
      left join lateral moonq._starts_since(name, moment - l.period) recent on true
      offset 0
    ) each_limit
  ) tightest
$$;

-- The buckets of some lanes or tasks, each with their numbers. Tenants' buckets come first.
create or replace function moonq._usages_of(types text[], queues text[], tenants text[])
returns moonq._usage[] language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
begin
  return array(
    with buckets as (
      select b.type, b.queue, b.tenant, array_agg(number) as numbers
      from generate_subscripts(types, 1) number,
        moonq._buckets_of(types[number], queues[number], tenants[number]) b
      group by b.tenant, b.type, b.queue
      order by b.tenant
    )
    select usage
    from moonq._counted_through() counted,
      buckets b,
      moonq._usage_of(b.type, b.queue, b.tenant, numbers, moment, counted.last_limit) usage
    order by b.tenant
  );
end $$;

-- Writes the buckets back. One that has lanes waiting, and is known to open at some time, gets a
-- reminder for then. For a concurrency nobody knows that, and an outcome leaves the reminder.
create or replace function moonq._save_buckets(usages moonq._usage[], moment timestamptz)
returns void language plpgsql as $$
declare
  reminded record;
begin
  with buckets as (
    select
      (bucket).*,
      saved_as,
      is_awaited,
      case when is_awaited and room <= 0 then opens_at end as due_at,
      case when (bucket).reminder_at > moment then (bucket).reminder_at end as reminded_at
    from unnest(usages),
      lateral (select num_nonnulls((bucket).first_plain, (bucket).first_fair) > 0) w (is_awaited)
  ), deleted as (
    delete from moonq._buckets where ctid = any (array(select saved_as from buckets))
  ), inserted as (
    insert into moonq._buckets (
      name, saved_at, type, queue, tenant, running, first_plain, first_fair, reminder_at, expires_at
    )
    select
      name, greatest(clock_timestamp(), saved_at + '1 microsecond'), type, queue, tenant, running,
      first_plain, first_fair, least(due_at, reminded_at), moment + interval '1 hour'
    from buckets
    where saved_as is not null or is_awaited or running <> '{}'
  )
  select
    array_agg(type) as types,
    array_agg(queue) as queues,
    array_agg(tenant) as tenants,
    array_agg(due_at) as times
  into reminded
  from buckets
  where due_at < coalesce(reminded_at, 'infinity');

  if reminded.times is not null then
    perform moonq._add_reminders(
      'reminder', reminded.types, reminded.queues, reminded.tenants, reminded.times
    );
  end if;
end $$;

-- Deletes a batch of the buckets that have been idle for an hour. Returns how many.
create or replace function moonq._prune_buckets(batch integer) returns integer
language plpgsql as $$
declare
  idle constant tid[] := array(
    select b.ctid
    from moonq._buckets b
    where b.expires_at < now()
      and not exists (select from moonq._any_limited_turn(b.name) offset 0)
      and not exists (select from moonq._still_running(b.running) offset 0)
    limit batch
  );
begin
  if idle = '{}' or not moonq._try_lock_limits() then
    return 0;
  end if;
  delete from moonq._buckets where ctid = any (idle);
  return cardinality(idle);
end $$;
