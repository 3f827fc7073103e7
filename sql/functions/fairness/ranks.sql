-- Ranks. Within a priority, each tenant of the fair types has one, and the lowest goes next. A
-- start raises it by one over the tenant's weight. It is kept in its turns, and ends with them.
--
-- The rank of the tenant at the front is that priority's clock. A tenant that has been away starts
-- from the clock, and so has saved up nothing. One that waits for a limit falls behind the clock,
-- and catches up only when it starts a task. Until then its rank is its place among those who wait.

-- In a large claim a tenant starts up to 8 tasks in a row, which shares the cost of its turn. This
-- is how many turns a round needs then.
create or replace function moonq._fair_turns_for(tasks integer) returns integer
language sql immutable as $$ select tasks / least(1 + tasks / 64, 8) $$;

-- What the worker knows of a priority. If that is nothing, chance says whether fair or plain tasks
-- go first, so that workers which claim only once don't all choose the same.
create or replace function moonq._standing_of(standings moonq._standing[], priority integer)
returns moonq._standing language plpgsql as $$
declare
  standing moonq._standing;
begin
  foreach standing in array coalesce(standings, '{}') loop
    if standing.priority = priority then
      return standing;
    end if;
  end loop;
  return (priority, 1, null, random() - 0.5)::moonq._standing;
end $$;

-- Puts a standing first, in place of the old one, and keeps those of 16 priorities.
create or replace function moonq._with_standing(standings moonq._standing[], latest moonq._standing)
returns moonq._standing[] language plpgsql as $$
declare
  kept moonq._standing[] := array[latest];
  standing moonq._standing;
begin
  foreach standing in array coalesce(standings, '{}') loop
    if standing.priority <> latest.priority then
      kept := kept || standing;
    end if;
  end loop;
  return kept[:16];
end $$;

-- Moves a priority's clock up to `first`, the place of the first turn in the list 'fair'.
--
-- A worker that has not served the priority lately can't go by that alone. The list may be empty
-- while tenants wait for a limit, or begin with one that has just come back from a long wait. So it
-- also looks at a sample of the others, which are seldom more than 8 ahead of the clock.
create or replace function moonq._set_clock(
  inout standing moonq._standing, first moonq._place, request moonq._request
) language plpgsql as $$
begin
  if (request.moment - standing.seen_at between '0' and '10 s') is not true then
    select greatest(max(rank) - 8, standing.rank)
    into standing.rank
    from (
      select rank
      from moonq._turns
      where priority = standing.priority
        and coalesce(list) >= 'fair'
        and +rank >= standing.rank
        and list <> 'locked'
        and moonq._serves(request, type, queue)
      limit 100
    ) sample;
  end if;
  if first.urgency = moonq._urgency(standing.priority) then
    standing.rank := greatest(standing.rank, first.rank);
  end if;
  standing.seen_at := request.moment;
end $$;

-- The lowest rank that the tenant of an arriving turn may have already. It is behind the clock if
-- tenants wait for the limit of a whole type or queue, or if that has just let the `first` one go.
create or replace function moonq._lowest_rank(arriving tid[], first moonq._place, clock float8)
returns float8 language plpgsql as $$
begin
  return least(clock, case when first.rank > 0 then first.rank end, (
    select min((bucket).first_fair.rank)
    from (select distinct type, queue from moonq._turns where ctid = any (arriving)) lanes,
      unnest(array[moonq._bucket_name(type, null, null), moonq._bucket_name(null, queue, null)])
        as total,
      moonq._saved_bucket(total)
  ));
end $$;

-- These turns, as far as the `horizon`, with the other ranked turns of their tenants. A tenant's
-- lanes must share one rank, and be merged in the order of their tasks. For a turn that has no rank
-- yet, it looks from the `lowest` on.
create or replace function moonq._tenants_turns(
  turns tid[], horizon moonq._place, lowest float8, request moonq._request
) returns tid[] language plpgsql as $$
begin
  return array(
    with first_turns as (
      select ctid, priority, tenant, rank
      from moonq._turns
      where ctid = any (turns)
        and kind <> 'reminder'
        and (urgency, rank, run_at, seq)::moonq._place <= horizon
    ), tenants as (
      -- Below this rank there are only dead turns, which an old snapshot may keep by the thousand.
      select priority, tenant, min(coalesce(nullif(rank, 0), lowest)) as least_rank
      from first_turns
      group by priority, tenant
    )
    select ctid from first_turns
    union
    select other.ctid
    from tenants, lateral (
      select ctid
      from moonq._turns t
      where (t.priority, t.tenant) = (tenants.priority, tenants.tenant)
        and coalesce(t.list) >= 'fair'
        and +t.rank >= least_rank
        and t.list <> 'locked'
        and moonq._serves(request, type, queue)
        and (request.passed_turns is null or ctid not in (select unnest(request.passed_turns)))
      offset 0
    ) other
  );
end $$;

-- Gives each lane the rank, the weight and the fold of its tenant. A new tenant starts half a step
-- behind the clock. Otherwise one that enqueues a task at a time would always be next.
create or replace function moonq._rank_lanes(inout lanes moonq._lane[], clock float8)
language plpgsql as $$
declare
  ranked record;
begin
  for ranked in
    select
      ordinality as n,
      max((place).rank) over (partition by tenant) as highest,
      (array_agg(place) filter (where is_fold) over (partition by tenant, type))[1] as fold_at,
      coalesce((select weight from moonq._weights w where w.tenant = lane.tenant), 1) as weight
    from unnest(lanes) with ordinality lane
  loop
    lanes[ranked.n].weight := ranked.weight;
    lanes[ranked.n].fold_at := ranked.fold_at;
    lanes[ranked.n].place.rank := case
      when not (lanes[ranked.n]).is_fair then 0
      when ranked.highest = 0 then clock + 0.5 / ranked.weight
      else ranked.highest
    end;
  end loop;
end $$;

-- Raises each tenant's rank for the tasks that it has started, in all of its lanes.
create or replace function moonq._charge_tenants(
  inout lanes moonq._lane[], started moonq._started, clock float8
) language plpgsql as $$
declare
  charged record;
begin
  for charged in
    with counted (n, starts) as (
      select generate_subscripts(lanes, 1), 0
      union all
      select unnest(started.lanes), 1
    )
    select n, sum(sum(starts)) over (partition by (lanes[n]).tenant)::float8 as starts
    from counted
    group by n
  loop
    continue when charged.starts = 0;
    lanes[charged.n].place.rank :=
      greatest((lanes[charged.n]).place.rank, clock) + charged.starts / (lanes[charged.n]).weight;
  end loop;
end $$;
