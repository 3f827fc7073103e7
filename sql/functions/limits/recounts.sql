-- Counting the tasks that were already running when a concurrency was set.
--
-- Those were started without a look at any bucket, and so may be the tasks of a claim that is still
-- under way. So the count waits for the claims that began before the limit was seen, and until then
-- the limit lets nothing start. Limits are set one at a time, so their ids tell which are new.

-- Tells recounts of a claim, which must call this before it looks at any limit. Nobody takes this
-- lock alone, so it never waits: it is only there to be seen.
create or replace function moonq._announce_claim() returns void
language sql as $$ select pg_catalog.pg_advisory_xact_lock_shared(moonq._lock_space(), 3) $$;

-- The transactions of the other claims that are under way.
create or replace function moonq._other_claims() returns text[]
language plpgsql as $$
begin
  return array(
    select virtualtransaction
    from pg_catalog.pg_locks
    where locktype = 'advisory'
      and database = (select oid from pg_catalog.pg_database where datname = current_database())
      and (classid, objid, objsubid) = (moonq._lock_space(), 3, 2)
      and pid <> pg_backend_pid()
  );
end $$;

-- The id of the last limit that the running tasks have been counted for, or 0.
create or replace function moonq._counted_through() returns table (last_limit bigint)
language sql stable as $$
  select coalesce((
    select last_limit
    from moonq._recounts
    where awaited_claims is null
    order by last_limit desc
    limit 1
  ), 0)
  offset 0
$$;

-- The attempts that take up a slot of a type or a queue that has some concurrency.
create or replace function moonq._limited_attempts()
returns table (id uuid, type text, queue text, tenant text) language sql stable as $$
  select *
  from (
    select id, type, queue, coalesce(limit_key, '') from moonq.tasks where status = 'running'
    union all
    select task_id, type, queue, coalesce(limit_key, '') from moonq._stopping
  ) attempts
  where exists (select from moonq._any_limit(type, queue) offset 0)
$$;

-- Puts every running task in its buckets. Its mark tells its outcome to leave a reminder.
create or replace function moonq._count_running() returns void
language plpgsql as $$
declare
  running record;
  usages moonq._usage[];
begin
  select
    array_agg(id) as ids,
    array_agg(type) as types,
    array_agg(queue) as queues,
    array_agg(tenant) as tenants
  into running
  from moonq._limited_attempts();

  update moonq.tasks
  set _limited = true
  where ctid = any (array(
    select ctid
    from moonq.tasks
    where id = any (running.ids) and _limited is not true
    for no key update skip locked
  ));

  usages := moonq._usages_of(running.types, running.queues, running.tenants);
  for u in 1..cardinality(usages) loop
    continue when (usages[u]).has_concurrency is not true;
    usages[u].bucket.running := array(
      select unnest((usages[u]).bucket.running)
      union
      select running.ids[number] from unnest((usages[u]).lanes) number
    );
  end loop;
  perform moonq._save_buckets(usages, clock_timestamp());
end $$;

-- Makes the count if it can, or else notes which claims it waits for. Needs the limits' lock.
create or replace function moonq._recount() returns void
language plpgsql as $$
declare
  newest constant bigint := (select max(id) from moonq._limits);
  -- Any claim that comes after these will see that limit.
  under_way constant text[] := moonq._other_claims();
  begun moonq._recounts;
begin
  select * into begun from moonq._recounts where last_limit > 0 order by last_limit desc limit 1;
  if under_way = '{}' then
    begun.last_limit := newest;
  elsif begun.awaited_claims is null then
    insert into moonq._recounts values (newest, under_way);
    return;
  elsif begun.awaited_claims && under_way then
    return;
  end if;
  perform moonq._count_running();
  delete from moonq._recounts;
  insert into moonq._recounts values (begun.last_limit, null);
end $$;

create or replace function moonq._needs_recount(usages moonq._usage[]) returns boolean
language plpgsql as $$
declare
  usage moonq._usage;
begin
  foreach usage in array coalesce(usages, '{}') loop
    if usage.needs_recount then
      return true;
    end if;
  end loop;
  return false;
end $$;

-- A bucket that still has to wait for a recount has no room, and opens again in a moment.
create or replace function moonq._close_uncounted(inout usages moonq._usage[])
language plpgsql as $$
begin
  for u in 1..cardinality(usages) loop
    continue when (usages[u]).needs_recount is not true;
    usages[u].room := 0;
    usages[u].opens_at := clock_timestamp() + '10 ms';
  end loop;
end $$;
