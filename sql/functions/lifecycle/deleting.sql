-- What follows when tasks are deleted.

-- Deleting tasks removes all that belongs to them, and frees all that waited for them.
-- Entry point: trigger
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
  delete from moonq._dependencies where coalesce(task_id) = any (ids);
  delete from moonq._origins where task_id = any (ids);
  delete from moonq._refusals where subject = any (ids::text[]);

  -- A missing task counts as failed, but one that was done must never cancel its dependants.
  update moonq._dependencies set cancels = false
  where needs_id = any (array(select id from deleted where status = 'done')) and cancels;
  perform moonq._stop(array(select row(d.*)::moonq.tasks from deleted d where status = 'running'));
  -- Finished tasks too: one that was finished by hand may have told nobody.
  perform moonq._leave_lines(array(select serial_key from deleted)),
    moonq._tell_dependants(ids), moonq._tell_watchers(ids);
  return null;
end $$;

create or replace trigger _forget after delete on moonq.tasks referencing old table as deleted
for each statement execute function moonq._forget();

-- The same for TRUNCATE. It comes before, while the running tasks can still be read.
-- Entry point: trigger
create or replace function moonq._forget_all() returns trigger
language plpgsql as $$
begin
  perform moonq._stop(array(select t from moonq.tasks t where status = 'running')),
    moonq._tell_watchers(array(select task_id from moonq._watchers));
  delete from moonq._reviews where kind = 'timeout' and due_at > clock_timestamp();
  delete from moonq._refusals;
  delete from moonq.failures;
  delete from moonq._steps;
  delete from moonq._signals;
  delete from moonq._dependencies;
  delete from moonq._keys;
  delete from moonq._origins;
  return null;
end $$;

create or replace trigger _forget_all before truncate on moonq.tasks
for each statement execute function moonq._forget_all();
