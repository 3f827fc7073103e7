-- What an operator can do to tasks and queues.

-- Asks the hosts to stop these running tasks. The module can't stop a handler, so it isn't asked.
create or replace function moonq._stop(running moonq.tasks[]) returns void
language plpgsql as $$
begin
  insert into moonq._stopping (task_id, token, worker, type, queue, serial_key, limit_key)
  select t.id, t._token, t._worker, t.type, t.queue, t.serial_key, t.limit_key
  from unnest(running) t where (select is_host from moonq._workers w where w.id = t._worker)
  on conflict do nothing;
  if found then
    notify moonq_stop;
  end if;
  insert into moonq._tenant_reviews (limit_key)
  select distinct coalesce(t.limit_key, '') from unnest(running) t where t._limited;
  if found then
    notify moonq_wake;
  end if;
end $$;

-- Cancels the unfinished ones and their unfinished descendants. Returns which of `ids` it did.
create or replace function moonq._cancel(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  generation uuid[];
  running moonq.tasks[];
  cancelled uuid[];
begin
  while ids <> '{}' loop
    select array_agg(id), array_agg(task) filter (where status = 'running') into generation, running
    from (
      select id, status, t as task from moonq.tasks t
      where id = any (ids) and not moonq._is_finished(status) order by id for no key update
    ) unfinished;
    update moonq.tasks
    set status = 'cancelled', finished_at = clock_timestamp(), _token = null, _wait = null
    where id = any (generation);
    perform moonq._stop(running), moonq._finished(generation);
    cancelled := coalesce(cancelled, generation, '{}');
    ids := array(select id from moonq.tasks where parent_id = any (generation));
  end loop;
  return coalesce(cancelled, '{}');
end $$;

create or replace function moonq.cancel(id uuid) returns boolean
language plpgsql as $$
begin
  return moonq._cancel(array[id]) <> '{}';
end $$;

-- error, cancelled -> pending, with a fresh set of attempts and its stored steps. A task waits
-- first for its line, its dependencies and the end of a cancelled attempt. Returns those it moved.
create or replace function moonq._retry(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  retried uuid[];
begin
  with moved as (
    update moonq.tasks t set
      (status, _wait) = (
        select case when wait is null then 'pending' else 'waiting' end, wait from (select case
          when t.serial_key is not null then 'line'
          when (select true from moonq._dependencies d where d.task_id = t.id limit 1)
            or (select true from moonq._stopping s where s.task_id = t.id limit 1) then 'tasks'
        end) reason (wait)
      ),
      attempt = 0, progress = 0, finished_at = null, user_message = null, _token = null,
      run_at = now(), _scheduled_at = coalesce(t._scheduled_at, t.run_at),
      expires_at = case when t.expires_at > clock_timestamp() then t.expires_at end
    where t.id = any (ids) and t.status || '' in ('error', 'cancelled')
    returning t.id
  )
  select coalesce(array_agg(id), '{}') into retried from moved;

  update moonq._dependencies set state = 'new' where task_id = any (retried);
  insert into moonq._reviews (kind, key)
  select case _wait when 'line' then 'line' else 'task' end, coalesce(serial_key, id::text)
  from moonq.tasks where id = any (retried);
  perform moonq._tell_watchers(retried);
  return retried;
end $$;

create or replace function moonq.retry(id uuid) returns boolean
language plpgsql as $$
begin
  return moonq._retry(array[id]) <> '{}';
end $$;

create or replace function moonq.pause(queue text) returns boolean
language plpgsql as $$
begin
  perform moonq._check_text('queue', queue);
  insert into moonq._paused (queue) values (queue) on conflict do nothing;
  return found;
end $$;

create or replace function moonq.resume(queue text) returns boolean
language plpgsql as $$
begin
  perform moonq._check_text('queue', queue);
  notify moonq_wake;
  delete from moonq._paused p where p.queue = resume.queue;
  return found;
end $$;

-- Deleting tasks removes all that belongs to them, and frees all that waited for them.
create or replace function moonq._forget() returns trigger
language plpgsql as $$
declare
  ids constant uuid[] := array(select id from deleted);
begin
  if ids = '{}' then
    return null;
  end if;
  delete from moonq._reviews
  where kind = 'timeout' and key = any (ids::text[]) and due_at > clock_timestamp();
  delete from moonq.failures where task_id = any (ids);
  delete from moonq._steps where task_id = any (ids);
  delete from moonq._signals where task_id = any (ids);
  delete from moonq._dependencies where task_id = any (ids);

  -- A missing task counts as failed, but one that was done must never cancel its dependants.
  update moonq._dependencies set cancels = false
  where needs_id = any (array(select id from deleted where status = 'done'));
  perform moonq._stop(array(select row(d.*)::moonq.tasks from deleted d where status = 'running'));
  -- Finished tasks too: one that was finished by hand may have told nobody.
  perform moonq._vacate(array(select serial_key from deleted where serial_key is not null), null),
    moonq._tell_dependants(ids), moonq._tell_watchers(ids);
  return null;
end $$;

create or replace trigger _forget after delete on moonq.tasks referencing old table as deleted
for each statement execute function moonq._forget();

create or replace function moonq._forget_all() returns trigger
language plpgsql as $$
begin
  delete from moonq.failures;
  delete from moonq._steps;
  delete from moonq._signals;
  delete from moonq._dependencies;
  delete from moonq._keys;
  return null;
end $$;

create or replace trigger _forget_all after truncate on moonq.tasks
for each statement execute function moonq._forget_all();
