-- Why a task is not running. Each function returns one row, or none if it has nothing to say.

create or replace function moonq._time_text(moment timestamptz) returns text
language sql stable as $$
  select to_char(moment at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')
$$;

create or replace function moonq._count_text(count bigint, noun text) returns text
language sql immutable as $$
  select count || ' ' || noun || case count when 1 then '' else 's' end
$$;

create or replace function moonq._tenant_text(tenant text) returns text
language sql immutable as $$
  select case
    when tenant = '' then ', for tasks without a limit_key,'
    else ', for the tenant "' || tenant || '",'
  end
$$;

-- In the largest unit that leaves no remainder, as a rate is written: "m", "90s" or "2h".
-- Entry point: reader
create or replace function moonq._period_text(period interval) returns text
language sql immutable as $$
  select moonq._check_caller();
  with units (unit, size) as (
    values ('d', 86400000), ('h', 3600000), ('m', 60000), ('s', 1000), ('ms', 1)
  )
  select coalesce(nullif(div(milliseconds, size), 1)::text, '') || unit
  from units, round(extract(epoch from period) * 1000) milliseconds
  where milliseconds % size = 0
  order by size desc
  limit 1
$$;

-- A pending task whose run_at has yet to come.
create or replace function moonq._explain_delay(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
declare
  due_at constant text := moonq._time_text(t.run_at);
  step moonq._steps;
begin
  select *
  into step
  from moonq._steps
  where task_id = t.id
    and forgotten = 0
    and finished_at is null
    and kind not in ('signal', 'wait_any', 'await')
    and wake_at > now()
  order by last_write desc
  limit 1;

  if step.kind = 'sleep' then
    reason := 'sleeping';
    message := format('It sleeps in the step "%s" until %s.', step.name, due_at);
  elsif found then
    reason := 'retrying';
    message := format('The step "%s" failed, and is tried again at %s.', step.name, due_at);
  elsif exists (select from moonq._refusals where subject = t.id::text and chore = 'claim') then
    reason := 'retrying';
    message := format('The database refused its claim, which is tried again at %s.', due_at);
  elsif t.started_at is not null and not exists (
    select from moonq.failures where task_id = t.id and failed_at >= t.started_at
  ) then
    -- Its last attempt ended without a failure, so the handler asked for the delay.
    reason := 'sleeping';
    message := format('It has been put off until %s.', due_at);
  elsif t.attempt > 0 then
    reason := 'retrying';
    message := format('Attempt %s failed, and the next is due at %s.', t.attempt, due_at);
  else
    reason := 'scheduled';
    message := format('It is scheduled for %s.', due_at);
  end if;
  return next;
end $$;

create or replace function moonq._explain_hold(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language sql stable as $$
  select 'held', format(
    'The type "%s"%s is held until %s, because one of its tasks asked for that.',
    t.type,
    case when is_on_tenant then moonq._tenant_text(coalesce(t.limit_key, '')) end,
    moonq._time_text(held_until)
  ), null::uuid
  from moonq._hold_on_task(t.type, t.limit_key)
$$;

-- A limit that has no room for the task. The blocker has held one of its slots the longest.
create or replace function moonq._explain_limit(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language sql stable as $$
  select 'limit', format('%s %s.', whose, case
    when l.most = 0 then 'is limited to 0, so nothing starts'
    when l.period is null then format('is at its limit of %s running at once', l.most)
    else format('has used its rate of %s/%s', l.most, moonq._period_text(l.period))
  end), case when l.period is null then holders.first end
  from moonq._buckets_of(t.type, t.queue, coalesce(t.limit_key, '')) b,
    moonq._limits_of(b.type, b.queue, b.tenant) l,
    format(
      'The %s "%s"%s', case when b.type is null then 'queue' else 'type' end,
      coalesce(b.type, b.queue), moonq._tenant_text(b.tenant)
    ) whose,
    lateral (
      select count(*), (array_agg(id order by started_at, id))[1] as first from moonq._slots s
      where l.period is null and (s.type = b.type or s.queue = b.queue)
        and (s.tenant = b.tenant) is not false
    ) holders
  where l.most <= case when l.period is null then holders.count
    else moonq._starts_within(b.type, b.queue, b.tenant, l.period) end
  order by l.most > 0, b.tenant nulls last limit 1
$$;

create or replace function moonq._explain_pending(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
begin
  if t.run_at > clock_timestamp() then
    return query select * from moonq._explain_delay(t);
    return;
  end if;

  if not moonq._is_served(t.type, t.queue) then
    reason := 'unserved';
    message := format('No live worker serves the type "%s" in the queue "%s".', t.type, t.queue);
  elsif exists (select from moonq._paused where queue = t.queue) then
    reason := 'paused';
    message := format('The queue "%s" is paused.', t.queue);
  else
    return query select * from moonq._explain_hold(t);
    if not found then
      return query select * from moonq._explain_limit(t);
    end if;
    if found then
      return;
    end if;
    reason := 'due';
    message := case
      when t.expires_at <= now() then 'It has expired, and is about to fail without running.'
      else 'It is due, and starts once it is next and a worker has a free slot.'
    end;
  end if;
  return next;
end $$;

-- A task that waits under a serial key. The blocker is the first task of the line, or a cancelled
-- one whose handler has yet to stop.
create or replace function moonq._explain_line(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
declare
  state text;
begin
  select id, case
    when status = 'running' then 'is running'
    when status = 'pending' and attempt > 0 and error is not null then 'failed, and will be retried'
    when _wait = 'line' then 'is next'
    else 'is ' || status
  end
  into blocker, state
  from moonq._first_of_line(t.serial_key);

  if state = 'is next' and exists (select from moonq._stopping where serial_key = t.serial_key) then
    select task_id, 'was cancelled, and has yet to stop'
    into blocker, state
    from moonq._stopping
    where serial_key = t.serial_key
    limit 1;
  elsif state = 'is next' and exists (select from moonq._undone_in_line(t.serial_key)) then
    select moonq._unfinished_undo(undone), 'undoes a step of an earlier one'
    into blocker, state
    from moonq._undone_in_line(t.serial_key) undone;
  end if;

  reason := 'line';
  blocker := nullif(blocker, t.id);
  message := case
    when blocker is null then format('It is next under the serial key "%s".', t.serial_key)
    else format('It waits under the serial key "%s", behind a task that %s.', t.serial_key, state)
  end;
  return next;
end $$;

-- A task that waits for others. Each step is tried only if those before it had nothing to say.
create or replace function moonq._explain_dependencies(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
declare
  most constant integer := 1000;
  open bigint;
begin
  reason := 'tasks';

  -- Its own undos. One that has failed comes first, because only an operator can end that wait.
  select (u.step).undo_id, format(
    'It waits for the undo "%s" of its step "%s"%s.',
    (u.step).undo,
    (u.step).name,
    case u.status
      when 'error' then ', which failed: retry that undo'
      when 'cancelled' then ', which was cancelled: retry that undo'
    end
  )
  into blocker, message
  from moonq._open_undos(t.id) u
  where u.status is not null
  order by moonq._is_finished(u.status) desc, (u.step).last_write desc
  limit 1;

  -- The tasks that it comes after or awaits.
  if message is null then
    with unfinished as (
      select needs_id
      from moonq._dependencies d
      where coalesce(task_id) = t.id
        and state in ('armed', 'new')
        and (select not moonq._is_finished(status) from moonq.tasks where id = d.needs_id)
      limit most + 1
    )
    select count(*), (array_agg(needs_id order by needs_id))[1]
    into open, blocker
    from unfinished;

    message := case
      when open > most then format('It waits for more than %s other tasks to finish.', most)
      when open > 0 then format('It waits for %s to finish.', moonq._count_text(open, 'other task'))
      when exists (select from moonq._stopping where task_id = t.id)
        then 'It waits for its cancelled attempt to stop.'
    end;
  end if;

  -- The workflow that it is an undo of.
  if message is null then
    select task_id, 'It waits for the handler of the task that it undoes to stop.'
    into blocker, message
    from moonq._stopping
    where task_id = t.parent_id
      and exists (select from moonq._steps where undo_id = t.id);
  end if;

  message := coalesce(message, 'What it waited for has finished, and a worker will release it.');
  return next;
end $$;

-- A task that waits for a signal, or for whatever else comes first.
create or replace function moonq._explain_signal(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
declare
  step constant moonq._steps := moonq._current_wait(t.id);
  until constant text := ' until ' || moonq._time_text(step.wake_at);
  signals constant text := 'the signal "' || array_to_string(step.signals, '" or "') || '"';
  tasks constant text := case
    when cardinality(step.awaited) = 1 then '1 other task to finish'
    when cardinality(step.awaited) > 1
      then format('the first of %s other tasks to finish', cardinality(step.awaited))
  end;
begin
  if step.kind = 'await' then
    return query
    select e.reason, concat(e.message, ' It waits no longer than' || until || '.'), e.blocker
    from moonq._explain_dependencies(t) e;
    return;
  end if;

  reason := case when signals is null and tasks is not null then 'tasks' else 'signal' end;
  message := format(
    'It waits for %s%s.',
    coalesce(signals || ', or for ' || tasks, signals, tasks, 'a signal'),
    until
  );
  blocker := step.awaited[1];
  return next;
end $$;

-- The blocker of a cancelled task is the dependency or the parent that took it along.
create or replace function moonq._explain_ending(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
begin
  reason := t.status;
  if t.status = 'cancelled' then
    select needs_id, 'It was cancelled, because a task that it comes after is not done.'
    into blocker, message
    from moonq._dependencies
    where coalesce(task_id) = t.id and state = 'broken'
    limit 1;

    -- A parent and the children that it takes along end at the very same moment. The comparison is
    -- a subtraction so that the lookup uses the primary key.
    if not found then
      select id, 'It was cancelled with its parent.'
      into blocker, message
      from moonq.tasks
      where id = t.parent_id
        and status || '' = 'cancelled'
        and finished_at - t.finished_at = '0';
    end if;
  end if;

  message := coalesce(message, case
    when t.status = 'done' then 'It is done.'
    when t.status = 'cancelled' then 'It was cancelled.'
    when t.attempt = 0 then 'It failed before an attempt had ended.'
    else format('It failed for good, in attempt %s.', t.attempt)
  end);
  return next;
end $$;

create or replace function moonq._explain_running(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language sql stable as $$
  with from_worker as (
    select format('It is running on %s%s.', name, case
      when expires_at <= now()
        then ', which has stopped answering: the next live worker takes it back'
    end)
    from moonq._workers
    where id = t._worker
  )
  select 'running', coalesce((select * from from_worker), 'It is running.'), null::uuid
$$;

create or replace function moonq._explain(t moonq._outlines)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
begin
  if t.status = 'pending' then
    return query select * from moonq._explain_pending(t);
  elsif t.status = 'running' then
    return query select * from moonq._explain_running(t);
  elsif t.status <> 'waiting' then
    return query select * from moonq._explain_ending(t);
  elsif t._wait = 'line' then
    return query select * from moonq._explain_line(t);
  elsif t._wait = 'signal' then
    return query select * from moonq._explain_signal(t);
  else
    return query select * from moonq._explain_dependencies(t);
  end if;
end $$;

-- No row if there is no such task.
-- Entry point: reader
create or replace function moonq.explain(id uuid)
returns table (reason text, message text, blocker uuid) language plpgsql stable as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return query
  select e.*
  from moonq._outlines t, moonq._explain(t) e
  where t.id = explain.id;
end $$;
