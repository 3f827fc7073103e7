-- Healing the turns that are missing, and the buckets. See healing.sql.

-- The first pending task of the lane that follows this one in _tasks_pending. That index has the
-- priorities in reverse, so it takes up to three probes.
create or replace function moonq._next_lane(
  last_type text, last_queue text, last_priority integer, last_tenant text
) returns table (
  type text, queue text, priority integer, tenant text, run_at timestamptz, seq bigint, task tid
) language sql stable as $$
  with pending as not materialized (
    select type, queue, priority, coalesce(limit_key, '') as tenant, run_at, _seq, ctid
    from moonq.tasks
    where status = 'pending'
  )
  (
    select * from pending
    where (type, queue, priority) = (last_type, last_queue, last_priority) and tenant > last_tenant
    order by tenant, run_at, _seq
    limit 1
  ) union all (
    select * from pending
    where (type, queue) = (last_type, last_queue) and priority < last_priority
    order by priority desc, tenant, run_at, _seq
    limit 1
  ) union all (
    select * from pending
    where (type, queue) > (last_type, last_queue)
    order by type, queue, priority desc, tenant, run_at, _seq
    limit 1
  )
  limit 1
$$;

-- Whether a claim or a chore will come to this turn, going by its list.
create or replace function moonq._is_within_reach(turn moonq._turns) returns boolean
language plpgsql stable as $$
declare
  place constant moonq._place := (turn.urgency, turn.rank, turn.run_at, turn.seq);
begin
  if turn.list in ('later', 'locked') then
    return turn.holder = '' and turn.urgency = 0 and (turn.rank = 0 or turn.list = 'locked');
  elsif turn.urgency <> moonq._urgency(turn.priority)
    or (turn.rank > 0) <> (turn.list in ('fair', 'limited_fair'))
  then
    return false;
  elsif turn.list in ('limited', 'limited_fair') then
    return exists (
      select
      from moonq._saved_bucket(turn.holder)
      where place >= case turn.list
        when 'limited' then (bucket).first_plain
        else (bucket).first_fair
      end
    );
  elsif turn.list = 'folded' then
    return turn.holder = moonq._fold_name(turn.type, turn.tenant) and exists (
      select
      from moonq._turns fold
      where (fold.priority, fold.tenant) = (turn.priority, turn.tenant)
        and coalesce(fold.list) >= 'fair'
        and +fold.rank > 0
        and (fold.kind, fold.type) = ('fold', turn.type)
        and (fold.run_at, fold.seq) <= (turn.run_at, turn.seq)
        and moonq._is_within_reach(fold)
    );
  end if;
  return turn.holder = '';
end $$;

-- Has claims look at those of these buckets that have room, in case their reminder was lost.
create or replace function moonq._heal_reminders(names text[]) returns void
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  usage moonq._usage;
  open moonq._buckets[];
begin
  for usage in
    select u.*
    from (select distinct unnest(names) as name) named,
      moonq._saved_bucket(name) saved,
      moonq._usage_of(
        (saved.bucket).type, (saved.bucket).queue, (saved.bucket).tenant, null, moment, null
      ) u
    where u.room > 0 or u.opens_at > moment + u.period or (u.bucket).reminder_at > u.opens_at
  loop
    perform moonq._bring_starts_back((usage.bucket).name) where usage.period is not null;
    open := open || usage.bucket;
  end loop;

  perform moonq._add_reminders(
    'reminder', array_agg(type), array_agg(queue), array_agg(tenant), null
  )
  from unnest(open)
  having count(*) > 0;
end $$;

-- A walk over the lanes. Each must have a turn at its first task, which covers all the others.
create or replace function moonq._heal_lanes(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  walked record;
begin
  with recursive lanes as (
    select 1 as nth, *
    from moonq._next_lane(
      coalesce(place ->> 0, ''), coalesce(place ->> 1, ''), (place -> 2)::integer, place ->> 3
    )
    union all
    select nth + 1, next.*
    from lanes, moonq._next_lane(lanes.type, lanes.queue, lanes.priority, lanes.tenant) next
    where nth < batch
  ), judged as (
    select lanes.*, turn.list, turn.holder
    from lanes left join lateral (
      select t.list, t.holder
      from moonq._turns_at(lanes.priority, lanes.tenant, lanes.run_at, lanes.seq) t
      where (t.run_at, t.type, t.queue, t.priority, t.tenant) is not distinct from
          (lanes.run_at, lanes.type, lanes.queue, lanes.priority, lanes.tenant)
        and moonq._is_within_reach(t)
        and (t.kind = 'lane' or t.kind = 'task' and not exists (
          select
          from moonq.tasks second
          where second.status = 'pending'
            and (second.type, second.queue) = (lanes.type, lanes.queue)
            and (second.priority, coalesce(second.limit_key, '')) = (lanes.priority, lanes.tenant)
            and (second.run_at, second._seq) > (lanes.run_at, lanes.seq)
          offset 0
        ))
      limit 1
    ) turn on true
  )
  select
    array_agg(task) filter (where list is null) as uncovered,
    array_agg(holder) filter (where list in ('limited', 'limited_fair')) as buckets,
    jsonb_agg(jsonb_build_array(type, queue, priority, tenant)) filter (where nth = batch) as last
  into walked
  from judged;

  if walked.uncovered is not null then
    perform moonq._add_turns_from(walked.uncovered);
  end if;
  if walked.buckets is not null then
    perform moonq._heal_reminders(walked.buckets);
  end if;
  if coalesce(cardinality(walked.uncovered), cardinality(walked.buckets)) is not null then
    perform moonq._wake();
  end if;
  return walked.last -> 0;
end $$;

-- If a running task is missing from a bucket, has the next claim that needs one count them again.
create or replace function moonq._heal_buckets() returns void
language plpgsql as $$
begin
  if not exists (select from moonq._limits where id > 0 and period is null) then
    return;
  end if;

  perform
  from (
    select b.type, b.queue, b.tenant, array_agg(attempt.id) as ids
    from moonq._limited_attempts() attempt,
      moonq._buckets_of(attempt.type, attempt.queue, attempt.tenant) b
    group by b.type, b.queue, b.tenant
  ) b, moonq._usage_of(b.type, b.queue, b.tenant, null, now(), null) usage
  where usage.has_concurrency and not (usage.bucket).running @> b.ids
  limit 1;

  if found then
    delete from moonq._recounts
    where ctid = any (array(
      select ctid from moonq._recounts where last_limit > 0 for update skip locked
    ));
  end if;
end $$;
