-- moonq.enqueue: an INSERT of one task, with the options that an INSERT can't express.

-- PL/pgSQL sets up each expression anew in each transaction, so the commonest call has a path of
-- its own. That path reads no table, and so does without the planner's settings that other entry
-- points get from _secure. Setting and restoring them took 4% of its time.
-- Entry point: producer
create or replace function moonq.enqueue(
  type text,
  payload jsonb default null,
  queue text default null,
  priority integer default null,
  run_at timestamptz default null,
  delay interval default null,
  expires_at timestamptz default null,
  max_attempts integer default null,
  unique_key text default null,
  unique_for interval default null,
  debounce_key text default null,
  max_delay interval default null,
  serial_key text default null,
  limit_key text default null,
  after uuid[] default null,
  if_dependency_fails text default null,
  meta jsonb default null
) returns uuid
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  new_id uuid;
begin
  if num_nonnulls(
    queue, priority, run_at, delay, expires_at, max_attempts, unique_key, unique_for, debounce_key,
    max_delay, serial_key, limit_key, after, if_dependency_fails, meta
  ) > 0 then
    return moonq._enqueue_with_options((
      type, payload, queue, priority, run_at, delay, expires_at, max_attempts, unique_key,
      unique_for, debounce_key, max_delay, serial_key, limit_key, after, if_dependency_fails, meta
    )::moonq._enqueue_call);
  end if;

  insert into moonq.tasks (type, payload)
  values (type, coalesce(payload, '{}'))
  returning id into new_id;
  return new_id;
end $$;

-- What is wrong with the options, or null. The task's own columns are checked as it is inserted.
create or replace function moonq._problem_with_options(given moonq._enqueue_call) returns text
language sql stable as $$
  select case
    when given.run_at is not null and given.delay is not null
      then 'give run_at or delay, not both'
    when given.unique_key is not null and given.debounce_key is not null
      then 'give unique_key or debounce_key, not both'
    when given.unique_for is not null and given.unique_key is null
      then 'unique_for needs a unique_key'
    when given.max_delay is not null and given.debounce_key is null
      then 'max_delay needs a debounce_key'
    when given.unique_for <= '0'
      then 'unique_for must be more than 0'
    when given.max_delay < '0'
      then 'max_delay must be 0 or more'
    when not isfinite(given.run_at)
      then 'run_at must be a time, not ' || given.run_at::text
    when given.if_dependency_fails not in ('cancel', 'run')
      then 'if_dependency_fails must be ''cancel'' or ''run'''
  end
$$;

-- The helpers below are given a call whose type, payload and run_at are filled in. This one sets
-- the planner's settings for them: see _secure.
create or replace function moonq._enqueue_with_options(given moonq._enqueue_call) returns uuid
language plpgsql
set plan_cache_mode = force_generic_plan
set jit = off
set enable_seqscan = off
set enable_bitmapscan = off
set enable_hashjoin = off
set enable_mergejoin = off
as $$
declare
  problem constant text := moonq._problem_with_options(given);
begin
  if problem is not null then
    perform moonq._refuse(problem);
  end if;

  given.type := coalesce(given.type, moonq._action_in(given.payload));
  given.payload := coalesce(given.payload, '{}');
  given.run_at := coalesce(given.run_at, clock_timestamp() + given.delay, now());

  if given.unique_key is not null then
    return moonq._enqueue_unique(given);
  elsif given.debounce_key is not null then
    return moonq._enqueue_debounced(given);
  end if;
  return moonq._insert_task(given);
end $$;

create or replace function moonq._insert_task(given moonq._enqueue_call) returns uuid
language plpgsql as $$
declare
  depends constant boolean := cardinality(given.after) > 0;
  new_id uuid;
begin
  insert into moonq.tasks (
    type, payload, queue, priority, run_at,
    expires_at, max_attempts, serial_key, limit_key, meta,
    status, _wait
  )
  values (
    given.type, given.payload, coalesce(given.queue, 'default'), coalesce(given.priority, 0),
    given.run_at, given.expires_at, given.max_attempts, given.serial_key, given.limit_key,
    given.meta,
    case when depends then 'waiting' else 'pending' end,
    case when depends then 'tasks' end
  )
  returning id into new_id;

  if depends then
    perform moonq._add_dependencies(
      new_id, given.after, cancels => given.if_dependency_fails is distinct from 'run'
    );
  end if;
  return new_id;
end $$;

-- Returns the task that holds the key, which is a new one if the key was free or has expired.
create or replace function moonq._enqueue_unique(given moonq._enqueue_call) returns uuid
language plpgsql as $$
declare
  held moonq._keys;
  new_id uuid;
begin
  -- A key that is held is only read, so repeats never wait for one another.
  select * into held
  from moonq._keys
  where (kind, type, key) = ('unique', given.type, given.unique_key);

  if (held.expires_at > clock_timestamp()) is not true then
    held := moonq._lock_key('unique', given.type, given.unique_key);
  end if;
  -- If we waited for that lock, its holder may have taken the key.
  if held.expires_at > clock_timestamp() then
    return moonq._share(held.task_id);
  end if;

  new_id := moonq._insert_task(given);

  update moonq._keys
  set task_id = new_id,
    expires_at = clock_timestamp() + coalesce(given.unique_for, '7 days')
  where (kind, type, key) = (held.kind, held.type, held.key);
  return new_id;
end $$;

-- Replaces the key's task if that has never been claimed, and otherwise enqueues a new one.
create or replace function moonq._enqueue_debounced(given moonq._enqueue_call) returns uuid
language plpgsql as $$
declare
  held moonq._keys := moonq._lock_key('debounce', given.type, given.debounce_key);
  new_id uuid;
begin
  if moonq._debounce(held, given.payload, given.run_at, given.expires_at) then
    return moonq._share(held.task_id);
  end if;

  held.latest_run_at := clock_timestamp() + given.max_delay;
  given.run_at := least(given.run_at, held.latest_run_at);
  new_id := moonq._insert_task(given);

  -- The key outlives this expiry for as long as its task is unclaimed: see _prune_keys.
  update moonq._keys
  set task_id = new_id,
    latest_run_at = held.latest_run_at,
    expires_at = given.run_at
  where (kind, type, key) = (held.kind, held.type, held.key);
  return new_id;
end $$;
