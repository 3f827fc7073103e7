-- Turns say where the pending tasks are, so that a claim never reads past those it can't take.
--
-- A lane is the pending tasks of one type, queue, priority and tenant: a range of _tasks_pending.
-- Every pending task is covered by a turn: one that names it, or one for its lane from an earlier
-- place on. Whoever makes a task pending adds a turn, and locks nothing. A spare turn is harmless,
-- and healing adds one that is missing. Only the files in this folder write to _turns.

-- The turn for tasks that have just become pending.
create or replace function moonq._new_turn(
  kind moonq._turn_kind, type text, queue text, priority integer, limit_key text,
  run_at timestamptz, seq bigint
) returns setof moonq._turns language sql stable as $$
  select
    run_at, seq, 0::float8, pg_current_xact_id(),
    case when list = 'later' then 0 else moonq._urgency(priority) end,
    list, kind, priority, type, queue, coalesce(limit_key, ''), ''
  from (
    select case
      when run_at > clock_timestamp() then 'later'
      when (select fair from moonq._types y where y.type = _new_turn.type) then 'arriving'
      else 'plain'
    end::moonq._list as list
    offset 0
  ) chosen
$$;

-- Most transactions insert just one task. This runs at commit, and both writes that task's turn and
-- wakes a worker. So such a transaction pays for one trigger, and not two.
--
-- It also runs when a debounce has replaced a task's payload. A claim may have passed over that
-- task while it was locked. No new turn says which worker should look again, so it wakes them all.
create or replace function moonq._add_turn_at_commit() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  if tg_op = 'INSERT' and new.status = 'pending' then
    insert into moonq._turns
    select *
    from moonq._new_turn(
      'task', new.type, new.queue, new.priority, new.limit_key, new.run_at, new._seq
    );
  end if;

  -- This is here only to save a trigger of its own: see operating/dating.sql.
  if tg_op = 'INSERT' and moonq._is_misdated(new.id, new.created_at) then
    insert into moonq._misdated (task_id, dated_id)
    select id, moonq._id_at(created_at, _seq)
    from moonq.tasks
    where id = new.id;
  end if;

  if moonq._may_notify() and moonq._is_raised(moonq._idle_flag()) then
    if tg_op = 'UPDATE' or current_setting('moonq._rows') <> 'one' then
      ignored := moonq._wake(for_all => tg_op = 'UPDATE');
    elsif new.status = 'pending' and moonq._is_wanted(new.type) then
      ignored := moonq._notify_of(new.type, new.queue);
    end if;
  end if;
  ignored := set_config('moonq._rows', '', true);
  return null;
end $$;

-- This should run once for each transaction, but only row triggers can be deferred. So the
-- condition lets the transaction's first row through, and no other. It keeps count in a setting,
-- which says whether there has been 'one' row or 'many'. Rolling back to a savepoint undoes the
-- setting together with the trigger's event.
drop trigger if exists _at_commit on moonq.tasks;
create constraint trigger _at_commit after insert or update of payload on moonq.tasks
initially deferred for each row when (
  case current_setting('moonq._rows', true)
    when 'many' then false
    when 'one' then set_config('moonq._rows', 'many', true) is null
    else set_config('moonq._rows', 'one', true) is not null
  end
) execute function moonq._add_turn_at_commit();

-- Runs after each INSERT, unless the transaction has inserted only one task so far. It adds one
-- turn for each lane of the statement's tasks. It does that now, unless deferring.sql says to wait.
create or replace function moonq._add_turns_for_inserted() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  with misdated as (
    insert into moonq._misdated (task_id, dated_id)
    select id, moonq._id_at(created_at, _seq)
    from added
    where case
      when created_at = now() and id between (select moonq._id_at(now()))
        and (select moonq._id_at(now() + interval '100 s'))
      then false -- the usual case, and much quicker to tell
      else moonq._is_misdated(id, created_at)
    end
  ), lanes as (
    select
      type, queue, priority, limit_key, min(run_at) as run_at, min(_seq) as seq,
      case when count(*) = 1 then 'task' else 'lane' end::moonq._turn_kind as kind
    from added
    where status = 'pending'
    group by type, queue, priority, limit_key
  ), turns as (
    select turn.*
    from lanes, moonq._new_turn(kind, type, queue, priority, limit_key, run_at, seq) turn
  ), timing as materialized (
    select moonq._is_too_early_for(count(*)) as must_wait
    from lanes
  ), deferred as (
    insert into moonq._deferred_turns
    select * from turns where (select must_wait from timing)
  )
  insert into moonq._turns
  select * from turns where not (select must_wait from timing);

  -- After SET CONSTRAINTS IMMEDIATE, `_at_commit` has already run, before these turns existed. So
  -- the workers have to be woken from here.
  if found and current_setting('moonq._rows', true) = '' then
    perform moonq._wake();
  end if;
  return null;
end $$;

create or replace trigger _inserted after insert on moonq.tasks referencing new table as added
for each statement when (current_setting('moonq._rows', true) is distinct from 'one')
execute function moonq._add_turns_for_inserted();

-- Gives a turn to a task that has become pending, or has moved. One that only moves to a later
-- time needs none: a claim that misses a task at its turn's place looks further along the lane.
create or replace function moonq._add_turn_for_moved() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if old.status <> 'pending'
    or new.run_at < old.run_at
    or (new.type, new.queue, new.priority, new.limit_key, new.expires_at)
      is distinct from (old.type, old.queue, old.priority, old.limit_key, old.expires_at)
  then
    if moonq._is_too_early_for(1) then
      insert into moonq._deferred_turns
      select *
      from moonq._new_turn(
        'task', new.type, new.queue, new.priority, new.limit_key, new.run_at, new._seq
      );
    else
      insert into moonq._turns
      select *
      from moonq._new_turn(
        'task', new.type, new.queue, new.priority, new.limit_key, new.run_at, new._seq
      );
    end if;
  end if;
  return null;
end $$;

-- The condition is short, because every UPDATE of a task has to parse it.
create or replace trigger _moved after update on moonq.tasks for each row
when (new.status = 'pending') execute function moonq._add_turn_for_moved();

-- Gives each of these tasks a turn that covers the rest of its lane too.
create or replace function moonq._add_turns_from(tasks tid[]) returns void
language plpgsql as $$
begin
  insert into moonq._turns
  select turn.*
  from moonq.tasks t, moonq._new_turn('lane', type, queue, priority, limit_key, run_at, _seq) turn
  where t.ctid = any (tasks);
end $$;

-- Adds a reminder for each of these buckets, so that a claim looks at the bucket at that time. The
-- arrays run in step.
create or replace function moonq._add_reminders(
  kind moonq._turn_kind, types text[], queues text[], tenants text[], times timestamptz[]
) returns void language plpgsql as $$
begin
  -- Each gets a different `seq`, so that no two have the same place. A cursor reads on from a
  -- place, and would never get past a great many turns that share one.
  insert into moonq._turns (list, kind, run_at, seq, type, queue, tenant)
  select 'later', kind, coalesce(due_at, clock_timestamp()), -nth, type, queue, tenant
  from unnest(types, queues, tenants, times) with ordinality b (type, queue, tenant, due_at, nth);
end $$;
