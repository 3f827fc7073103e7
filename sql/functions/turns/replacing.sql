-- Replacing the turns that a round has used.
--
-- A turn commits together with its tasks. So once a claim has seen a turn, its later statements see
-- every task that the turn covers. That is why it can delete the turn, and safely work out from
-- `tasks` what the lane has left.

-- Deletes turns, except those that another transaction has locked, which it returns. That
-- transaction is replacing them itself. Waiting for it would stop this claim, and could deadlock.
create or replace function moonq._drop_turns(turns tid[], out passed tid[])
language plpgsql as $$
declare
  dropped integer;
begin
  delete from moonq._turns
  where ctid = any (array(
    select ctid from moonq._turns where ctid = any (turns) for update skip locked
  ));
  get diagnostics dropped = row_count;
  if dropped < cardinality(turns) then
    select array_agg(ctid) into passed from moonq._turns where ctid = any (turns);
  end if;
end $$;

-- The turn for a lane whose first task is at `run_at` and `seq`.
create or replace function moonq._next_turn(
  lane moonq._lane, run_at timestamptz, seq bigint, is_due boolean
) returns setof moonq._turns language sql stable as $$
  select
    run_at,
    seq,
    case when list in ('fair', 'limited_fair') then (lane.place).rank else 0 end,
    pg_current_xact_id(),
    case when is_due then moonq._urgency(lane.priority) else 0 end,
    list,
    case when lane.is_fold then 'fold' else 'lane' end::moonq._turn_kind,
    lane.priority,
    lane.type,
    lane.queue,
    lane.tenant,
    case
      when list = 'folded' then moonq._fold_name(lane.type, lane.tenant)
      when list in ('limited', 'limited_fair') then lane.holder
      else ''
    end
  from (
    select case
      when not is_due then 'later'
      when lane.is_crowded then 'folded'
      when lane.holder is not null and lane.is_fair then 'limited_fair'
      when lane.holder is not null then 'limited'
      when not lane.is_fair then 'plain'
      when (lane.place).rank = 0 then 'arriving'
      else 'fair'
    end::moonq._list as list
    offset 0
  ) chosen
$$;

-- Adds a turn for the first task that each lane has left, other than the `skipped` ones.
create or replace function moonq._add_next_turns(
  lanes moonq._lane[], request moonq._request, skipped tid[], out added tid[]
) language plpgsql as $$
begin
  with next_turns as (
    select turn.*
    from unnest(lanes) lane,
      lateral (
        select (lane.place).run_at, (lane.place).seq, true as is_due
        where lane.is_fold
        union all
        select run_at, seq, is_due
        from moonq._lane_tasks(lane, request)
        where skipped is null or ctid not in (select unnest(skipped))
        limit 1
      ) first,
      moonq._next_turn(lane, first.run_at, first.seq, first.is_due) turn
  ), inserted as (
    insert into moonq._turns
    select *
    from next_turns next
    -- If the lane's next task is in the future and has a turn already, add none. Otherwise each
    -- claim of the lane would add another. But don't rely on a turn that is due within a second,
    -- because another claim may be deleting it right now.
    where next.list <> 'later' or next.run_at < request.moment + interval '1 s' or not exists (
      select
      from moonq._turns t
      where (t.list, t.holder, t.urgency, t.rank) = ('later', '', 0, 0)
        and (t.run_at, t.seq) = (next.run_at, next.seq)
        and (t.type, t.queue, t.priority, t.tenant)
          is not distinct from (next.type, next.queue, next.priority, next.tenant)
      offset 0
    )
    returning ctid
  )
  select array_agg(ctid) into added from inserted;
end $$;

-- Replaces the lanes' turns with one turn for what each lane has left. The `passed` turns are to be
-- left alone for the rest of the claim.
--
-- Whoever has locked the `locked_tasks` may leave them pending. So a lane that has any gets two
-- turns. The first covers the locked tasks, and is passed. The second begins behind them, so that
-- this claim can go on.
create or replace function moonq._replace_turns(
  lanes moonq._lane[], request moonq._request, locked_tasks tid[] default null,
  out passed tid[], out added tid[]
) language plpgsql as $$
declare
  -- Other claims never hold this many tasks at once, so it must be a long transaction. The claim
  -- then stops looking behind the locked tasks: see locked.sql.
  hopeless constant integer := 5000;
begin
  passed := moonq._drop_turns(
    case when cardinality(lanes) = 1 then (lanes[1]).turns else moonq._turns_of(lanes) end
  );
  if locked_tasks is not null then
    passed := passed || moonq._add_next_turns(
      array(select lane from unnest(lanes) lane where has_locked_tasks), request, null
    );
    if request.locked_tasks >= hopeless then
      lanes := array(select lane from unnest(lanes) lane where has_locked_tasks is not true);
    end if;
  end if;
  added := moonq._add_next_turns(lanes, request, locked_tasks);
end $$;

create or replace function moonq._turns_of(lanes moonq._lane[]) returns tid[]
language plpgsql as $$
begin
  return array(select unnest(turns) from unnest(lanes));
end $$;

-- For a type that has become fair, or ceased to be. Sends the turns of its tasks and lanes back to
-- the list 'later', from which claims move each to the list where it now belongs.
create or replace function moonq._unsort_turns(type text) returns void
language plpgsql as $$
begin
  update moonq._turns
  set list = 'later', holder = '', urgency = 0, rank = 0, author = default
  where ctid = any (array(
    select ctid
    from moonq._turns t
    where t.list <> 'later' and t.type = _unsort_turns.type and t.kind in ('task', 'lane')
    for update skip locked
  ));
end $$;
