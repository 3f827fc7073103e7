-- Notifying those who follow a task.

-- Has the changes of a task notified for the next minute.
-- Entry point: producer reader
create or replace function moonq._watch(task uuid) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  insert into moonq._watchers values (task, clock_timestamp() + interval '1 minute')
  on conflict (task_id) do update set expires_at = excluded.expires_at;
end $$;

-- Has the changes of a task notified on moonq_task. Returns until when: a minute from now.
-- Entry point: producer reader
create or replace function moonq.watch(id uuid) returns timestamptz
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  if not exists (select from moonq.tasks t where t.id = watch.id) then
    raise no_data_found using message = format('moonq: there is no task %s', id);
  end if;
  perform moonq._watch(id);
  return (select expires_at from moonq._watchers where task_id = id);
end $$;

create or replace function moonq._tell_watchers(ids uuid[]) returns void
language plpgsql as $$
begin
  perform pg_notify('moonq_task', task_id::text) from moonq._watchers where task_id = any (ids);
end $$;
