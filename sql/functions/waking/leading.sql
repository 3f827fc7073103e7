-- Raising and lowering flags, on a worker's listening connection.
--
-- Of the idle workers that serve the same types and queues, one more lock makes one the leader.
-- Only it raises flags and answers notifications. core/queue/wakeups.c decides when.
-- An error in either entry point may leave locks behind, so the worker then ends its session.

create or replace function moonq._hashes(names text[]) returns integer[]
language sql immutable strict as $$
  select array(select hashtext(unnest(names)) order by 1)
$$;

-- The leader's lock. Its key is negative, which keeps it apart from every other.
create or replace function moonq._lead_key(type_hashes integer[], queue_hashes integer[])
returns integer language sql stable as $$
  select hashtext((type_hashes, queue_hashes)::text) | (1 << 31)
$$;

-- The flags that a leader wants raised. Null `types` are all types.
create or replace function moonq._wanted_flags(types text[], polls boolean) returns integer[]
language plpgsql immutable as $$
begin
  if polls then
    return array[moonq._polling_flag()];
  elsif types is null then
    return array[moonq._idle_flag(), moonq._every_type_flag()];
  end if;
  return moonq._idle_flag() || array(select distinct moonq._flag(unnest(types)));
end $$;

-- A leader that is frozen or cut off would keep its locks for hours, so its session gets a timeout.
-- Live ones arm again before that.
create or replace function moonq._leader_timeout() returns text
language sql immutable as $$ select '12s' $$;

create or replace function moonq._try_to_lead(lead_key integer) returns boolean
language plpgsql as $$
begin
  if not pg_try_advisory_lock(moonq._lock_space(), lead_key) then
    return false;
  end if;
  perform set_config('moonq._own_timeout', current_setting('idle_session_timeout'), false);
  perform set_config('idle_session_timeout', moonq._leader_timeout(), false);
  set moonq._leads = on;
  return true;
end $$;

-- Names the locks in a notification, so that the workers which lack one ask for it.
create or replace function moonq._give_up_locks(locks integer[], reason text) returns void
language plpgsql as $$
begin
  perform pg_advisory_unlock(moonq._lock_space(), unnest(locks));
  perform pg_notify('moonq_wake', reason || ' ' || array_to_string(locks, ' '));
end $$;

-- Takes the lead if it is vacant, and then raises the flags that the worker wants and lowers the
-- others. It may be called again at any time.
--   locks        those that the session holds; null unless it leads
--   lacking      those that others hold, and that it should ask for again
--   is_kept_out  committing producers share one of those, so it should ask again soon
--   has_gained   it has raised a flag, so it must look for the tasks that came while that was down
-- Entry point: worker
create or replace function moonq._arm(
  types text[], queues text[], inout locks integer[], polls boolean default false,
  out lacking integer[], out is_kept_out boolean, out has_gained boolean,
  out type_hashes integer[], out queue_hashes integer[]
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  lead_key integer;
  wanted integer[];
  unwanted integer[];
  flag integer;
begin
  type_hashes := moonq._hashes(types);
  queue_hashes := moonq._hashes(queues);
  lead_key := moonq._lead_key(type_hashes, queue_hashes);
  if locks is null and not moonq._try_to_lead(lead_key) then
    lacking := array[lead_key];
    return;
  end if;
  locks := coalesce(locks, array[lead_key]);
  wanted := moonq._wanted_flags(types, polls);

  foreach flag in array locks loop
    if flag <> lead_key and flag <> all (wanted) then
      unwanted := unwanted || flag;
      locks := array_remove(locks, flag);
    end if;
  end loop;
  if unwanted is not null then
    perform moonq._give_up_locks(unwanted, 'vacancy');
  end if;

  is_kept_out := false;
  has_gained := false;
  foreach flag in array wanted loop
    continue when flag = any (locks);
    if pg_try_advisory_lock(moonq._lock_space(), flag) then
      locks := locks || flag;
      has_gained := true;
    else
      lacking := lacking || flag;
      -- If it can be shared, no other worker has raised it.
      is_kept_out := is_kept_out or pg_try_advisory_xact_lock_shared(moonq._lock_space(), flag);
    end if;
  end loop;
end $$;

-- Steps down. If the worker `has_backlog`, tasks that it has no room for, every worker claims.
-- If tasks have been coming in a crowd, the next leader polls from the start.
-- Entry point: worker
create or replace function moonq._disarm(locks integer[], has_backlog boolean, is_crowded boolean)
returns void language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  if is_crowded then
    notify moonq_wake, 'crowded';
  end if;
  perform moonq._give_up_locks(locks, case when has_backlog then 'backlog' else 'vacancy' end);
  perform set_config('idle_session_timeout', current_setting('moonq._own_timeout', true), false);
  reset moonq._leads;
end $$;
