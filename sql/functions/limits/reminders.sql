-- Reminders: whatever may have made room in a bucket leaves one, and takes no lock. The claim that
-- finds it lets as many of the bucket's lanes go as there is room for.

-- These limited tasks have stopped running. The caller wakes the workers.
create or replace function moonq._free_slots(types text[], queues text[], tenants text[])
returns void language plpgsql as $$
declare
  freed record;
begin
  if types is null then
    return;
  end if;
  with lanes as (
    select distinct *
    from unnest(types, queues, tenants) lane (type, queue, tenant)
  ), buckets as (
    select distinct b.*
    from lanes, moonq._buckets_of(lanes.type, lanes.queue, coalesce(lanes.tenant, '')) b
  )
  select array_agg(type) as types, array_agg(queue) as queues, array_agg(tenant) as tenants
  into freed
  from buckets
  where exists (select from moonq._limits_of(type, queue, tenant) where period is null offset 0);

  if freed.types is not null then
    perform moonq._add_reminders('reminder', freed.types, freed.queues, freed.tenants, null);
  end if;
end $$;

-- The buckets that the reminders among these turns are about, if they have lanes waiting.
create or replace function moonq._reminded_usages(turns tid[], out usages moonq._usage[])
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
begin
  with reminders as (
    select distinct kind, type, queue, tenant
    from moonq._turns
    where ctid = any (turns)
  ), buckets as (
    select (saved.bucket).*
    from reminders r, moonq._saved_bucket(moonq._bucket_name(r.type, r.queue, r.tenant)) saved
    where r.kind = 'reminder'
    union all
    select b.*
    from reminders r,
      moonq._bucket_prefix(r.type, r.queue) prefix,
      lateral (select * from moonq._buckets where name between prefix and prefix || '~' offset 0) b
    where r.kind = 'limit_change'
  ), awaited as (
    select distinct type, queue, tenant
    from buckets
    where num_nonnulls(first_plain, first_fair) > 0
  )
  select array_agg(usage)
  into usages
  from moonq._counted_through() counted,
    awaited b,
    moonq._usage_of(b.type, b.queue, b.tenant, null, moment, counted.last_limit) usage;
end $$;

-- Acts on these reminders, and deletes them. Returns those that somebody has locked.
--
-- It must find the same room as the round that serves the lanes. If it found more, that round would
-- send them back, and the claim would go round in circles.
create or replace function moonq._act_on_reminders(
  reminders tid[], moment timestamptz, out passed tid[]
) language plpgsql as $$
declare
  most constant integer := 1000; -- lanes for each bucket. A reminder stands in for the others
  usages moonq._usage[];
  usage moonq._usage;
begin
  perform moonq._lock_limits();
  usages := moonq._reminded_usages(reminders);
  if moonq._needs_recount(usages) then
    perform moonq._recount();
    usages := moonq._close_uncounted(moonq._reminded_usages(reminders));
  end if;
  passed := moonq._drop_turns(reminders);
  if usages is null then
    return;
  end if;

  for u in 1..cardinality(usages) loop
    usage := usages[u];
    continue when usage.room <= 0;
    if (usage.bucket).first_plain is not null then
      usage.bucket.first_plain := moonq._let_go(usage.bucket, false, least(usage.room, most));
    end if;
    if (usage.bucket).first_fair is not null then
      usage.bucket.first_fair := moonq._let_go(usage.bucket, true, least(usage.room, most));
    end if;
    usages[u] := usage;
  end loop;
  perform moonq._save_buckets(usages, moment), moonq._wake();
end $$;
