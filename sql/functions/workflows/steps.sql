-- Steps and sleeps. Every write is fenced: it needs the token of the attempt that holds the task.
--
-- A row of _steps belongs to the task's current history while `forgotten` is 0. Otherwise that
-- column numbers the retry that forgot it: see history.sql.

-- Like `_hold`, for a write that a cancel has to act on: an undo or a child. A cancel under
-- REPEATABLE READ could miss such a write, because its snapshot is older. Updating the task makes
-- that cancel fail with a serialization error, which a mere lock would not.
create or replace function moonq._hold_for_cancel(task uuid, token bigint) returns void
language plpgsql as $$
begin
  perform moonq._hold(task, token);

  update moonq.tasks
  set _token = token
  where id = task;
end $$;

-- Records that an undo is owed, before the step's function runs.
-- Entry point: worker
create or replace function moonq._begin_step(
  task uuid, token bigint, name text, undo text, key text
) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._hold_for_cancel(task, token);

  insert into moonq._steps (task_id, name, kind, undo, key)
  values (task, name, 'step', undo, key)
  on conflict on constraint _steps_pkey do update
  set undo = excluded.undo,
    key = excluded.key,
    last_write = excluded.last_write;
end $$;

-- Stores the value of a step, which may already have a row because it has begun or has failed.
-- Entry point: worker
create or replace function moonq._save_step(
  task uuid, token bigint, name text, kind text, value jsonb,
  undo text default null, key text default null
) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  if undo is null then
    perform moonq._hold(task, token);
  else
    perform moonq._hold_for_cancel(task, token);
  end if;

  insert into moonq._steps as s (task_id, name, kind, value, undo, key, finished_at)
  values (task, name, kind, value, undo, key, clock_timestamp())
  on conflict on constraint _steps_pkey do update
  set value = excluded.value,
    finished_at = excluded.finished_at,
    last_write = excluded.last_write,
    undo = coalesce(excluded.undo, s.undo),
    key = coalesce(excluded.key, s.key),
    error = null,
    wake_at = null
  where s.finished_at is null;

  if not found then
    raise unique_violation using message = format('moonq: step "%s" is stored already', name);
  end if;
end $$;

-- Stores one new step for each of several tasks, as a host does in one commit. Returns whether it
-- did, for each in order. It passes over a task that the claim has lost, and over one that is
-- locked, because waiting would hold up the others. `_save_step` then says which it was.
-- Entry point: worker
create or replace function moonq._save_steps(
  ids uuid[], tokens bigint[], names text[], step_values jsonb[]
) returns boolean[]
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  saved boolean[];
begin
  with offered as materialized (
    select o.*, held.id is not null as is_held
    from unnest(ids, tokens, names, step_values) with ordinality o (id, token, name, value, place)
    left join lateral (
      select t.id
      from moonq.tasks t
      where t.id = o.id
        and moonq._holds(t.status, t._token, o.token)
      for no key update skip locked
    ) held on true
  ), stored as (
    insert into moonq._steps (task_id, name, kind, value, finished_at)
    select id, name, 'step', value, clock_timestamp()
    from offered
    where is_held
  )
  select array_agg(is_held order by place) into saved
  from offered;
  return saved;
end $$;

-- Counts a failure against a step's own attempts, of which it has `most`. Returns the seconds until
-- the next attempt. If none is left, it returns null, and the failure becomes the step's answer.
-- Entry point: worker
create or replace function moonq._fail_step(
  task uuid, token bigint, name text, kind text, most integer, delay float8,
  message text, traceback text
) returns float8
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment constant timestamptz := clock_timestamp();
  step moonq._steps;
begin
  perform moonq._hold(task, token);

  insert into moonq._steps (task_id, name, kind)
  values (task, name, kind)
  on conflict do nothing;

  update moonq._steps s
  set failures = s.failures + 1,
    max_attempts = most,
    error = message,
    last_write = default,
    finished_at = case when s.failures + 1 >= most then moment end,
    wake_at = case
      when s.failures + 1 < most
      then moment + make_interval(secs => coalesce(delay, moonq._backoff(s.failures + 1)))
    end
  where (s.task_id, s.forgotten, s.name) = (task, 0, _fail_step.name)
    and s.finished_at is null
  returning * into step;

  -- The step has finished, so its transaction did commit and only the reply was lost. The task
  -- should run again at once: the replay will find the step's value.
  if not found then
    return 0;
  end if;

  insert into moonq.failures (task_id, attempt, kind, message, traceback, worker)
  select task, t.attempt, 'error',
    format('%s "%s", attempt %s of %s: %s', step.kind, step.name, step.failures, most, message),
    traceback,
    (select w.name from moonq._workers w where w.id = t._worker)
  from moonq.tasks t
  where t.id = task;

  return extract(epoch from step.wake_at - moment);
end $$;

-- Starts a sleep, or takes it up again in a replay. Returns the seconds that are left.
-- Entry point: worker
create or replace function moonq._sleep(task uuid, token bigint, name text, seconds float8)
returns float8
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment constant timestamptz := clock_timestamp();
  wakes_at timestamptz;
begin
  perform moonq._hold(task, token);

  insert into moonq._steps as s (task_id, name, kind, wake_at, finished_at)
  values (
    task, name, 'sleep',
    moment + make_interval(secs => seconds),
    case when seconds = 0 then moment end
  )
  on conflict on constraint _steps_pkey do update
  set finished_at = case when s.wake_at <= moment then moment end,
    last_write = excluded.last_write
  returning wake_at into wakes_at;

  return extract(epoch from wakes_at - moment);
end $$;
