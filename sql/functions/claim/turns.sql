-- Turns say where the pending tasks are, so that a claim never reads past those it can't take.
--
-- A lane is the pending tasks of one type, queue, priority and tenant: a range of _tasks_pending.
-- Every pending task has a turn in its lane, at or before its own place. Whoever makes a task
-- pending adds one, and locks nothing; a spare turn is harmless. A claim takes the first turns,
-- starts their tasks, and replaces them with one for what each lane has left.

-- A fair lane's turn starts in the list for later. The claim that moves it on gives it a rank.
create or replace function moonq._new_turn(
  type text, queue text, priority integer, limit_key text, run_at timestamptz, seq bigint
) returns setof moonq._turns language sql stable as $$
  select 2::bigint * later::int, (not later)::int * ~priority, 0::float8, run_at, seq,
    pg_current_xact_id(), priority, type, queue, coalesce(limit_key, '')
  from (select run_at > clock_timestamp() or exists (
    select from moonq._types y where y.type = _new_turn.type and fair
  ) offset 0) is_for (later)
$$;

create or replace function moonq._became_pending() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if tg_level = 'STATEMENT' then
    insert into moonq._turns select turn.* from (
      select type, queue, priority, limit_key, min(run_at) as run_at, min(_seq) as seq
      from added where status = 'pending' group by type, queue, priority, limit_key
    ) lane, moonq._new_turn(type, queue, priority, limit_key, run_at, seq) turn;
    -- With constraints set immediate, _at_commit has already run, and found no turn.
    if found and current_setting('moonq._will_wake', true) = '' then
      perform moonq._wake();
    end if;
  elsif old.status <> 'pending' or new.run_at < old.run_at
    or (new.type, new.queue, new.priority, new.limit_key, new.expires_at)
      is distinct from (old.type, old.queue, old.priority, old.limit_key, old.expires_at)
  then
    insert into moonq._turns select *
    from moonq._new_turn(new.type, new.queue, new.priority, new.limit_key, new.run_at, new._seq);
  end if;
  return null;
end $$;

create or replace trigger _inserted after insert on moonq.tasks referencing new table as added
for each statement execute function moonq._became_pending();

-- The condition is short, because every UPDATE of a task has to parse it.
create or replace trigger _moved after update on moonq.tasks for each row
when (new.status = 'pending') execute function moonq._became_pending();

-- Groups turns by lane, in order.
create or replace function moonq._lanes_of(turns moonq._turn[], request moonq._request)
returns moonq._lane[] language plpgsql as $$
begin
  return array(
    select (
      (~priority, max((place).rank), min((place).run_at), min((place).seq)),
      priority, type, queue, tenant, array_agg(ctid),
      request.attempts[array_position(request.types, type)], type = any (request.quick_types),
      null, null, null
    )::moonq._lane
    from unnest(turns) where priority is not null group by priority, type, queue, tenant
    order by priority desc, max((place).rank), min((place).run_at), min((place).seq)
  );
end $$;

-- Adds a turn for the first task that each lane has left, other than those that were `passed`.
create or replace function moonq._add_turns(
  lanes moonq._lane[], request moonq._request, passed tid[], out added tid[]
) language plpgsql as $$
begin
  with inserted as (
    insert into moonq._turns (list, urgency, rank, run_at, seq, priority, type, queue, tenant)
    select next.*, priority, type, queue, tenant from unnest(lanes) lane, lateral (
      select case when due then coalesce(waiting_list, sign((place).rank)::int) else 2 end,
        due::int * ~priority, due::int * (place).rank, run_at, seq
      from moonq._lane_tasks(lane, request) where ctid <> all (passed) limit 1
    ) next (list, urgency, rank, run_at, seq)
    -- A future task keeps the turn that it has, or each claim of its lane would add another.
    where next.list <> 2 or (
      select true from moonq._turns t
      where (t.list, t.urgency, t.rank, t.run_at, t.seq) = (2, 0, 0, next.run_at, next.seq)
        and (t.type, t.queue, t.priority, t.tenant)
          is not distinct from (lane.type, lane.queue, lane.priority, lane.tenant)
      limit 1 for key share skip locked
    ) is null returning ctid
  )
  select array_agg(ctid) into added from inserted;
end $$;

-- The tasks are read in a later statement than the deletion, which therefore sees every task that
-- the old turns stood for. A locked task that was `passed` may stay pending, so its lane gets a
-- second turn. That is to be `ignored` in this claim, as are the turns that another has locked.
create or replace function moonq._replace_turns(
  lanes moonq._lane[], request moonq._request, passed tid[], out ignored tid[], out has_added bool
) language plpgsql as $$
begin
  with old as (select unnest(turns) as turn from unnest(lanes)), deleted as (
    delete from moonq._turns where ctid = any (array(
      select ctid from moonq._turns where ctid = any (array(table old)) for update skip locked
    )) returning ctid
  )
  select array(table old except table deleted) into ignored;
  has_added := moonq._add_turns(lanes, request, passed) is not null or passed <> '{}';
  ignored := ignored || case when passed <> '{}' then moonq._add_turns(lanes, request, '{}') end;
end $$;
