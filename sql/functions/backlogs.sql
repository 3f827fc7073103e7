-- The tasks of tenants that are at a per-key limit.
--
-- They are mixed in with the other tenants', so they are parked as `waiting`, and come back a few
-- at a time as the tenant has room. But parking a task costs as much as running it, and nobody must
-- wait for that. So a claim parks only the tasks that it was refused, and notes in _backlogs that
-- their tenant may have more. Claims pass over those, and sweeps park them a batch at a time.
--
-- A tenant with parked tasks or a note always has a review to come, which ends both if it has room.

-- The notes, as { type: { queue: { tenant: true } } }, or null.
create or replace function moonq._read_backlogs() returns jsonb
language plpgsql as $$
begin
  return jsonb_object_agg(type, queues) from (
    select type, jsonb_object_agg(queue, tenants) as queues from (
      select type, queue, jsonb_object_agg(limit_key, true) as tenants
      from moonq._backlogs group by type, queue
    ) lanes group by type
  ) types;
end $$;

-- How many tasks one claim reads of a lane with a backlog.
create or replace function moonq._most_passed() returns integer
language sql immutable as 'select 2500';

-- The `_wait` of a task that is pending again, at its old place, where claims may have passed.
create or replace function moonq._back() returns text
language sql stable as $$ select 'over' from moonq._limits where per_key limit 1 $$;

-- Moves a level past a stretch that had nothing to claim. Each survey leads a claimer back to the
-- start of a backlog, so a busy one remembers how far it has passed, and leaps there again.
--
-- It lands before any task of a lane without a backlog, and any that has come back. It does miss
-- others, such as late commits, so it forgets after about fifty times what passing took.
create or replace function moonq._pass(
  inout level moonq._level, lanes moonq._lane[], horizon moonq._position, moment timestamptz
) language plpgsql as $$
begin
  if (level.passed > horizon) is not true then
    level.reached := horizon;
    level.passed := horizon;
    level.passed_until := coalesce(level.passed_until, moment) + interval '100 ms';
    return;
  end if;
  level.reached := greatest(horizon, least(level.passed, (
    select (next_task.run_at, next_task.seq - 1)::moonq._position
    from unnest(lanes) lane, moonq._nth_next(lane, level.priority, moment, 1) next_task
    where lane.passed is null order by 1 limit 1
  ), (
    select (t.run_at, t._seq - 1)::moonq._position from unnest(lanes) lane, lateral (
      select t.run_at, t._seq from moonq.tasks t
      where t._wait = 'over' and t.status is not distinct from 'pending'
        and t.type = lane.type and t.queue = lane.queue and t.priority = level.priority
        and (t.run_at, t._seq) > (horizon.run_at, horizon.seq)
        and not lane.passed ? coalesce(t.limit_key, '')
      order by t.run_at, t._seq limit 1
    ) t
    where lane.passed is not null order by 1 limit 1
  )));
end $$;

-- pending -> waiting, for locked tasks.
create or replace function moonq._park(places tid[]) returns void
language plpgsql as $$
begin
  with parked as (
    update moonq.tasks set status = 'waiting', _wait = 'limit' where ctid = any (places)
    returning limit_key
  )
  insert into moonq._tenant_reviews (limit_key) select distinct coalesce(limit_key, '') from parked;
end $$;

-- Parks locked tasks that a per-key limit refused. `more` says that due tasks lie behind them.
create or replace function moonq._park_refused(places tid[], more boolean) returns void
language plpgsql as $$
begin
  insert into moonq._backlogs (type, queue, limit_key)
  select distinct type, queue, coalesce(limit_key, '') from moonq.tasks
  where more and ctid = any (places);
  perform moonq._park(places);
end $$;

-- Parks a batch of the tasks that claims are passing over. Returns whether it found any.
-- It looks only near the head of each lane: a backlog further on is noted when claims get there.
create or replace function moonq._park_backlogs() returns boolean
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  batch constant integer := 2000;
  room integer := batch;
  noted record;
  places tid[];
begin
  for noted in
    select type, queue, jsonb_object_agg(limit_key, true) as tenants, array_agg(ctid) as notes
    from moonq._backlogs group by type, queue
  loop
    places := array(
      select ctid from moonq.tasks where ctid = any (array(
        select t.ctid from moonq._lane_heads(array[noted.type], moment) h, lateral (
          select t.ctid, t.limit_key from moonq.tasks t
          where t.status = 'pending' and t.type = h.type and t.queue = h.queue
            and t.priority = h.priority and t.run_at <= moment
          order by t.run_at, t._seq limit 20000
        ) t
        where h.queue = noted.queue and noted.tenants ? coalesce(t.limit_key, '') limit room
      )) and status is not distinct from 'pending' for no key update skip locked
    );
    perform moonq._park(places), moonq._wake();
    room := room - cardinality(places);
    exit when room = 0;
    delete from moonq._backlogs where ctid = any (array(
      select ctid from moonq._backlogs where ctid = any (noted.notes) for update skip locked
    ));
  end loop;
  return room < batch;
end $$;

-- Brings back as many of a tenant's parked tasks as it has room for. Returns when to look again.
create or replace function moonq._unpark_tenant(tenant text) returns timestamptz
language plpgsql as $$
declare
  lane record := row('', '');
  after_type text := '';
  after_queue text := '';
  space record;
  again timestamptz;
  still_full tid[] := '{}';
begin
  loop
    select type, queue into lane from moonq.tasks
    where status = 'waiting' and _wait = 'limit' and coalesce(limit_key, '') = tenant
      and (type, queue) > (after_type, after_queue)
    order by type, queue limit 1;
    exit when not found;
    after_type := lane.type;
    after_queue := lane.queue;

    select coalesce(min(r.room), 2000) as room, max(r.opens_at) as opens_at into space
    from moonq._limits_on(lane.type, lane.queue, tenant) rule, moonq._room(rule, tenant) r
    where rule.per_key;
    update moonq.tasks set status = 'pending', _wait = 'over' where ctid = any (array(
      select ctid from moonq.tasks
      where status = 'waiting' and _wait = 'limit' and coalesce(limit_key, '') = tenant
        and type = lane.type and queue = lane.queue
      order by priority desc, run_at, _seq limit least(greatest(space.room, 0), 2000)
      for no key update skip locked
    ));
    if space.room <= 0 then
      still_full := still_full || array(
        select ctid from moonq._backlogs
        where limit_key = tenant and type = lane.type and queue = lane.queue
      );
    end if;
    -- Those that came back may yet be cancelled or paused, and then nothing would say so.
    again := least(again, coalesce(space.opens_at, clock_timestamp() + interval '1 s'));
  end loop;
  delete from moonq._backlogs where limit_key = tenant and ctid <> all (still_full);
  return again;
end $$;

-- Resolves a batch of the tenants' reviews. Returns when the next is due.
create or replace function moonq._unpark() returns timestamptz
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  next_due timestamptz := (select min(due_at) from moonq._tenant_reviews);
  tenants text[];
begin
  if (next_due <= moment) is not true then
    return next_due;
  end if;
  perform pg_advisory_xact_lock(moonq._lock_space(), 1);
  tenants := array(
    select distinct limit_key from (
      select limit_key from moonq._tenant_reviews where due_at <= moment order by due_at limit 200
    ) due
  );
  delete from moonq._tenant_reviews where limit_key = any (tenants);
  insert into moonq._tenant_reviews
  select tenant, again from unnest(tenants) tenant, moonq._unpark_tenant(tenant) again
  where again is not null;
  perform moonq._wake();
  return (select min(due_at) from moonq._tenant_reviews);
end $$;
