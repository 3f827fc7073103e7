-- Rescuing the tasks of workers whose leases have lapsed.

-- Keeps a trace of a worker whose lease has lapsed, and which has lost this many more tasks.
create or replace function moonq._note_death(dead moonq._workers, lost integer) returns void
language plpgsql as $$
begin
  insert into moonq._dead_workers as d (id, name, is_host, started_at, seen_at, lost_tasks)
  values (dead.id, dead.name, dead.is_host, dead.started_at, dead.expires_at - dead.lease, lost)
  on conflict (id) do update
  set seen_at = excluded.seen_at,
    lost_tasks = d.lost_tasks + excluded.lost_tasks;
end $$;

-- Deaths are rare, so the old ones are forgotten at the next, and no chore has to look for them.
create or replace function moonq._forget_old_deaths() returns void
language plpgsql as $$
begin
  delete from moonq._dead_workers
  where ctid = any (array(
    select ctid
    from moonq._dead_workers
    where seen_at < now() - interval '24 hours'
    limit 1000
    for update skip locked
  ));
end $$;

-- Fails the attempts of workers whose leases have lapsed, and returns how many.
--
-- After an outage of the database every lease has lapsed, though the workers are alive. So a lease
-- counts as lost only once the rescuer itself has been in `contact` for as many seconds as a lease
-- lasts, which gives its holder time to renew it. A claim that was made through the module is also
-- lost once the server has been up for that long.
-- Entry point: worker
create or replace function moonq._rescue(contact float8, own_lease float8) returns integer
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment constant timestamptz := clock_timestamp();
  lapsed moonq._workers[];
  dead moonq._workers;
  busy_workers bigint[];
  lost integer;
  rescued integer := 0;
begin
  -- A cancel can commit just as the task's worker leaves. Nobody would ever report that attempt.
  perform moonq._reject_outcomes(array_agg(s.task_id), array_agg(s.token))
  from moonq._stopping s
  where (select true from moonq._workers w where w.id = s.worker) is null
  having count(*) > 0;

  lapsed := array(
    select w
    from moonq._workers w
    where w.expires_at < moment
      and (
        contact >= least(extract(epoch from w.lease), own_lease)
        or not w.is_host and moment > pg_postmaster_start_time() + w.lease
      )
    limit 1000
    for update skip locked
  );
  if lapsed = '{}' then
    return 0;
  end if;

  busy_workers := array(
    select _worker from moonq.tasks where status = 'running'
    union
    select worker from moonq._stopping
  );
  perform moonq._forget_old_deaths();
  foreach dead in array lapsed loop
    exit when rescued > 0 and moonq._is_out_of_time(moment);
    if dead.id = any (busy_workers) then
      perform moonq._note_lost_together(dead.id);
      lost := moonq._end_attempts(dead.id, null, 'lost');
      rescued := rescued + lost;
      perform moonq._note_death(dead, lost) where lost > 0 or dead.is_host;
      -- The lease stays while any of its tasks does, so that the next sweep tries again.
      continue when exists (select from moonq.tasks where status = 'running' and _worker = dead.id);
    elsif dead.is_host then -- the lease of a module's claim may simply be left to lapse
      perform moonq._note_death(dead, 0);
    end if;
    delete from moonq._workers where id = dead.id;
  end loop;
  return rescued;
end $$;
