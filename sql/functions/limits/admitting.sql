-- How a round keeps to the limits: it gives each lane its room, starts no more than that, and then
-- charges the buckets.
--
-- The turn of a lane that a full bucket holds back goes to a list that no claim reads, and its
-- tasks are not touched. reminders.sql brings it back.

-- Whether an earlier lane already waits for the bucket. Plain and fair lanes wait apart, so that
-- neither kind starves the other.
create or replace function moonq._is_behind_others(lane moonq._lane, bucket moonq._buckets)
returns boolean language sql immutable as $$
  select (case when lane.is_fair then bucket.first_fair else bucket.first_plain end < lane.place)
    is true
$$;

-- Gives each limited lane its room, and returns their buckets. If any lane is limited, the claim
-- holds the limits' lock from here until it commits.
create or replace function moonq._apply_limits(inout lanes moonq._lane[], out usages moonq._usage[])
language plpgsql as $$
declare
  named record;
  usage moonq._usage;
  n integer;
begin
  select
    array_agg(type) as types,
    array_agg(queue) as queues,
    array_agg(tenant) as tenants,
    bool_or(is_limited) as are_limited
  into named
  from unnest(lanes);
  if named.are_limited is not true then
    return;
  end if;

  perform moonq._lock_limits();
  usages := moonq._usages_of(named.types, named.queues, named.tenants);
  if moonq._needs_recount(usages) then
    perform moonq._recount();
    usages := moonq._close_uncounted(moonq._usages_of(named.types, named.queues, named.tenants));
  end if;
  foreach usage in array usages loop
    foreach n in array usage.lanes loop
      lanes[n].is_quick := false;
      lanes[n].room := least((lanes[n]).room, case
        when moonq._is_behind_others(lanes[n], usage.bucket) then 0
        else greatest(usage.room, 0)
      end);
    end loop;
  end loop;
end $$;

-- A lane's room says nothing of the lanes that share its bucket. This is how many of the chosen
-- tasks come before the first that would overfill such a bucket, or null if none would.
create or replace function moonq._within_limits(usages moonq._usage[], choice moonq._choice)
returns integer language plpgsql as $$
begin
  return min(too_many.nth) - 1
  from unnest(usages) usage,
    lateral (
      select nth
      from unnest(usage.lanes) lane, unnest(array_positions(choice.lanes, lane)) nth
      order by nth
      offset usage.room
      limit 1
    ) too_many
  where cardinality(usage.lanes) > 1 and usage.room > 0;
end $$;

-- Counts those of the started tasks that belong to a bucket.
create or replace function moonq._count_starts(inout usage moonq._usage, started moonq._started)
language plpgsql as $$
declare
  ids uuid[];
begin
  ids := array(
    select started.ids[nth]
    from unnest(usage.lanes) lane, unnest(array_positions(started.lanes, lane)) nth
  );
  usage.room := usage.room - cardinality(ids);
  -- A task that ran before may be listed still, if it came back before the bucket was next read.
  if usage.has_concurrency then
    usage.bucket.running := array(select distinct unnest((usage.bucket).running || ids));
  end if;
  if usage.period is not null then
    perform moonq._record_starts((usage.bucket).name, cardinality(ids), usage.period);
  end if;
end $$;

-- Counts the started tasks, and gives a `holder` to each lane that has no room left.
create or replace function moonq._charge_limits(
  inout lanes moonq._lane[], usages moonq._usage[], started moonq._started, moment timestamptz
) language plpgsql as $$
declare
  usage moonq._usage;
  n integer;
begin
  for u in 1..cardinality(usages) loop
    usage := usages[u];
    if usage.lanes && started.lanes then
      usage := moonq._count_starts(usage, started);
    end if;

    foreach n in array usage.lanes loop
      continue when (lanes[n]).holder is not null;
      if usage.room > 0 then
        continue when not moonq._is_behind_others(lanes[n], usage.bucket);
        -- There is room, but it is the earlier lanes'. A reminder that is due now lets them go.
        usage.room := 0;
        usage.opens_at := moment;
      end if;
      lanes[n].holder := (usage.bucket).name;
      if (lanes[n]).is_fair then
        usage.bucket.first_fair := least((usage.bucket).first_fair, (lanes[n]).place);
      else
        usage.bucket.first_plain := least((usage.bucket).first_plain, (lanes[n]).place);
      end if;
    end loop;
    usages[u] := usage;
  end loop;
  perform moonq._save_buckets(usages, moment);
end $$;
