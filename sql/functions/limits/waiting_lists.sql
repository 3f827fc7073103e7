-- How claims keep to the limits.
--
-- The turn of a lane that a full bucket holds back moves to one of that bucket's waiting lists,
-- where no claim reads it. Its tasks are not touched. Whatever may have made room leaves a
-- reminder, and the claim that finds it brings back as many lanes as there is room for.

-- A bucket has two lists, 1 for plain lanes and 2 for fair ones, so that neither starves the other.
create or replace function moonq._waiting_list(bucket text, kind integer) returns bigint
language sql immutable as $$
  select (hashtextextended(bucket, 0) & x'ffffffffffff'::bigint) * 2 + 2 + kind
$$;

create or replace function moonq._kind(lane moonq._lane) returns integer
language sql immutable as $$ select case when (lane.place).rank > 0 then 2 else 1 end $$;

-- Gives each limited lane its room. A lane has none while an earlier one waits for its bucket.
create or replace function moonq._apply_limits(inout lanes moonq._lane[], out usages moonq._usage[])
language plpgsql as $$
declare
  limited record;
  usage moonq._usage;
  n integer;
begin
  perform from unnest(lanes) lane
  where exists (select from moonq._paused p where p.queue = lane.queue offset 0) or exists (
    select from (values ('type', lane.type), ('queue', lane.queue)) target (scope, name), lateral (
      select from moonq._limits l where (l.scope, l.name) = (target.scope, target.name) limit 1
    ) l
  ) limit 1;
  if not found then
    return;
  end if;
  select array_agg(type) as types, array_agg(queue) as queues, array_agg(tenant) as tenants
  into limited from unnest(lanes);
  perform moonq._lock_limits();
  usages := moonq._usages_of(limited.types, limited.queues, limited.tenants);
  foreach usage in array usages loop
    foreach n in array usage.lanes loop
      lanes[n].is_quick := false;
      lanes[n].room := least((lanes[n]).room, case
        when (usage.bucket).first_waiting[moonq._kind(lanes[n])] < (lanes[n]).place then 0
        else greatest(usage.room, 0)
      end);
    end loop;
  end loop;
end $$;

-- How many of the chosen tasks come before one that would overfill a bucket that lanes share.
create or replace function moonq._within_limits(usages moonq._usage[], choice moonq._choice)
returns integer language plpgsql as $$
begin
  if usages is null then
    return null;
  end if;
  return min((
    select nth - 1 from unnest(u.lanes) number, unnest(array_positions(choice.lanes, number)) nth
    order by nth offset u.room limit 1
  )) from unnest(usages) u where cardinality(u.lanes) > 1 and u.room > 0;
end $$;

-- Counts the started tasks, and names a waiting list for each lane that has no room left.
create or replace function moonq._charge_limits(
  lanes moonq._lane[], usages moonq._usage[], choice moonq._choice, started moonq._started,
  moment timestamptz
) returns moonq._lane[] language plpgsql as $$
declare
  started_lanes integer[];
  usage moonq._usage;
  ids uuid[];
  n integer;
  kind integer;
begin
  if usages is null then
    return lanes;
  end if;
  started_lanes := array(select choice.lanes[nth] from unnest(started.nths) nth);
  for u in 1..cardinality(usages) loop
    usage := usages[u];
    if usage.lanes && started_lanes then
      ids := array(
        select started.ids[i]
        from unnest(usage.lanes) l, unnest(array_positions(started_lanes, l)) i
      );
      usage := moonq._count_starts(usage, ids);
    end if;
    foreach n in array usage.lanes loop
      kind := moonq._kind(lanes[n]);
      continue when (lanes[n]).waiting_list is not null
        or (usage.room <= 0 or (usage.bucket).first_waiting[kind] < (lanes[n]).place) is not true;
      if usage.room > 0 then
        usage.room := 0;
        usage.opens_at := moment;
      end if;
      lanes[n].waiting_list := moonq._waiting_list((usage.bucket).name, kind);
      usage.bucket.first_waiting[kind] :=
        least((usage.bucket).first_waiting[kind], (lanes[n]).place);
    end loop;
    usages[u] := usage;
  end loop;
  perform moonq._save_buckets(usages, moment);
  return lanes;
end $$;

create or replace function moonq._count_starts(inout usage moonq._usage, ids uuid[])
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
begin
  usage.room := usage.room - cardinality(ids);
  if usage.has_concurrency then
    usage.bucket.running := array(select distinct unnest((usage.bucket).running || ids));
  end if;
  if usage.period is not null then
    insert into moonq._starts (bucket, started_at, nth, expires_at)
    select (usage.bucket).name, moment, last + generate_series(1, cardinality(ids)),
      moment + usage.period
    from moonq._last_start((usage.bucket).name) last;
  end if;
end $$;

-- Tasks that were running when a limit on their type or queue was set count against it.
create or replace function moonq._count_running(types text[], queues text[], moment timestamptz)
returns void language plpgsql as $$
declare
  running record;
  usages moonq._usage[];
begin
  select array_agg(id) as ids, array_agg(type) as types, array_agg(queue) as queues,
    array_agg(coalesce(limit_key, '')) as tenants
  into running from (
    select id, type, queue, limit_key from moonq.tasks where status = 'running'
    union all select task_id, type, queue, limit_key from moonq._stopping
  ) t where type = any (types) or queue = any (queues);
  update moonq.tasks set _limited = true where ctid = any (array(
    select ctid from moonq.tasks where id = any (running.ids) and _limited is not true
    for no key update skip locked
  ));
  usages := moonq._usages_of(running.types, running.queues, running.tenants);
  for u in 1..cardinality(usages) loop
    usages[u].bucket.running := array(
      select unnest((usages[u]).bucket.running)
      union select running.ids[n] from unnest((usages[u]).lanes) n
    );
  end loop;
  perform moonq._save_buckets(usages, moment);
end $$;

-- Moves as many of a waiting list's turns as there is room for back to the list of ready ones.
-- They may not use that room, so a reminder takes the place of the next. Returns that place.
create or replace function moonq._let_go(usage moonq._usage, kind integer) returns moonq._place
language plpgsql as $$
declare
  bucket constant moonq._buckets := usage.bucket;
  floor constant moonq._place := bucket.first_waiting[kind];
  most constant integer := least(usage.room, 1000);
  first record;
begin
  select array_agg(ctid) as turns, (array_agg(place))[most + 1] as next into first from (
    select ctid, (urgency, rank, run_at, seq)::moonq._place as place from moonq._turns
    where list = moonq._waiting_list(bucket.name, kind)
      and (urgency, rank, run_at, seq) >= (floor.urgency, floor.rank, floor.run_at, floor.seq)
    order by urgency, rank, run_at, seq limit most + 1
  ) t;
  update moonq._turns set list = kind - 1, author = default where ctid = any (first.turns[:most]);
  if (first.next).seq is not null then
    insert into moonq._turns (list, urgency, rank, run_at, seq, type, queue, tenant)
    select kind - 1, (first.next).*, bucket.type, bucket.queue, bucket.tenant;
  end if;
  return first.next;
end $$;

-- Acts on the reminders among these turns. One for '-infinity' says that limits have changed, for
-- one tenant or for all.
create or replace function moonq._review_buckets(turns moonq._turn[], moment timestamptz)
returns void language plpgsql as $$
declare
  reminders constant moonq._turn[] := array(select t from unnest(turns) t where priority is null);
  changed record;
  usages moonq._usage[];
begin
  if reminders = '{}' then
    return;
  end if;
  perform moonq._lock_limits();
  with deleted as (
    delete from moonq._turns where ctid = any (array(select ctid from unnest(reminders)))
    returning run_at, type, queue
  )
  select array_agg(type) as types, array_agg(queue) as queues into changed
  from (select distinct type, queue from deleted where run_at = '-infinity') targets;
  if changed.types is not null then
    perform moonq._count_running(changed.types, changed.queues, moment);
  end if;

  usages := array(
    select usage from (
      select distinct b.type, b.queue, b.tenant from (
        select distinct moonq._bucket_name(type, queue, tenant) as name,
          (place).run_at = '-infinity' and tenant is null as is_for_all
        from unnest(reminders)
      ) r, lateral (
        (select * from moonq._buckets b where b.name = r.name order by saved_at desc limit 1)
        union all
        select * from moonq._buckets b
        where is_for_all and b.name between left(r.name, -4) and left(r.name, -4) || '~'
      ) b
      where num_nonnulls(variadic b.first_waiting) > 0
    ) b, (select clock_timestamp() as now offset 0) clock,
      moonq._usage_of(b.type, b.queue, b.tenant, null, clock.now) usage
  );
  for u in 1..cardinality(usages) loop
    for kind in 1..2 loop
      continue when (usages[u]).room <= 0 or (usages[u]).bucket.first_waiting[kind] is null;
      usages[u].bucket.first_waiting[kind] := moonq._let_go(usages[u], kind);
    end loop;
  end loop;
  if usages <> '{}' then
    perform moonq._save_buckets(usages, moment), moonq._wake();
  end if;
end $$;
