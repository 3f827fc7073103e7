-- Finding and counting the tasks that match a filter.
--
-- No index has a filter's tasks in order of time, because every task would have to pay for it. So a
-- search walks the primary key and tests each task, until its page is full or its time is up. The
-- tasks whose id tells no time are merged in from _misdated: see dating.sql.

-- A query for the tasks that an index offers for this filter, or null if no index helps. They
-- include all that match. Each status has an index of its own, and so a branch of its own.
create or replace function moonq._candidates_query(filter jsonb) returns text
language plpgsql stable as $$
declare
  indexed constant jsonb := moonq._part_of(
    filter, 'id', 'type', 'queue', 'parent_id', 'limit_key', 'serial_key', 'meta'
  );
  selection constant text := 'select * from moonq._filterable where ' || moonq._conditions(indexed);
  statuses constant jsonb := case
    when filter ?| '{due,backlog}' then '["pending"]'
    when filter ? 'signal' then '["waiting"]'
    else filter -> 'status'
  end;
  each_index constant text[] := array[
    $sql$status = 'pending'$sql$,
    $sql$status = 'running'$sql$,
    $sql$status = 'waiting'$sql$,
    $sql$status in ('done', 'error', 'cancelled')$sql$
  ];
begin
  if indexed ?| '{id,parent_id,meta}' then
    return selection;
  elsif statuses is not null then
    return string_agg(format('%s and status = %L', selection, status), ' union all ')
    from jsonb_array_elements_text(statuses) status;
  elsif indexed <> '{}' then
    return string_agg(format('%s and %s', selection, condition), ' union all ')
    from unnest(each_index) condition;
  end if;
  return null;
end $$;

-- Only a bitmap scan can read the index on meta, and entry points forbid those. The caller has a
-- `set enable_bitmapscan` clause, which undoes this when it returns.
create or replace function moonq._allow_plans_for(filter jsonb) returns void
language plpgsql as $$
begin
  perform set_config('enable_bitmapscan', (filter ? 'meta')::text, true);
end $$;

-- The ids of a filter's candidates. Null if no index helps, or if there are so many that reading
-- them all would use up much of a page's time.
create or replace function moonq._few_candidates(filter jsonb) returns uuid[]
language plpgsql set enable_bitmapscan = off as $$
declare
  most constant integer := 25000;
  candidates constant text := moonq._candidates_query(filter);
  ids uuid[];
begin
  if candidates is null then
    return null;
  end if;
  perform moonq._allow_plans_for(filter);
  execute format('select array(select id from (%s) t limit $1)', candidates)
  into ids
  using most + 1;
  return case when cardinality(ids) <= most then ids end;
end $$;

-- The part of a filter whose candidates can be read within a page's time. To find a type, a queue
-- or a key, the server may have to read the whole indexes of pending and finished tasks, which no
-- deadline can interrupt. Those of 2,000,000 tasks have 220 MB, and take 100 ms. The other filters
-- are each one range of an index.
create or replace function moonq._quickly_found(filter jsonb) returns jsonb
language sql stable as $$
  select case
    when pg_relation_size('moonq._tasks_finished') + pg_relation_size('moonq._tasks_pending')
      < pg_size_bytes('256 MB')
    then filter
    else moonq._part_of(filter, 'id', 'status', 'parent_id', 'meta', 'signal')
  end
$$;

-- A query for the tasks that a walk tests, with each one's `dated_id` and whether it `is_match`.
-- They come after $2, and are among the ids $1 unless that is null.
--
-- The planner merges the two branches without sorting them only if each has its own ORDER BY.
-- `coalesce` hides the filter from the other indexes.
create or replace function moonq._tasks_to_walk(filter jsonb, ascending boolean) returns text
language plpgsql stable as $$
declare
  created_after constant timestamptz := filter ->> 'created_after';
  created_before constant timestamptz := filter ->> 'created_before';
  dated constant text := $sql$
    select id, id as dated_id, case
      when coalesce(%1$s, false)
        then not exists (select from moonq._misdated where task_id = id offset 0)
      else false
    end as is_match
    from moonq._filterable
    where ($1 is null or id = any ((select $1)::uuid[])) -- spares the planner weighing each id
      and ($2 is null or id %2$s $2)
      and (%4$L::uuid is null or id >= %4$L)
      and (%5$L::uuid is null or id <= %5$L)
    order by id %3$s
  $sql$;
  misdated constant text := $sql$
    select t.id, m.dated_id, t.is_match
    from (
      select distinct on (dated_id) task_id, dated_id
      from moonq._misdated
      where ($1 is null or task_id = any ($1))
        and ($2 is null or dated_id %2$s $2)
        and (%6$L::uuid is null or dated_id >= %6$L)
        and (%7$L::uuid is null or dated_id <= %7$L)
      order by dated_id %3$s
    ) m, lateral (
      select id, coalesce(%1$s, false) as is_match
      from moonq._filterable
      where id = m.task_id
      offset 0
    ) t
    order by m.dated_id %3$s
  $sql$;
  period record;
begin
  period := moonq._ids_of_period(created_after, created_before);
  return format(
    case
      when exists (select from moonq._misdated order by dated_id offset 0)
        then '(' || dated || ') union all (' || misdated || ')'
      else dated
    end,
    moonq._conditions(filter),
    case when ascending then '>' else '<' end,
    case when ascending then 'asc' else 'desc' end,
    period.lowest,
    period.highest,
    moonq._id_at(created_after),
    moonq._id_at(created_before + interval '1 ms')
  );
end $$;

-- The first `most` matches after the dated id `start`, among the given tasks or else among all. If
-- the deadline cuts it short, `reached` is the dated id of the last that it tested, of `scanned`.
--
-- After the deadline every task passes the WHERE clause, so the LIMIT soon ends the walk. The first
-- 2,000 are exempt, so that a search on an overloaded server still gets somewhere. Numbering the
-- tasks nearly doubles the cost of a walk, so one without a deadline leaves that out.
create or replace function moonq._walk(
  filter jsonb,
  among uuid[],
  start uuid,
  most integer,
  ascending boolean,
  deadline timestamptz,
  out ids uuid[],
  out reached uuid,
  out scanned bigint
) language plpgsql as $$
declare
  query constant text := $sql$
    with tested as (
      %1$s
    ), numbered as (
      select id, dated_id, is_match, case
        when $4 is not null then row_number() over (order by dated_id %2$s rows current row)
      end as nth
      from tested
    ), page as (
      select *
      from numbered
      where is_match or (nth > 2000 and clock_timestamp() > $4)
      order by dated_id %2$s
      limit $3
    )
    select
      coalesce(array_agg(id order by dated_id %2$s) filter (where is_match), '{}'),
      case when count(*) = $3 and not bool_and(is_match)
        then (array_agg(dated_id order by nth desc))[1]
      end,
      coalesce(max(nth), 0)
    from page
  $sql$;
begin
  execute format(
    query,
    moonq._tasks_to_walk(filter, ascending),
    case when ascending then 'asc' else 'desc' end
  )
  into ids, reached, scanned
  using among, start, most, deadline;
end $$;

-- The first `most` matches after the dated id `start`, newest first unless `ascending`. If
-- `seconds` pass first, `reached` says where to go on, and `scanned` how many tasks it has tested.
--
-- Most pages are full after a few milliseconds, and one that has begun to fill by then gets a few
-- more. If it still is not full, its tasks are rare, and the rest of the walk keeps to those that
-- an index offers.
-- Entry point: reader
create or replace function moonq._find(
  filter jsonb,
  start uuid,
  most integer,
  seconds float8,
  ascending boolean,
  out ids uuid[],
  out reached uuid,
  out scanned bigint
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  allowance constant interval := make_interval(secs => seconds);
  deadline constant timestamptz := clock_timestamp() + allowance;
  glance interval;
  candidates uuid[];
  walked record;
begin
  ids := '{}';
  reached := start;
  scanned := 0;
  foreach glance in array '{5 ms, 20 ms}'::interval[] loop
    walked := moonq._walk(
      filter, null, reached, most - cardinality(ids), ascending,
      least(deadline, clock_timestamp() + glance)
    );
    ids := ids || walked.ids;
    reached := walked.reached;
    scanned := scanned + walked.scanned;
    if reached is null then
      return;
    end if;
    exit when ids = '{}';
  end loop;

  -- Looking for candidates may use up the time, and the walk must still get somewhere.
  candidates := moonq._few_candidates(
    case when deadline is null then filter else moonq._quickly_found(filter) end
  );
  walked := moonq._walk(
    filter, candidates, reached, most - cardinality(ids), ascending,
    greatest(deadline, clock_timestamp() + allowance / 5)
  );
  ids := ids || walked.ids;
  reached := walked.reached;
  scanned := scanned + walked.scanned;
end $$;

-- A query for all that match, in no order.
create or replace function moonq._all_matching(filter jsonb) returns text
language sql stable as $$
  select format(
    'select id, parent_id, _seq from (%s) t where %s',
    coalesce(moonq._candidates_query(filter), 'select * from moonq._filterable'),
    moonq._conditions(filter)
  )
$$;

-- The ids of all that match, in the order in which they were enqueued; and of those with a parent.
create or replace function moonq._list_matching(filter jsonb, out ids uuid[], out children uuid[])
language plpgsql set enable_bitmapscan = off as $$
declare
  query constant text := $sql$
    select coalesce(array_agg(id order by _seq), '{}'),
      coalesce(array_agg(id) filter (where parent_id is not null), '{}')
    from (%s) matching
  $sql$;
begin
  perform moonq._allow_plans_for(filter);
  execute format(query, moonq._all_matching(filter))
  into ids, children;
end $$;

-- How many match, or `most` if that is less.
-- Entry point: reader
create or replace function moonq._count(filter jsonb, most bigint default null, out count bigint)
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._allow_plans_for(filter);
  execute format('select count(*) from (%s limit $1) matching', moonq._all_matching(filter))
  into count
  using most;
end $$;
