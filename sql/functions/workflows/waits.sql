-- Waiting for the first of several things: a signal, the end of a task, or a deadline.
--
-- `wait_signal`, `wait_any` and an await with a timeout all suspend their task with the `_wait`
-- 'signal'. Their unfinished step then says what will release it.
--
-- What came first is judged by the times in the database, so the answer is the same however late a
-- worker looks.

-- Whether something that happened at this time counts for a wait. Until the deadline has passed,
-- everything does. So does what happened at an unknown time, such as the deletion of a task.
create or replace function moonq._is_in_time(
  happened_at timestamptz, deadline timestamptz, moment timestamptz
) returns boolean
language sql immutable as $$
  select (deadline <= moment and deadline < happened_at) is not true
$$;

-- Has the task reviewed when the deadline of its wait comes.
create or replace function moonq._set_deadline(task uuid, deadline timestamptz) returns void
language plpgsql as $$
begin
  insert into moonq._reviews (kind, key, due_at)
  select 'timeout', task, deadline
  where deadline is not null;
end $$;

-- Tidies up after a wait that had suspended its task. The tasks that it no longer waits for must
-- not hold up its next await, and a loop must not leave a review behind in every turn.
create or replace function moonq._end_wait(task uuid, deadline timestamptz) returns void
language plpgsql as $$
begin
  delete from moonq._reviews
  where kind = 'timeout'
    and key = task::text
    and due_at is not distinct from deadline
    and deadline > clock_timestamp(); -- one that is due may be locked, and goes by itself

  update moonq._dependencies
  set state = 'met'
  where ctid = any (array(
    select ctid
    from moonq._dependencies
    where coalesce(task_id) = task
      and state in ('new', 'armed')
    order by needs_id -- as a batch of outcomes does
    for no key update
  ));
end $$;

-- The first in time of the task's signals of these names, and of the ends of these tasks.
create or replace function moonq._first_event(
  task uuid, names text[], ids uuid[], deadline timestamptz, moment timestamptz
) returns table (
  happened_at timestamptz, signal text, seq bigint, id uuid, value jsonb, error text
) language sql stable as $$
  with oldest_signal as (
    select s.*
    from unnest(names) wanted (name), lateral (
      select *
      from moonq._signals
      where task_id = task
        and name = wanted.name
      order by seq
      limit 1
    ) s
    order by s.seq
    limit 1
  ), first_ending as (
    select wanted.id, t.status, t.finished_at, t.result, t.error
    from unnest(ids) with ordinality wanted (id, nth)
    left join lateral (select * from moonq.tasks where id = wanted.id limit 1) t on true
    where moonq._is_finished(t.status) is not false
    order by t.finished_at, wanted.nth
    limit 1
  ), events (happened_at, signal, seq, id, value, error) as (
    select sent_at, name, seq, null::uuid, value, null
    from oldest_signal
    union all
    select finished_at, null, null, id,
      case when status = 'done' then result end,
      moonq._why_not_done(id, status, error)
    from first_ending
  )
  select *
  from events
  where moonq._is_in_time(happened_at, deadline, moment)
  order by happened_at
  limit 1
$$;

-- Stores what has happened first as a step of the `kind` 'signal' or 'wait_any', and returns that
-- step as a replay would read it. While it is unfinished, the task has to wait.
-- Entry point: worker
create or replace function moonq._wait_any(
  task uuid, token bigint, step text, kind text, names text[], ids uuid[], timeout float8
) returns setof moonq._replayed_step
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment timestamptz;
  deadline timestamptz;
  is_resumed boolean;
  event record;
  has_event boolean;
  stored moonq._steps;
begin
  perform moonq._hold(task, token);
  moment := clock_timestamp();

  -- A replay keeps the deadline of the first run.
  select s.wake_at into deadline
  from moonq._steps s
  where (s.task_id, s.forgotten, s.name) = (task, 0, step);
  is_resumed := found;
  if not is_resumed then
    deadline := moment + make_interval(secs => timeout);
  end if;

  select * into event
  from moonq._first_event(task, names, ids, deadline, moment);
  has_event := found;

  insert into moonq._steps as s (
    task_id, name, kind, signals, wake_at, value, error,
    signal, signal_seq, signal_sent_at, awaited, timed_out, finished_at
  )
  values (
    task, step, kind, nullif(names, '{}'), deadline, event.value, event.error,
    case kind when 'signal' then names[1] else event.signal end,
    event.seq,
    case when event.signal is not null then event.happened_at end,
    case
      when event.id is not null then array[event.id]
      when not has_event and (deadline <= moment) is not true then nullif(ids, '{}')
    end,
    not has_event and (deadline <= moment) is true,
    case when has_event or deadline <= moment then moment end
  )
  on conflict on constraint _steps_pkey do update
  set signals = excluded.signals,
    value = excluded.value,
    error = excluded.error,
    signal = excluded.signal,
    signal_seq = excluded.signal_seq,
    signal_sent_at = excluded.signal_sent_at,
    awaited = excluded.awaited,
    timed_out = excluded.timed_out,
    finished_at = excluded.finished_at,
    last_write = excluded.last_write
  returning * into stored;

  if event.signal is not null then
    delete from moonq._signals s
    where (s.task_id, s.name, s.seq) = (task, event.signal, event.seq);
  end if;

  if stored.finished_at is null then
    if deadline is null and names = '{}' then
      perform moonq._refuse_if_all_endless(task, ids);
    end if;
    perform moonq._depend_on(task, ids);
    if not is_resumed then
      perform moonq._set_deadline(task, deadline);
    end if;
  elsif is_resumed then
    perform moonq._end_wait(task, deadline);
  end if;
  return next moonq._as_replayed(stored);
end $$;

-- Has the task reviewed when any of these ends. A dependency that was met is opened again.
create or replace function moonq._depend_on(task uuid, ids uuid[]) returns void
language plpgsql as $$
begin
  insert into moonq._dependencies as d (needs_id, task_id)
  select distinct unnest(ids), task
  order by 1
  on conflict on constraint _dependencies_pkey do update
  set state = 'new',
    cancels = false,
    share = 0
  where d.state = 'met';
end $$;

-- The wait that has suspended a task, or a null row. Other versions of its code may have left other
-- waits unfinished, so only the one that it reached last counts.
create or replace function moonq._current_wait(task uuid) returns moonq._steps
language plpgsql stable as $$
begin
  return (
    select s
    from moonq._steps s
    where s.ctid = (
      select ctid
      from moonq._steps
      where task_id = task
        and forgotten = 0
        and kind in ('signal', 'wait_any', 'await')
        and finished_at is null
      order by last_write desc
      limit 1
    )
  );
end $$;

-- Whether a task whose `_wait` is 'signal' may be released.
create or replace function moonq._is_wait_over(task uuid) returns boolean
language plpgsql as $$
declare
  step constant moonq._steps := moonq._current_wait(task);
begin
  if step.wake_at <= clock_timestamp() then
    return true;
  elsif step.kind = 'await' then
    return not moonq._has_open_dependency(task);
  end if;

  return exists (
    select
    from unnest(step.signals) wanted (name),
      lateral (select from moonq._signals where task_id = task and name = wanted.name limit 1) s
  ) or exists (
    select
    from unnest(step.awaited) wanted (id)
    where (
      select d.state in ('new', 'armed')
      from moonq._dependencies d
      where (d.needs_id, d.task_id) = (wanted.id, task)
    ) is not true
  );
end $$;
