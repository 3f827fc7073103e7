-- Spawning tasks, and awaiting them.

-- Like `_enqueue_many`. If a key gives an older task, the spawner is noted as sharing it.
create or replace function moonq._enqueue_for(
  spawner uuid, types jsonb, payloads jsonb, options jsonb, one_by_one boolean
) returns text
language plpgsql as $$
declare
  ids text;
begin
  if not one_by_one then
    return moonq._enqueue_many(types, payloads, options, one_by_one); -- none of them has a key
  end if;

  perform moonq._set_spawner(spawner);
  ids := moonq._enqueue_many(types, payloads, options, one_by_one);
  perform moonq._set_spawner(null);
  return ids;
end $$;

-- Enqueues children, given as `_lock_keys` and `_enqueue_many` take them. Returns the step's value:
-- one id for a 'spawn', and a list of them for a 'spawn_many'.
-- Entry point: worker
create or replace function moonq._spawn(
  task uuid, token bigint, name text, kind text,
  types jsonb, payloads jsonb, options jsonb, one_by_one boolean, keys jsonb
) returns text
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  joined_ids bytea;
  ids uuid[];
  stored jsonb;
begin
  perform moonq._hold_for_cancel(task, token);
  if keys is not null then
    perform moonq._lock_keys(keys);
  end if;

  -- The ids come as one string, 36 characters each. It is split as bytes, because every `substr` of
  -- a text counts the characters from its start, which would take quadratic time.
  joined_ids := convert_to(
    moonq._enqueue_for(task, types, payloads, options, one_by_one), 'UTF8'
  );
  ids := array(
    select encode(substr(joined_ids, at, 36), 'escape')::uuid
    from generate_series(1, length(joined_ids), 36) at
  );

  -- A unique or debounce key may have returned an older task. That one does not become a child.
  update moonq.tasks
  set parent_id = task
  where id = any (ids)
    and created_at = now();

  stored := case kind when 'spawn' then to_jsonb(ids[1]) else to_jsonb(ids) end;
  perform moonq._save_step(task, token, name, kind, stored);
  return stored::text;
end $$;

-- What `await` says of a task that has finished or is gone. Null if it is done.
create or replace function moonq._why_not_done(id uuid, status text, error text) returns text
language sql immutable as $$
  select 'task ' || id::text || case
    when status is null then ' does not exist'
    when status = 'error' then ' failed: ' || coalesce(error, 'no reason was given')
    when status = 'cancelled' then ' was cancelled'
  end
$$;

-- Whether an await of these tasks would be answered now. It locks and writes nothing.
-- Entry point: worker
create or replace function moonq._have_ended(ids uuid[]) returns boolean
language plpgsql stable as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return not exists (
    select
    from unnest(ids) wanted (id)
    where (select not moonq._is_finished(t.status) from moonq.tasks t where t.id = wanted.id)
  );
end $$;

-- Whether any of these tasks had not finished by a deadline that has passed.
create or replace function moonq._misses_deadline(ids uuid[], deadline timestamptz) returns boolean
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
begin
  return deadline <= moment and exists (
    select
    from unnest(ids) wanted (id),
      lateral (select * from moonq.tasks where id = wanted.id limit 1) t
    where not moonq._is_finished(t.status)
      or not moonq._is_in_time(t.finished_at, deadline, moment)
  );
end $$;

-- Stores the outcome of each awaited task as a step, and returns those outcomes. Each of `names`
-- begins with its task's id. If any of the tasks is unfinished, this returns no rows, and stores
-- one unfinished step to show that the workflow has got this far.
--
-- That is a single statement, so that no task can be retried between being found finished and
-- having its outcome read.
--
-- With a timeout, the step of the first name keeps the deadline. If that is missed, it is the only
-- step that is stored, and the only row that is returned.
-- Entry point: worker
create or replace function moonq._await(
  task uuid, token bigint, ids uuid[], names text[], timeout float8
) returns table (id text, value text, error text, timed_out boolean)
language plpgsql as $$
#variable_conflict use_column
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  this_write bigint;
  deadline timestamptz;
  is_resumed boolean;
begin
  perform moonq._hold(task, token);
  if task = any (ids) then
    raise sqlstate 'MQ003' using message = 'a task cannot await itself';
  end if;
  this_write := nextval('moonq._step_writes');

  if timeout is not null then
    select wake_at into deadline
    from moonq._steps
    where (task_id, forgotten, name) = (task, 0, names[1]);
    is_resumed := deadline is not null;
    deadline := coalesce(deadline, clock_timestamp() + make_interval(secs => timeout));

    if moonq._misses_deadline(ids, deadline) then
      insert into moonq._steps (task_id, name, kind, wake_at, timed_out, finished_at)
      values (task, names[1], 'await', deadline, true, clock_timestamp())
      on conflict on constraint _steps_pkey do update
      set timed_out = true,
        finished_at = excluded.finished_at,
        last_write = excluded.last_write;

      perform moonq._end_wait(task, deadline);
      return query select ids[1]::text, null, null, true;
      return;
    end if;
  end if;

  return query
  with awaited as (
    select n.id, n.name, t.result,
      moonq._why_not_done(n.id, t.status, t.error) as error,
      moonq._is_finished(t.status) is false as is_unfinished
    from unnest(ids, names) n (id, name)
    left join lateral (select * from moonq.tasks t where t.id = n.id limit 1) t on true
  ), dependencies as (
    -- A dependency that was met is opened again if its task has been retried since.
    insert into moonq._dependencies as d (needs_id, task_id, state)
    select id, task, case when is_unfinished then 'new' else 'met' end
    from awaited
    order by id
    on conflict on constraint _dependencies_pkey do update
    set state = 'new',
      cancels = false,
      share = 0
    where d.state = 'met'
      and excluded.state = 'new'
  ), marker as (
    -- The step that stands for them all while any is unfinished.
    select case when timeout is null then min(name) else names[1] end as name
    from awaited
    where is_unfinished
    having count(*) > 0
  ), to_store as (
    select a.name, a.result, a.error, m.name is null as is_answer
    from awaited a
    left join marker m on true
    where m.name is null
      or m.name = a.name
  ), stored as (
    insert into moonq._steps as s (
      task_id, name, kind, value, error, wake_at, finished_at, first_write, last_write
    )
    select task, a.name, 'await',
      case when is_answer and a.error is null then a.result end,
      case when is_answer then a.error end,
      deadline,
      case when is_answer then clock_timestamp() end,
      this_write, this_write
    from to_store a
    on conflict on constraint _steps_pkey do update
    set value = excluded.value,
      error = excluded.error,
      wake_at = excluded.wake_at,
      finished_at = excluded.finished_at,
      last_write = this_write
    returning s.name, s.value, s.error, s.finished_at
  )
  select left(s.name, 36) collate "default", s.value::text, s.error, null::boolean
  from stored s
  where s.finished_at is not null;

  if found and is_resumed then
    perform moonq._end_wait(task, deadline);
  elsif not found and timeout is null then
    perform moonq._refuse_endless_wait(task, ids);
  elsif not found and not is_resumed then
    perform moonq._set_deadline(task, deadline);
  end if;
end $$;
