-- Which of the lanes' tasks come next. Nothing here locks or writes.

-- A lane's pending tasks in order, from its place on. Compression is guessed to save 16 times.
create or replace function moonq._lane_tasks(lane moonq._lane, request moonq._request)
returns table (ctid tid, run_at timestamptz, seq bigint, due bool, may_prefetch bool, size float8)
language sql stable as $$
  select t.ctid, t.run_at, t._seq, t.run_at <= request.moment,
    lane.is_quick and t._suspect is null and (t.expires_at <= request.safe_expiry) is not true
      and t.attempt < coalesce(t.max_attempts, lane.attempts) - 1,
    pg_column_size(t.payload) * (1 + 15 * num_nonnulls(pg_column_compression(t.payload)))::float8
  from moonq.tasks t
  where t.status = 'pending' and t.type = lane.type and t.queue = lane.queue
    and t.priority = lane.priority and coalesce(t.limit_key, '') = lane.tenant
    and (t.run_at, t._seq) >= ((lane.place).run_at, (lane.place).seq)
    and (t.expires_at <= request.moment) is not true
  order by t.run_at, t._seq
$$;

-- Up to `reach` due tasks in the order of priority, run_at and enqueueing, none after `horizon`.
-- Each lane is read only a little beyond an even share, so the order is sure only as far as the
-- first lane that has used that up. If this is too soon, the lanes that matter are read deeper.
create or replace function moonq._choose_in_order(
  lanes moonq._lane[], horizon moonq._place, request moonq._request, reach integer,
  spare float8 default 1.25, out choice moonq._choice
) language plpgsql as $$
declare
  sure integer;
begin
  select array_agg(ctid), array_agg(n), array_agg(may_prefetch), sum(size), array_agg(is_last)
  into choice from (
    select t.* from (
      select priority, array_agg(ordinality::int) as numbers,
        ceil(least(reach, spare * reach / count(*) + 1)) as depth
      from unnest(lanes) with ordinality where (room <= 0) is not true
      group by priority order by priority desc
    ) level, lateral (
      select t.*, n from unnest(numbers) n, lateral (
        select *, row_number() over (rows current row) = depth as is_last
        from moonq._lane_tasks(lanes[n], request) limit least(depth, (lanes[n]).room)
      ) t
      where due and ((~priority, 0, run_at, seq)
        > (horizon.urgency, horizon.rank, horizon.run_at, horizon.seq)) is not true
      order by run_at, seq limit reach
    ) t limit reach
  ) t;
  sure := array_position(choice.is_last, true);
  choice.tasks := coalesce(choice.tasks[:sure], choice.tasks);
  if sure < reach / 2 then
    lanes := lanes[:(select max(n) from unnest(choice.lanes) n)];
    choice := moonq._choose_in_order(lanes, horizon, request, reach, 3 * spare);
  end if;
end $$;
