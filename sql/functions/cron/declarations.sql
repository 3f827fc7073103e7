-- What each host declares, and whose declarations count. in_force.sql merges those that do.
--
-- A host's declarations count while it is live. Taking, renewing or ending a lease does not touch
-- them, so that a heartbeat never waits for their lock. Instead, each sweep compares the
-- declarations with the leases. A host that has lost its lease keeps its row, and so its place in
-- the order of loading, in case it comes back.

-- Whether the worker has said that it won't come back: see `_withdraw`.
create or replace function moonq._has_withdrawn(d moonq._declarations) returns boolean
language sql immutable as $$ select d.live_until = '-infinity' $$;

-- A worker is live while it has a lease, and for a while after it has loaded its handlers. After a
-- restart of the server, a worker that was there before gets one more lease to get back in touch.
create or replace function moonq._is_live(d moonq._declarations) returns boolean
language plpgsql as $$
begin
  return d.live_until > clock_timestamp() or exists (
    select
    from moonq._workers w
    where w.id = d.worker
      and (
        w.expires_at > clock_timestamp()
        or pg_postmaster_start_time() between greatest(w.started_at, now() - w.lease) and now()
      )
  );
end $$;

-- After an outage every lease has expired, and the first host back must not drop the declarations
-- of the others. So with `waits_for_rescue`, they hold until a rescuer has ended their leases.
create or replace function moonq._should_count(d moonq._declarations, waits_for_rescue boolean)
returns boolean
language plpgsql as $$
begin
  return not moonq._has_withdrawn(d) and (
    moonq._is_live(d)
    or waits_for_rescue and d.in_force and exists (select from moonq._workers where id = d.worker)
  );
end $$;

-- Notes whose declarations count now, and puts those in force. The caller holds the lock on
-- declarations.
create or replace function moonq._recount_hosts(waits_for_rescue boolean) returns void
language plpgsql as $$
begin
  update moonq._declarations d
  set in_force = not in_force,
    lapsed_at = case when in_force then now() end
  where in_force <> moonq._should_count(d, waits_for_rescue);

  delete from moonq._declarations d
  where not in_force
    and (moonq._has_withdrawn(d) or lapsed_at < now() - interval '30 days');

  perform moonq._derive_types();
end $$;

-- Catches up with hosts that have left, lapsed or come back. If the lock is taken or something
-- fails, that is left to the next sweep.
create or replace function moonq._follow_hosts() returns void
language plpgsql as $$
begin
  if exists (select from moonq._declarations d where in_force <> moonq._should_count(d, true)) then
    if pg_try_advisory_xact_lock(moonq._lock_space(), moonq._declarations_key()) then
      perform moonq._recount_hosts(true);
    end if;
  end if;
exception when others then
  raise warning 'moonq: could not bring the declarations up to date: %', sqlerrm;
end $$;

-- Refuses a bad declaration while its host loads, and names the handler's file. Otherwise it would
-- be found much later, by the outcome or the publisher that uses it.
create or replace function moonq._check_handler(handler jsonb) returns void
language plpgsql as $$
begin
  perform moonq._check_text(key, value)
  from jsonb_each_text(handler)
  where key in ('type', 'on_error', 'on_cancel', 'on_failure');

  perform moonq._check_text('topic', topic)
  from jsonb_array_elements_text(handler -> 'topics') topic;

  perform moonq._parse_rate(rule ->> 'rate')
  from jsonb_array_elements(handler -> 'limits') rule
  where rule ? 'rate';

  perform moonq._check_retention(make_interval(secs => value::float8))
  from jsonb_each(handler -> 'retention');

  if handler ? 'cron' then
    perform moonq._checked_schedule(
      moonq._declared_schedule(handler ->> 'type', handler -> 'cron')
    );
  end if;
exception when invalid_parameter_value then
  raise invalid_parameter_value
  using message = format('%s: %s', handler ->> 'source', regexp_replace(sqlerrm, '^moonq: ', ''));
end $$;

-- Replaces a worker's declarations with those of `handlers`, as handler/declarations.lua encodes
-- them. The worker counts as live for `lease` seconds, and after that while it has a lease.
-- Entry point: worker
create or replace function moonq._declare(
  handlers jsonb, worker bigint default 0, lease float8 default 15
) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._check_handler(handler)
  from jsonb_array_elements(handlers) handler;

  perform pg_advisory_xact_lock(moonq._lock_space(), moonq._declarations_key());

  delete from moonq._declarations d
  where d.worker = _declare.worker;

  insert into moonq._declarations (worker, load_number, handlers, live_until, in_force)
  select _declare.worker,
    coalesce(max(d.load_number), 0) + 1,
    _declare.handlers,
    clock_timestamp() + make_interval(secs => lease),
    true
  from moonq._declarations d;

  perform moonq._recount_hosts(false);
end $$;

-- Keeps a worker live for another `lease` seconds. This is for q:work, which has no lease between
-- its tasks. Unlike `_declare`, it does not make the worker the last to have loaded.
-- Entry point: worker
create or replace function moonq._keep_declared(worker bigint, lease float8) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  update moonq._declarations d
  set live_until = clock_timestamp() + make_interval(secs => lease)
  where d.worker = _keep_declared.worker;
end $$;

-- Ends the declarations of a worker that won't come back. They end even if its lease lingers, as it
-- does when one of its tasks was locked and could not be given back.
-- Entry point: worker
create or replace function moonq._withdraw(worker bigint) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  update moonq._declarations d
  set live_until = '-infinity'
  where d.worker = _withdraw.worker;

  perform moonq._follow_hosts();
end $$;

-- Removes what was last declared for a type that no live host serves. Returns whether it was known.
-- Entry point: admin
create or replace function moonq.forget(type text) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  known moonq._types;
begin
  perform moonq._check_text('type', type);
  perform pg_advisory_xact_lock(moonq._lock_space(), moonq._declarations_key());
  perform moonq._recount_hosts(false);

  select * into known
  from moonq._types t
  where t.type = forget.type;
  if not found then
    return false;
  elsif known.unserved_since is null then
    perform moonq._refuse(
      'a live host serves "%s": remove its handler, and reload or stop the host first', type
    );
  end if;

  -- A handler that declares nothing removes the type's limits, its retention and its schedule.
  perform moonq._put_in_force(jsonb_build_object('type', type));
  delete from moonq._types t where t.type = forget.type;
  delete from moonq._schedule_tasks t where t.name = forget.type and t.declared;
  return true;
end $$;
