-- Leases, by which a worker keeps its tasks. upkeep/rescue.sql deals with those that lapse.

-- Takes or renews a lease.
--   voided    the last claim that the worker gave up on, which must not land under a new lease
--   is_new    the worker had no lease: if it thought that it had, it has lost all of its tasks
--   stopping  the tasks whose handlers it should stop
-- Entry point: worker
create or replace function moonq._beat(
  worker bigint, name text, is_host boolean, types text[], queues text[], concurrency integer,
  listening boolean, lease float8, voided bigint default 0,
  out is_new boolean, out stopping uuid[], out breaking_version integer
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  length constant interval := make_interval(secs => lease);
begin
  update moonq._workers w
  set expires_at = clock_timestamp() + length,
    types = _beat.types,
    listening = _beat.listening
  where w.id = worker;

  is_new := not found;
  if is_new then
    perform moonq._mend_crowded_lines() where is_host;
    insert into moonq._workers (
      id, name, is_host, types, queues, concurrency, listening,
      lease, expires_at, void_token
    ) values (
      worker, name, is_host, types, queues, concurrency, listening,
      length, clock_timestamp() + length, voided
    );
  end if;

  stopping := array(select s.task_id from moonq._stopping s where s.worker = _beat.worker);
  breaking_version := (select coalesce(max(version), 0) from moonq._migrations where breaking);
end $$;

-- Renews the lease of a claim that was made through the module. It raises if the claim is lost.
-- Entry point: worker
create or replace function moonq._renew(task uuid, token bigint) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  update moonq._workers
  set expires_at = clock_timestamp() + lease
  where id = (select _worker from moonq.tasks where id = task and _token = token);

  perform moonq._hold(task, token);
end $$;

-- Raises unless the worker's lease is live and this claim has not been voided. Returns the lease's
-- length.
create or replace function moonq._check_lease(worker bigint, token bigint) returns interval
language plpgsql as $$
declare
  length interval;
begin
  -- Whoever ends the lease or voids the claim has to see the tasks that the claim starts. This lock
  -- makes them wait for its commit. It does not hold up a renewal.
  perform from moonq._workers
  where id = worker
  for key share;

  -- This is a separate statement, so that it sees a voiding that the lock had to wait for.
  select lease into length
  from moonq._workers
  where id = worker
    and void_token < token
    and expires_at > clock_timestamp();

  if not found then
    raise sqlstate 'MQ001' using message = 'the lease lapsed before the claim was made';
  end if;
  return length;
end $$;

-- Ends the attempts of running tasks that the caller has locked, and returns their ids.
create or replace function moonq._give_verdict(places tid[], verdict text) returns text[]
language plpgsql as $$
declare
  ids uuid[];
  outcomes jsonb;
begin
  select array_agg(t.id), jsonb_agg(jsonb_build_object(
    'id', t.id,
    'token', t._token,
    'verdict', verdict,
    'message', (
      select format('worker %s stopped renewing its lease', w.name)
      from moonq._workers w
      where verdict = 'lost'
        and w.id = t._worker
    )
  ))
  into ids, outcomes
  from moonq.tasks t
  where t.ctid = any (places);

  perform moonq._settle(outcomes);

  -- The worker may yet send an outcome of its own. If the task kept its token, that outcome would
  -- be taken for a repeat of this one, and the worker would not be told that it had lost the task.
  update moonq.tasks
  set _token = null
  where id = any (ids);
  return ids;
end $$;

-- Compares the tasks that a host holds, `ids`, with those that the database says it is running.
-- The two can differ after a failover to a standby that lagged.
--   forgotten  how many are running here but not on the host; they are failed as lost
--   strays     those that the host holds, but whose claim was undone or has since ended
-- Entry point: worker
create or replace function moonq._audit(
  worker bigint, ids uuid[], tokens bigint[], out forgotten integer, out strays uuid[]
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  outcomes jsonb;
begin
  with not_on_host as (
    select id, _token
    from moonq.tasks
    where status = 'running'
      and _worker = worker
    except
    select unnest(ids), unnest(tokens)
  )
  select count(*), jsonb_agg(jsonb_build_object(
    'id', id,
    'token', _token,
    'verdict', 'lost',
    'message', 'the database lost its outcome, as in a failover to a standby that lagged'
  ))
  into forgotten, outcomes
  from not_on_host;

  if forgotten > 0 then
    perform moonq._settle(outcomes);
  end if;

  strays := array(
    select unnest(ids)
    except
    select o.id
    from unnest(ids, tokens) o (id, token)
    where (select t._token from moonq.tasks t where t.id = o.id) = o.token
  );
end $$;
