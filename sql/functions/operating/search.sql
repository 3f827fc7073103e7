-- Finding the tasks that match a filter, in order of id.
--
-- No index has a filter's tasks in that order, since every task would have to pay for it. Where
-- many match, walking the primary key soon fills a page. Where few do, it is quicker to collect
-- them all from the other indexes and sort them. Statistics can't tell which is the case, so a
-- search tries the two in turn, each time with a larger allowance, until too many are known to
-- match for collecting to pay.

-- The least id that can be made at this time.
create or replace function moonq._id_at(moment timestamptz) returns uuid
language sql stable strict as $$
  select rpad(lpad(to_hex(greatest(milliseconds, 0)), 12, '0'), 32, '0')::uuid
  from cast(extract(epoch from moment) * 1000 as bigint) milliseconds
$$;

-- A subquery to walk by id. An id begins with its time, so created_at narrows it to a range, and
-- the exceptions come from _tasks_misdated, whose condition is repeated here. The planner merges
-- the two without a sort only if each has the `ordering` itself.
create or replace function moonq._tasks_to_walk(filter jsonb, ordering text) returns text
language plpgsql stable as $$
declare
  period constant jsonb := moonq._part_of(filter, 'created_after', 'created_before');
begin
  if period = '{}' then
    return 'select * from moonq.tasks';
  end if;
  return format(
    $sql$
      (select * from moonq.tasks where id between %1$L and %2$L %4$s)
      union all (
        select * from moonq.tasks
        where id not between %1$L and %2$L and %3$s and status <> 'running' and abs(
          ('x' || left(id::text, 8))::bit(32)::bigint * 65.536::float8
            - date_part('epoch', created_at at time zone 'UTC')
        ) > 120 %4$s
      ) union all (
        select * from (select * from moonq.tasks where status = 'running' offset 0) running
        where id not between %1$L and %2$L %4$s
      )
    $sql$,
    moonq._id_at(coalesce((period ->> 'created_after')::timestamptz - interval '121 s', 'epoch')),
    coalesce(
      moonq._id_at((period ->> 'created_before')::timestamptz + interval '186 s'),
      'ffffffffffffffffffffffffffffffff'
    ),
    moonq._conditions(period), ordering
  );
end $$;

-- A subquery that reads a filter's candidates from indexes, or null if no index narrows them.
create or replace function moonq._tasks_to_collect(filter jsonb) returns text
language plpgsql stable as $$
declare
  indexed constant jsonb := moonq._part_of(
    filter, 'id', 'status', 'type', 'queue', 'parent_id', 'limit_key', 'serial_key', 'meta'
  );
  selection constant text :=
    'select ctid as place, * from moonq.tasks where ' || moonq._conditions(indexed - 'status');
  statuses constant jsonb :=
    case when filter ?| '{due,backlog}' then '["pending"]' else filter -> 'status' end;
begin
  if indexed ?| '{id,parent_id,meta}' then
    return selection;
  elsif statuses is not null then
    return string_agg(format('%s and status = %L', selection, status), ' union all ')
    from jsonb_array_elements_text(statuses) status;
  elsif indexed <> '{}' then
    return string_agg(format('%s and status %s', selection, condition), ' union all ')
    from unnest(array[
      '= ''pending''', '= ''running''', '= ''waiting''', 'in (''done'', ''error'', ''cancelled'')'
    ]) condition;
  end if;
  return null;
end $$;

-- Only a bitmap scan can read the index on meta. The setting ends with the entry point's call.
create or replace function moonq._allow_plans_for(filter jsonb) returns void
language plpgsql as $$
begin
  perform set_config('enable_bitmapscan', (filter ? 'meta')::text, true);
end $$;

-- Looks at the `allowance` tasks after `start`, or at all if that is null. `reached` is the last of
-- them, or null at the end. `coalesce` hides the filter from the other indexes.
create or replace function moonq._walk(
  filter jsonb, start uuid, most integer, ascending boolean, allowance bigint,
  out ids uuid[], out reached uuid
) language plpgsql as $$
declare
  beyond constant text := case when ascending then '>' else '<' end;
  ordering constant text := case when ascending then 'order by id' else 'order by id desc' end;
  remaining constant text := format(
    'select id from (%s) t where ($1 is null or id %s $1)',
    moonq._tasks_to_walk(filter, ordering), beyond
  );
begin
  if allowance is not null then
    execute format('%s %s offset $2 limit 1', remaining, ordering)
    into reached using start, allowance - 1;
  end if;
  execute format(
    'select array(%s and ($2 is null or not id %s $2) and coalesce(%s, false) %s limit $3)',
    remaining, beyond, moonq._conditions(filter), ordering
  ) into ids using start, reached, most;
end $$;

-- The first matches after `start`, or null if there are more candidates than the allowance.
create or replace function moonq._collect(
  filter jsonb, start uuid, most integer, ascending boolean, allowance bigint, out ids uuid[]
) language plpgsql as $$
begin
  execute format(
    $sql$
      with candidates as materialized (select id, place from (%s) t limit $2 + 1)
      select array(
        select id from (
          select id from moonq.tasks
          where ctid = any (array(select place from candidates where id %s $1))
            and coalesce(%s, false) offset 0
        ) matches order by id %s limit $3
      ) where (select count(*) from candidates) <= $2
    $sql$,
    moonq._tasks_to_collect(filter), case when ascending then '>' else '<' end,
    moonq._conditions(filter), case when ascending then 'asc' else 'desc' end
  ) into ids using start, allowance, most;
end $$;

-- The first `most` matches after the id `start`, newest first unless `ascending`. If `seconds` pass
-- first, `reached` says where to go on. `scanned` is at least how many tasks it has looked at.
-- Collecting can take any time, so with 0 seconds it only walks a short way.
-- Entry point: reader
create or replace function moonq._find(
  filter jsonb, start uuid, most integer, seconds float8, ascending boolean,
  out ids uuid[], out reached uuid, out scanned bigint
) language plpgsql as $$
declare
  began constant timestamptz := clock_timestamp();
  allowance bigint :=
    case when filter ? 'payload' then 2000::bigint + most else 10000 + 20::bigint * most end;
  can_collect boolean :=
    seconds is distinct from 0 and moonq._tasks_to_collect(filter) is not null;
  walked record;
  rest uuid[];
  spent float8;
begin
  perform moonq._allow_plans_for(filter);
  ids := '{}';
  scanned := 0;
  loop
    walked := moonq._walk(
      filter, start, most - cardinality(ids), ascending,
      case when can_collect or seconds is not null then allowance end
    );
    ids := ids || walked.ids;
    start := walked.reached;
    exit when cardinality(ids) = most or start is null;
    scanned := scanned + allowance;
    if can_collect then
      rest := moonq._collect(filter, start, most - cardinality(ids), ascending, 2 * allowance);
      ids := ids || rest;
      exit when rest is not null;
      can_collect := allowance < 100000;
    end if;
    spent := extract(epoch from clock_timestamp() - began);
    if spent >= seconds then
      reached := start;
      exit;
    elsif (2 * spent > seconds) is not true then
      allowance := 3 * allowance;
    end if;
  end loop;
end $$;

-- A query for the ids of all that match.
create or replace function moonq._all_matching(filter jsonb) returns text
language sql stable as $$
  select format(
    'select id from (%s) t where %s',
    coalesce(moonq._tasks_to_collect(filter), moonq._tasks_to_walk(filter, '')),
    moonq._conditions(filter)
  )
$$;

-- The ids of all that match. The `set` keeps a freer plan from outlasting the call.
create or replace function moonq._list_matching(filter jsonb, out ids uuid[])
language plpgsql set enable_bitmapscan = off as $$
begin
  perform moonq._allow_plans_for(filter);
  execute format('select array(%s)', moonq._all_matching(filter)) into ids;
end $$;

-- How many match, or `most` if that is less.
-- Entry point: reader
create or replace function moonq._count(filter jsonb, most bigint default null, out count bigint)
language plpgsql as $$
begin
  perform moonq._allow_plans_for(filter);
  execute format('select count(*) from (%s limit $1) matching', moonq._all_matching(filter))
  into count using most;
end $$;
