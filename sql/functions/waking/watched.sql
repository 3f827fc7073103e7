-- Telling the workers that somebody has begun to watch a task.

-- A worker that gathers outcomes raises no flag for that, so every new watcher is notified.
create or replace function moonq._notify_of_watcher() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  ignored text;
begin
  if moonq._may_notify() then
    ignored := pg_notify('moonq_wake', 'watched ' || new.task_id);
  end if;
  return null;
end $$;

drop trigger if exists _at_commit on moonq._watchers;
create constraint trigger _at_commit after insert on moonq._watchers initially deferred
for each row execute function moonq._notify_of_watcher();
