-- Tenants of fair types take turns. Each has a rank, which a start raises by one over its weight,
-- and the lowest rank goes next. A rank is kept in the tenant's turns, and ends with them.

-- In a large claim a tenant starts several tasks in one turn, which shares the turn's cost.
create or replace function moonq._turns_in_reach(list bigint, reach integer) returns integer
language sql immutable as $$
  select case when list = 1 then reach / least(1 + reach / 64, 8) else reach end
$$;

create or replace function moonq._fair_types(turns moonq._turn[]) returns text[]
language plpgsql stable as $$
begin
  return array(
    select t.type from (select distinct type from unnest(turns) where priority is not null) t
    where (select fair from moonq._types y where y.type = t.type)
  );
end $$;

-- As `_lanes_of`, but a fair tenant comes with all of its lanes of that priority, at one rank.
-- `rank` is that of the tenant whose turn it is. One that has been away starts from there. A new
-- one starts half a turn behind, or a tenant that enqueues one task at a time would always be next.
create or replace function moonq._ranked_lanes_of(
  turns moonq._turn[], request moonq._request, rank float8, out lanes moonq._lane[]
) language plpgsql as $$
declare
  fair_types text[] := moonq._fair_types(turns);
  ranked record;
begin
  -- A new worker learns how far the tenants have come from those that wait for a limit.
  if rank = 0 and fair_types <> '{}' then
    rank := coalesce((select min(t.rank) from moonq._served_turns(request) t where +t.rank > 0), 1);
  end if;
  turns := turns || array(
    select t.turn from (
      select tenant, priority,
        min(coalesce(nullif((place).rank, 0), _ranked_lanes_of.rank)) as least_rank
      from unnest(turns) where type = any (fair_types) group by tenant, priority
    ) fair, lateral (
      select turn from moonq._served_turns(request) t where +t.rank > 0 and +t.rank >= least_rank
        and (turn).tenant = fair.tenant and (turn).priority = fair.priority offset 0
    ) t
  );
  fair_types := moonq._fair_types(turns);
  -- Turns leave a bucket's waiting list only under the limits' lock.
  perform moonq._lock_limits() from unnest(turns) where list > 2 limit 1;
  lanes := moonq._lanes_of(turns, request);
  for ranked in
    select ordinality as n, max((place).rank) over (partition by tenant, priority) as highest,
      type = any (fair_types) as is_fair,
      coalesce((select weight from moonq._weights w where w.tenant = lane.tenant), 1) as weight
    from unnest(lanes) with ordinality lane
  loop
    lanes[ranked.n].weight := ranked.weight;
    lanes[ranked.n].place.rank := case when not ranked.is_fair then 0
      else greatest(coalesce(nullif(ranked.highest, 0), rank + 0.5 / ranked.weight), rank) end;
  end loop;
end $$;

-- Up to `reach` due tasks of one priority, by the rank that each one's tenant would have by then.
create or replace function moonq._choose_by_turns(
  lanes moonq._lane[], request moonq._request, reach integer, out choice moonq._choice
) language plpgsql as $$
begin
  select array_agg(ctid), array_agg(n), array_agg(may_prefetch), sum(size), null
  into choice from (
    select t.* from (
      select array_agg(ordinality::int) as numbers, max((place).rank) as rank, weight,
        ceil(reach::float8 * weight / sum(weight) over ()) as share
      from unnest(lanes) with ordinality where (room <= 0) is not true group by tenant, weight
    ) tenant, lateral (
      select *, row_number() over (rows current row) - 1 as before from (
        select t.*, n from unnest(numbers) n, lateral (
          select * from moonq._lane_tasks(lanes[n], request) limit least(share, (lanes[n]).room)
        ) t
        where due order by run_at, seq limit share
      ) t
    ) t
    order by tenant.rank + before::float8 / weight, run_at, seq limit reach
  ) t;
end $$;

-- Raises each tenant's rank for the tasks that it has started, in all of its lanes.
create or replace function moonq._charge_tenants(
  inout lanes moonq._lane[], choice moonq._choice, started moonq._started
) language plpgsql as $$
declare
  charged record;
begin
  for charged in
    select n, sum(sum(starts)) over (partition by (lanes[n]).tenant)::float8 as starts from (
      select generate_subscripts(lanes, 1), 0
      union all select choice.lanes[nth], 1 from unnest(started.nths) nth
    ) counted (n, starts) where (lanes[n]).place.rank > 0 group by n
  loop
    lanes[charged.n].place.rank :=
      (lanes[charged.n]).place.rank + charged.starts / (lanes[charged.n]).weight;
  end loop;
end $$;
