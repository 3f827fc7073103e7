-- A rate counts what handlers are given. So when a worker gives back a task that it never started,
-- the start that its claim recorded is taken back.

-- Takes back one of a bucket's starts for each of these times, at which tasks were claimed.
--
-- A claim records its starts just after it has stamped its tasks, under the limits' lock. So they
-- are the first ones from that time on. If those came much later, they are another claim's.
create or replace function moonq._take_starts_back(bucket_name text, claimed_at timestamptz[])
returns void language plpgsql as $$
begin
  -- Each claim loses its last starts. There must be no gap, so all later ones are numbered anew.
  with refunds as (
    select recorded.started_at, last.nth - count(*) + 1 as first_nth
    from unnest(claimed_at) moment,
      lateral (
        select started_at
        from moonq._starts
        where bucket = bucket_name
          and started_at between moment and moment + interval '1 s'
        order by started_at
        limit 1
      ) recorded,
      lateral (
        select nth
        from moonq._starts
        where bucket = bucket_name
          and started_at = recorded.started_at
        order by nth desc
        limit 1
      ) last
    group by recorded.started_at, last.nth
  ), earliest as (
    select *
    from refunds
    order by started_at
    limit 1
  ), removed as (
    delete from moonq._starts
    where bucket = bucket_name
      and (started_at, nth) >= ((select started_at from earliest), (select first_nth from earliest))
    returning *
  )
  insert into moonq._starts (bucket, started_at, nth, expires_at)
  select bucket, started_at,
    (select min(nth) from removed) - 1 + row_number() over (order by nth),
    expires_at
  from removed
  left join refunds using (started_at)
  where (nth >= refunds.first_nth) is not true;
end $$;

-- The buckets that still count the starts of these tasks, with when each task was claimed. A task
-- is left out if the claim with that token no longer holds it.
create or replace function moonq._counted_starts(ids uuid[], tokens bigint[])
returns table (type text, queue text, tenant text, claimed_at timestamptz[])
language sql as $$
  select bucket.type, bucket.queue, bucket.tenant, array_agg(task.started_at)
  from unnest(ids, tokens) given (id, token),
    lateral (
      select t.type, t.queue, coalesce(t.limit_key, '') as tenant, t.started_at
      from moonq.tasks t
      where t.id = given.id
        and t.status is not distinct from 'running'
        and t._token = given.token
        and t._limited
      offset 0
    ) task,
    moonq._buckets_of(task.type, task.queue, task.tenant) bucket
  where exists (
    select
    from moonq._limits_of(bucket.type, bucket.queue, bucket.tenant) l
    where task.started_at + l.period > clock_timestamp()
    offset 0
  )
  group by bucket.type, bucket.queue, bucket.tenant
$$;

-- The caller gives these tasks back in the same transaction.
create or replace function moonq._refund_starts(ids uuid[], tokens bigint[]) returns void
language plpgsql as $$
declare
  counted record;
begin
  if not exists (select from moonq._counted_starts(ids, tokens)) then
    return;
  end if;

  -- Without the lock, a claim would number its starts from the ones that this is renumbering. The
  -- tasks are read again under it, so an outcome that was sent twice is refunded once.
  perform moonq._lock_limits();
  for counted in select * from moonq._counted_starts(ids, tokens) loop
    perform moonq._take_starts_back(
      moonq._bucket_name(counted.type, counted.queue, counted.tenant), counted.claimed_at
    );
    perform moonq._add_reminders(
      'reminder', array[counted.type], array[counted.queue], array[counted.tenant], null
    );
  end loop;
end $$;
