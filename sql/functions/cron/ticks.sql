-- Firing schedules.

-- An interval's ticks are its multiples since 1970, so they don't depend on when it was added.
create or replace function moonq._next_tick(s moonq._schedules, after timestamptz)
returns timestamptz language plpgsql stable as $$
begin
  if s.every is not null then
    return date_bin(s.every, after, timestamptz 'epoch') + s.every;
  end if;
  return moonq._cron_next(s.cron, s.timezone, after);
end $$;

-- The latest tick that is due at `moment`, and the tick that follows it. An interval is counted
-- from its stored tick and not from 1970, because moonq.testing moves that tick to let time pass.
create or replace function moonq._due_tick(
  s moonq._schedules, moment timestamptz, out tick timestamptz, out following timestamptz
) language plpgsql stable as $$
declare
  since constant timestamptz := coalesce(s.missed_at, s.next_at);
begin
  if s.every is not null then
    tick := date_bin(s.every, moment, since);
    following := tick + s.every;
  else
    tick := moonq._cron_latest(s.cron, s.timezone, since, moment);
    following := moonq._next_tick(s, moment);
  end if;
end $$;

-- Enqueues a schedule's task, and remembers it as the latest that a tick, or a person, has started.
create or replace function moonq._enqueue_scheduled(
  s moonq._schedules, tick timestamptz, by_hand boolean
) returns uuid
language plpgsql as $$
declare
  new_id uuid;
begin
  insert into moonq.tasks (
    type, payload, queue, run_at, priority, max_attempts, serial_key, limit_key, meta
  ) values (
    s.type, s.payload, s.queue, tick, s.priority, s.max_attempts, s.serial_key, s.limit_key, s.meta
  )
  returning id into new_id;

  insert into moonq._schedule_tasks
  values (s.name, s.declared, by_hand, new_id)
  on conflict on constraint _schedule_tasks_pkey do update
  set task_id = new_id;

  insert into moonq._schedule_runs (task_id, name, declared)
  values (new_id, s.name, s.declared);
  return new_id;
end $$;

-- Enqueues one task, for the latest tick that is due. The schedule moves on in the same
-- transaction, so a tick fires once. If that fails, say because the time zone is gone, the schedule
-- keeps the tick in `missed_at` and is tried again in 10 seconds.
create or replace function moonq._fire(due moonq._schedules, moment timestamptz) returns void
language plpgsql as $$
declare
  tick timestamptz;
begin
  select * into tick, due.next_at
  from moonq._due_tick(due, moment);

  if due.overlap = 'skip' and moonq._has_unfinished_task(due) then
    due.skipped_at := tick;
  else
    perform moonq._enqueue_scheduled(due, tick, false);
    due.last_at := tick;
    -- If an application's deferred trigger refused the task at commit, the ticks of all the other
    -- schedules would be undone too. Checked now, it fails only this one.
    perform moonq._check_constraints();
  end if;

  update moonq._schedules
  set next_at = due.next_at,
    last_at = due.last_at,
    skipped_at = due.skipped_at,
    missed_at = null,
    error = null
  where name = due.name
    and declared = due.declared;
exception when others or assert_failure then
  raise warning 'moonq: schedule "%" could not fire: %',
    due.name, moonq._without_values(sqlstate, sqlerrm);
  update moonq._schedules
  set next_at = moment + interval '10 s',
    missed_at = coalesce(missed_at, next_at),
    error = moonq._without_values(sqlstate, sqlerrm)
  where name = due.name
    and declared = due.declared;
end $$;

-- Fires a batch of the schedules that are in force and due. Returns when to look again.
-- Entry point: worker
create or replace function moonq._fire_schedules(batch integer default 50) returns timestamptz
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  -- Each schedule takes a subtransaction, and more than 64 of those slow every other session.
  most constant integer := least(batch, 50);
  moment constant timestamptz := clock_timestamp();
  fired integer;
  next_due timestamptz;
begin
  perform moonq._follow_hosts();

  perform moonq._fire(due, moment)
  from unnest(array(
    select s
    from moonq._schedules s
    where next_at <= moment
    order by next_at
    limit most
    for update skip locked
  )) due;
  get diagnostics fired = row_count;

  next_due := (select min(next_at) from moonq._schedules);
  if next_due <= moment and fired < most then
    return moment + interval '50 ms'; -- another worker is firing it
  end if;
  return next_due;
end $$;

-- Enqueues a schedule's task now, and leaves its ticks alone. Returns null if there is no such
-- schedule. A declared schedule can have the same name as one that was added at run time. The
-- latter is then chosen, unless the caller asks for `only_declared`.
-- Entry point: admin
create or replace function moonq._run_schedule(name text, only_declared boolean) returns uuid
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  chosen moonq._schedules;
begin
  select * into chosen
  from moonq._schedules s
  where s.name = _run_schedule.name
    and (s.declared or only_declared is not true)
  order by s.declared
  limit 1
  for update;

  if not found then
    return null;
  end if;
  return moonq._enqueue_scheduled(chosen, now(), true);
end $$;
