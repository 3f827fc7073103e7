-- Finding the tasks that are next.
--
-- A lane is the pending tasks of one type, queue and priority: one range of _tasks_pending. A
-- claimer reads only the lanes that it serves, each from where it stopped last time, so neither
-- other backlogs nor the dead entries behind it cost it anything. A survey finds the lanes and
-- their starts afresh, which is how new lanes and late commits are noticed.

-- The first task of each lane. Only the 32 highest due priorities of a type and queue are visited.
create or replace function moonq._lane_heads(types text[], moment timestamptz)
returns table (type text, queue text, priority integer, run_at timestamptz, seq bigint, cut boolean)
language sql stable as $$
  with recursive heads (type, queue, priority, run_at, seq, depth) as (
    select t.*, (t.run_at <= moment)::int from unnest(types) served (type), lateral (
      select t.type, t.queue, t.priority, t.run_at, t._seq from moonq.tasks t
      where t.status = 'pending' and t.type = served.type
      order by t.queue, t.priority desc, t.run_at, t._seq limit 1
    ) t
    union all
    select t.type, t.queue, t.priority, t.run_at, t._seq, t.depth + (t.run_at <= moment)::int
    from heads h, lateral (
      (
        select t.type, t.queue, t.priority, t.run_at, t._seq, h.depth from moonq.tasks t
        where t.status = 'pending' and t.type = h.type and t.queue = h.queue
          and t.priority < h.priority and h.depth < 32
        order by t.priority desc, t.run_at, t._seq limit 1
      ) union all (
        select t.type, t.queue, t.priority, t.run_at, t._seq, 0 from moonq.tasks t
        where t.status = 'pending' and t.type = h.type and t.queue > h.queue
        order by t.queue, t.priority desc, t.run_at, t._seq limit 1
      ) limit 1
    ) t
  )
  select type, queue, priority, run_at, seq, depth = 32 from heads
$$;

-- Returns the lanes that have due tasks, highest priority first, and when the next task is due.
-- `partial` says that there may be more lanes, to be found when these are empty.
create or replace function moonq._survey(
  types text[], queues text[], moment timestamptz, paused text[], has_limits boolean,
  earlier moonq._level[], out levels moonq._level[], out next_due timestamptz, out partial boolean
) language plpgsql as $$
begin
  with lanes as materialized (
    select h.*, case when has_limits then moonq._opens_at(h.type, h.queue) end as opens_at
    from moonq._lane_heads(types, moment) h
    where (queues is null or h.queue = any (queues)) and h.queue <> all (paused)
  ), due as (
    select * from lanes where run_at <= moment and opens_at is null
  ), floor as (
    select max(priority) as priority from due where cut
  )
  select
    array(
      select (
        priority, min(due.run_at), (array_agg(due.seq order by due.run_at, due.seq))[1] - 1,
        array_agg(type), array_agg(queue), e.passed, e.passed_until
      )::moonq._level
      from due left join (select * from unnest(earlier) where passed_until > moment) e
        using (priority)
      where (priority < (select priority from floor)) is not true
      group by priority, e.passed, e.passed_until order by priority desc
    ),
    (
      select min(case
        when l.opens_at is not null or l.run_at > moment then greatest(l.opens_at, l.run_at)
        else (
          select t.run_at from moonq.tasks t
          where t.status = 'pending' and t.type = l.type and t.queue = l.queue
            and t.priority = l.priority and t.run_at > moment
          order by t.run_at limit 1
        )
      end) from lanes l
    ),
    (select priority is not null from floor)
  into levels, next_due, partial;
end $$;

-- The position of a lane's nth next due task, if it has that many.
create or replace function moonq._nth_next(
  level moonq._level, type text, queue text, moment timestamptz, nth integer
) returns setof moonq._position language sql stable as $$
  select t.run_at, t._seq from moonq.tasks t
  where t.status = 'pending' and t.type = _nth_next.type and t.queue = _nth_next.queue
    and t.priority = level.priority and (t.run_at, t._seq) > (level.run_at, level.seq)
    and t.run_at <= moment
  order by t.run_at, t._seq offset nth - 1 limit 1
$$;

-- How many of the next `wanted` tasks of a level, up to `horizon`, are in each lane. Returns those
-- lanes alone, at the position of the last of the tasks. It reads a little of every lane, and more
-- of those that are still in the running until no lane's share has been cut short.
create or replace function moonq._shares(
  inout level moonq._level, wanted integer, moment timestamptz, horizon moonq._position,
  backlogs jsonb, out shares integer[]
) language plpgsql as $$
declare
  depth integer := least(wanted, 2 * wanted / cardinality(level.types) + 6);
  start constant moonq._level := level;
begin
  loop
    with next as materialized (
      select lane.n, t.run_at, t._seq from (
        select *, backlogs -> type -> queue as passed
        from unnest(level.types, level.queues) with ordinality lane (type, queue, n) offset 0
      ) lane, lateral (
        -- The limit ends the scan. A bound on the position would not, among equal run_ats.
        select t.run_at, t._seq, t.limit_key from moonq.tasks t
        where t.status = 'pending' and t.type = lane.type and t.queue = lane.queue
          and t.priority = start.priority and (t.run_at, t._seq) > (start.run_at, start.seq)
          and t.run_at <= moment and (t.expires_at <= moment) is not true
        order by t.run_at, t._seq
        limit case when lane.passed is null then depth else moonq._most_passed() end
      ) t
      where (t.run_at, t._seq) <= (horizon.run_at, horizon.seq)
        and (lane.passed is null or not lane.passed ? coalesce(t.limit_key, ''))
      order by t.run_at, t._seq limit wanted
    )
    select lanes.*, last.* into level.types, level.queues, shares, level.run_at, level.seq
    from (
      select array_agg(level.types[n]), array_agg(level.queues[n]), array_agg(share)
      from (select n, count(*) as share from next group by n) counted
    ) lanes, (select run_at, _seq from next order by run_at desc, _seq desc limit 1) last;
    exit when not found or depth = wanted or depth > all (shares);
    depth := least(wanted, depth * 4);
  end loop;
end $$;

-- Whether a worker that serves these has nothing left that is due or running.
create or replace function moonq._is_drained(types text[], queues text[]) returns boolean
language plpgsql as $$
declare
  paused text[] := array(select queue from moonq._paused order by queue);
begin
  return not exists (
    select from moonq._lane_heads(types, clock_timestamp()) h
    where h.run_at <= clock_timestamp()
      and (queues is null or h.queue = any (queues)) and h.queue <> all (paused)
  ) and not exists (
    select from moonq.tasks t
    where t.status = 'running' and t.type = any (types)
      and (queues is null or t.queue = any (queues))
  ) and not exists (
    select from moonq.tasks t
    where t.status = 'waiting' and t._wait = 'limit' and t.type = any (types)
      and (queues is null or t.queue = any (queues)) and t.queue <> all (paused)
  ) and not exists (
    select from moonq._reviews where due_at <= clock_timestamp() + interval '50 ms'
  );
end $$;
