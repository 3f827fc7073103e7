-- Which of the lanes' tasks come next. Nothing here locks or writes.

-- Groups turns by lane, in order, leaving out reminders and the turns beyond the `horizon`.
create or replace function moonq._lanes_of(
  turns tid[], horizon moonq._place, request moonq._request
) returns moonq._lane[] language plpgsql as $$
begin
  return array(
    with grouped as (
      select
        priority, type, queue, tenant,
        max(rank) filter (where list <> 'locked') as rank,
        min(run_at) as run_at,
        min(seq) as seq,
        array_agg(ctid) as turns
      from moonq._turns
      where ctid = any (turns)
        and kind in ('task', 'lane', 'fold')
        and ((urgency, rank, run_at, seq)::moonq._place > horizon) is not true
      group by priority, type, queue, tenant
    )
    select (
      (moonq._urgency(priority), rank, run_at, seq),
      priority, type, queue, tenant, grouped.turns,
      queue is null,
      queue is null or (select fair from moonq._types y where y.type = grouped.type) is true,
      is_limited,
      type = any (request.quick_types)
        and not (is_limited and exists (select from moonq._any_hold(type) offset 0)),
      request.attempts[array_position(request.types, type)],
      null, null, null, null, null, null
    )::moonq._lane
    from grouped,
      lateral (select exists (select from moonq._any_limit(type, queue)) offset 0) l (is_limited)
    order by priority desc, rank, run_at, seq
  );
end $$;

-- Up to `request.reach` due tasks of plain lanes, by priority, run_at and order of enqueueing, and
-- none beyond the `horizon`.
--
-- Reading that many tasks from every lane would waste most of the work. So each lane is read only
-- to a depth of `shares` times its even share. The merged order is then certain only up to the
-- first task that was the deepest read from its lane, since that lane's next task might come
-- straight after it. The choice is cut there. If that leaves under half of the reach, the lanes
-- that had a task in the choice, and those before them, are read again three times as deep.
create or replace function moonq._choose_in_order(
  lanes moonq._lane[], horizon moonq._place, request moonq._request, shares float8 default 1.25,
  out choice moonq._choice
) language plpgsql as $$
declare
  reach constant integer := request.reach;
  sure integer;
begin
  with levels as (
    select
      priority,
      array_agg(ordinality::integer) as numbers,
      ceil(least(reach, shares * reach / count(*) + 1)) as depth
    from unnest(lanes) with ordinality
    where (room <= 0) is not true
    group by priority
    order by priority desc
  ), merged as (
    select in_order.*
    from levels, lateral (
      select task.*, n
      from unnest(numbers) n, lateral (
        select *, row_number() over (rows current row) = depth as is_deepest
        from moonq._lane_tasks(lanes[n], request)
        limit least(depth, (lanes[n]).room)
      ) task
      where is_due
        and (
          (moonq._urgency(priority), 0, run_at, seq)
            > (horizon.urgency, horizon.rank, horizon.run_at, horizon.seq)
        ) is not true
      order by run_at, seq
      limit reach
    ) in_order
    limit reach
  )
  select
    array_agg(ctid), array_agg(n), array_agg(may_prefetch), sum(bytes),
    array_position(array_agg(is_deepest), true)
  into choice.tasks, choice.lanes, choice.may_prefetch, choice.bytes, sure
  from merged;

  if sure < reach / 2 then
    lanes := lanes[:(select max(n) from unnest(choice.lanes) n)];
    choice := moonq._choose_in_order(lanes, horizon, request, 3 * shares);
  elsif sure is not null then
    choice.tasks := choice.tasks[:sure];
  end if;
end $$;

-- Up to `request.reach` due tasks of fair lanes. Each start raises a tenant's rank, so a task is
-- ordered by the rank that its tenant will have once its earlier tasks have started.
--
-- Each tenant offers a share of the reach that is in proportion to its weight. It offers no task
-- beyond the place of its fold, because the fold may hold an earlier one.
create or replace function moonq._choose_by_rank(
  lanes moonq._lane[], request moonq._request, out choice moonq._choice
) language plpgsql as $$
begin
  with tenants as (
    select
      array_agg(ordinality::integer) as numbers,
      max((place).rank) as rank,
      weight,
      ceil(request.reach::float8 * weight / sum(weight) over ()) as share
    from unnest(lanes) with ordinality
    where (room <= 0) is not true
    group by tenant, weight
  ), merged as (
    select numbered.*
    from tenants, lateral (
      select *, row_number() over (rows current row) - 1 as starts_before
      from (
        select task.*, n
        from unnest(numbers) n, lateral (
          select *
          from moonq._lane_tasks(lanes[n], request)
          limit least(share, (lanes[n]).room)
        ) task
        where is_due
          and ((run_at, seq) > ((lanes[n]).fold_at.run_at, (lanes[n]).fold_at.seq)) is not true
        order by run_at, seq
        limit share
      ) in_order
    ) numbered
    order by tenants.rank + starts_before::float8 / weight, run_at, seq
    limit request.reach
  )
  select array_agg(ctid), array_agg(n), array_agg(may_prefetch), sum(bytes)
  into choice
  from merged;
end $$;
