-- Repeats of a debounce key. The caller holds the key's lock.
--
-- PostgreSQL keeps each version of a row until the transaction ends, and each update reads them
-- all. So a transaction with many repeats writes only a task's first few at once. It keeps the
-- latest in _repeats, and writes that one at commit.

create or replace function moonq._few_repeats() returns integer
language sql immutable as 'select 10';

create or replace function moonq._is_unclaimed(status text, started_at timestamptz) returns boolean
language sql immutable as $$ select started_at is null and not moonq._is_finished(status) $$;

-- Replaces the payload and times of a task that was never claimed. Claims pass over the locked row,
-- so it can't start before this transaction ends.
create or replace function moonq._replace_task(repeat moonq._repeats) returns boolean
language plpgsql as $$
begin
  update moonq.tasks
  set payload = repeat.payload, run_at = repeat.run_at, expires_at = repeat.expires_at
  where id = repeat.task_id and moonq._is_unclaimed(status, started_at);
  return found;
end $$;

-- Keeps a repeat for the commit, in place of the one before. A task's first few are also written at
-- once, which locks it. Returns false if the task can no longer be replaced.
create or replace function moonq._keep_repeat(repeat moonq._repeats) returns boolean
language plpgsql as $$
begin
  perform
  from moonq.tasks
  where id = repeat.task_id and moonq._is_unclaimed(status, started_at);
  if not found then
    return false;
  end if;

  delete from moonq._repeats
  where ctid = (
    select ctid
    from moonq._repeats
    where author = repeat.author and task_id = repeat.task_id
    order by nth desc
    limit 1
  )
  returning nth into repeat.nth;
  repeat.nth := coalesce(repeat.nth, 0) + 1;
  if repeat.nth <= moonq._few_repeats() and not moonq._replace_task(repeat) then
    return false;
  end if;
  insert into moonq._repeats select repeat.*;
  return true;
end $$;

-- Repeats that follow one another closely keep their task locked, and no claim gets it. So once its
-- max_delay is over, the key leaves the task alone, and the repeat makes a new one. Returns whether
-- it did so.
--
-- A key leaves only one task at a time. Otherwise, while no worker runs, it would make a new task
-- for every max_delay.
create or replace function moonq._leave_overdue_task(key moonq._keys) returns boolean
language plpgsql as $$
begin
  update moonq._keys k
  set overdue_id = k.task_id
  where (k.kind, k.type, k.key) = (key.kind, key.type, key.key)
    -- No claim could have had a task that this transaction made.
    and (
      select moonq._is_unclaimed(t.status, t.started_at) and t.created_at <> now()
      from moonq.tasks t
      where t.id = k.task_id
    )
    and (
      select moonq._is_unclaimed(t.status, t.started_at)
      from moonq.tasks t
      where t.id = k.overdue_id
    ) is not true;
  return found;
end $$;

-- Applies a repeat to the key's task. Returns false if the caller has to make a new task.
create or replace function moonq._debounce(
  key moonq._keys, payload jsonb, run_at timestamptz, expires_at timestamptz
) returns boolean language plpgsql as $$
declare
  repeat constant moonq._repeats := (
    pg_current_xact_id(), key.task_id, null, least(run_at, key.latest_run_at), expires_at, payload
  );
  so_far constant integer := coalesce(nullif(current_setting('moonq._repeats', true), ''), '0');
begin
  perform moonq._check_size('the payload', payload),
    set_config('moonq._repeats', (so_far + 1)::text, true);
  if coalesce(key.latest_run_at <= clock_timestamp(), false) and moonq._leave_overdue_task(key) then
    return false;
  elsif so_far < moonq._few_repeats() then
    return moonq._replace_task(repeat);
  end if;
  return moonq._keep_repeat(repeat);
end $$;

-- Entry point: trigger
create or replace function moonq._apply_repeats() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  repeat moonq._repeats;
begin
  for repeat in
    delete from moonq._repeats where author = pg_current_xact_id() returning *
  loop
    perform moonq._replace_task(repeat) where repeat.nth > moonq._few_repeats();
  end loop;
  perform set_config('moonq._will_repeat', '', true);
  return null;
end $$;

-- The condition lets only the transaction's first row through.
drop trigger if exists _at_commit on moonq._repeats;
create constraint trigger _at_commit after insert on moonq._repeats initially deferred for each row
when (
  current_setting('moonq._will_repeat', true) is distinct from 'on'
  and set_config('moonq._will_repeat', 'on', true) = 'on'
) execute function moonq._apply_repeats();
