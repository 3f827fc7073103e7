-- Healing the turns that are spare or stale. See healing.sql.
--
-- Claims get rid of those as they go, but only in the lanes that some worker serves. The others
-- would grow for ever, and every new worker would have to read past them.

-- Of these turns, replaces each lane's with one if it has several in a list, or if its one is not
-- at a pending task. The new turn keeps their rank. Returns how many are gone.
--
-- A turn that waited for a limit goes back to the claims, which make it wait again. Only they hold
-- the limits' lock, and without it the turn could join a bucket that has just let its last one go.
create or replace function moonq._merge_turns(turns tid[]) returns integer
language plpgsql as $$
declare
  request moonq._request;
  lanes moonq._lane[];
  replaced record;
begin
  with grouped as (
    select
      priority, type, queue, tenant, list,
      max(rank) as rank,
      min(run_at) as run_at,
      min(seq) as seq,
      array_agg(ctid) as turns
    from moonq._turns
    where ctid = any (turns) and kind in ('task', 'lane') and list <> 'locked'
    group by priority, type, queue, tenant, list, holder
  )
  select array_agg((
    (moonq._urgency(priority), rank, run_at, seq), priority, type, queue, tenant, grouped.turns,
    false, (select fair from moonq._types y where y.type = grouped.type) is true,
    null, null, null, null, null, null, null, null, null
  )::moonq._lane)
  into lanes
  from grouped
  where cardinality(grouped.turns) > 1 or not exists (
    select
    from moonq.tasks t
    where t.status = 'pending'
      and (t.type, t.queue, t.priority) = (grouped.type, grouped.queue, grouped.priority)
      and coalesce(t.limit_key, '') = grouped.tenant
      and (t.run_at, t._seq) = (grouped.run_at, grouped.seq)
    offset 0
  );
  if lanes is null then
    return 0;
  end if;

  request.moment := clock_timestamp();
  replaced := moonq._replace_turns(lanes, request);
  -- A claim may have passed over the old turns while they were locked.
  perform moonq._wake();
  return cardinality(moonq._turns_of(lanes)) - coalesce(cardinality(replaced.added), 0);
end $$;

-- Of these turns, drops the reminders and folds that stand for nothing, and the reminders that no
-- worker has come to in a minute. If one of those is still needed, the walk over the lanes adds it.
create or replace function moonq._drop_idle_turns(turns tid[]) returns void
language plpgsql as $$
begin
  perform moonq._drop_turns(array_agg(ctid))
  from moonq._turns turn
  where ctid = any (turns) and case
    when list = 'later' and (urgency, rank) <> (0, 0) then true -- it would never fall due
    when kind = 'fold' then not exists (
      select
      from moonq._turns
      where list = 'folded'
        and holder = moonq._fold_name(turn.type, turn.tenant)
        and urgency = turn.urgency
      offset 0
    )
    when kind in ('task', 'lane') then false
    when list = 'later' then run_at < now() - interval '1 minute'
    else not exists (
      select from moonq._any_limited_turn(moonq._bucket_name(type, queue, tenant)) offset 0
    )
  end
  having count(*) > 0;
end $$;

-- A walk over the table of turns, in the order of its pages, so that dead rows can't make a step
-- slow. While most of a batch turns out to be spare, it takes up to ten.
create or replace function moonq._heal_turns(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  pages constant integer := 500;
  reached tid := coalesce(place #>> '{}', '(0,0)');
  bound tid;
  turns tid[];
begin
  for step in 1..10 loop
    bound := format('(%s,0)', (reached::text::point)[0] + pages);
    turns := array(
      select ctid from moonq._turns where ctid > reached and ctid < bound limit batch
    );
    reached := coalesce(turns[batch], bound);
    exit when turns = '{}';
    perform moonq._drop_idle_turns(turns);
    exit when moonq._merge_turns(turns) < batch / 2 or moonq._time_limit() is not null;
  end loop;

  return case
    when (reached::text::point)[0] * current_setting('block_size')::integer
      < pg_relation_size('moonq._turns')
    then to_jsonb(reached::text)
  end;
end $$;
