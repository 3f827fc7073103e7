-- Spawning tasks, and awaiting them.

-- Enqueues children, given as `_lock_keys` and `_enqueue_many` take them. Returns the step's value:
-- one id for a 'spawn', and a list of them for a 'spawn_many'.
-- Entry point: worker
create or replace function moonq._spawn(
  task uuid, token bigint, name text, kind text,
  types jsonb, payloads jsonb, options jsonb, one_by_one boolean, keys jsonb
) returns text language plpgsql as $$
declare
  joined bytea;
  ids uuid[];
  stored jsonb;
begin
  perform moonq._hold_for_cancel(task, token);
  perform moonq._lock_keys(keys) where keys is not null;
  -- As bytes, because finding a place in text means counting every character before it.
  joined := convert_to(moonq._enqueue_many(types, payloads, options, one_by_one), 'UTF8');
  ids := array(
    select encode(substr(joined, at, 36), 'escape')::uuid
    from generate_series(1, length(joined), 36) at
  );
  -- A unique or debounce key may have returned an older task, which is somebody else's.
  update moonq.tasks set parent_id = task where id = any (ids) and created_at = now();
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

-- Stores the outcome of each task as a step, whose name begins with its id, and returns them. If
-- any is unfinished, it returns none and stores only that the caller has got this far. It is a
-- single statement, so that no task can be retried between being found finished and being read.
-- Entry point: worker
create or replace function moonq._await(task uuid, token bigint, ids uuid[], names text[])
returns table (id text, value text, error text) language plpgsql as $$
#variable_conflict use_column
declare
  this_write constant bigint := nextval('moonq._step_writes');
begin
  perform moonq._hold(task, token);
  if task = any (ids) then
    perform moonq._refuse('a task cannot await itself');
  end if;
  return query with awaited as (
    select n.id, n.name, t.result, moonq._why_not_done(n.id, t.status, t.error) as error,
      moonq._is_finished(t.status) is false as open
    from unnest(ids, names) n (id, name)
    left join lateral (select * from moonq.tasks t where t.id = n.id limit 1) t on true
  ), noted as (
    insert into moonq._dependencies as d (needs_id, task_id, state)
    select id, task, case when open then 'new' else 'met' end from awaited order by id
    on conflict on constraint _dependencies_pkey
    do update set state = 'new', cancels = false, share = 0
    where d.state = 'met' and excluded.state = 'new'
  ), stored as (
    insert into moonq._steps as s (
      task_id, name, kind, value, error, finished_at, first_write, last_write
    )
    select task, a.name, 'await', case when a.error is null and not open then a.result end, a.error,
      case when not open then clock_timestamp() end, this_write, this_write
    from awaited a where coalesce(a.name = (select min(w.name) from awaited w where w.open), true)
    on conflict on constraint _steps_pkey do update set
      value = excluded.value, error = excluded.error, finished_at = excluded.finished_at,
      last_write = this_write
    returning s.name, s.value, s.error, s.finished_at
  )
  select left(s.name, 36) collate "default", s.value::text, s.error from stored s
  where s.finished_at is not null;
end $$;
