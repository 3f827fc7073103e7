-- What follows when tasks are deleted.

-- Removes every row that belongs to the deleted tasks, and frees everything that waited for them.
-- No table has a foreign key to moonq.tasks, because that would slow every claim.
-- Entry point: trigger
create or replace function moonq._forget() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  ids constant uuid[] := array(select id from deleted);
begin
  if ids = '{}' then
    return null;
  end if;

  -- Other reviews are due soon, and go when they are resolved. A timeout may be months away.
  delete from moonq._reviews
  where kind = 'timeout'
    and key = any (ids::text[])
    and due_at > clock_timestamp();

  delete from moonq._misdated where task_id = any (ids);
  delete from moonq.failures where task_id = any (ids);
  delete from moonq._steps where task_id = any (ids);
  delete from moonq._signals where task_id = any (ids);
  delete from moonq._output where task_id = any (ids);
  delete from moonq._dependencies where coalesce(task_id) = any (ids);
  delete from moonq._origins where task_id = any (ids);
  delete from moonq._refusals where subject = any (ids::text[]);
  delete from moonq._shares where task_id = any (ids);
  delete from moonq._undoing where task_id = any (ids);
  delete from moonq._spared where task_id = any (ids);
  perform moonq._close_gaps(ids, array(select distinct parent_id from deleted));

  -- Pruning has to look again at the tasks that it kept for these. They may be many, so one row
  -- stands for them all.
  insert into moonq._spared (task_id, due_at)
  select id, now()
  from unnest(ids) id
  where (select true from moonq._spared s where s.keeper_id = id limit 1)
  on conflict do nothing;

  -- To its dependants, a task that is missing counts as failed. One that was done when it was
  -- deleted must not get them cancelled.
  update moonq._dependencies
  set cancels = false
  where needs_id = any (array(select id from deleted where status = 'done'))
    and cancels;

  perform moonq._stop(array(select row(d.*)::moonq.tasks from deleted d where status = 'running'));

  -- This includes the tasks that had finished: one that was finished by hand may have told nobody.
  perform
    moonq._leave_lines(array(select serial_key from deleted)),
    moonq._tell_dependants(ids),
    moonq._tell_watchers(ids);
  return null;
end $$;

create or replace trigger _forget
after delete on moonq.tasks
referencing old table as deleted
for each statement execute function moonq._forget();

-- The same for TRUNCATE. It runs beforehand, while the running tasks can still be read.
-- Entry point: trigger
create or replace function moonq._forget_all() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform
    moonq._stop(array(select t from moonq.tasks t where status = 'running')),
    moonq._tell_watchers(array(select task_id from moonq._watchers));

  delete from moonq._reviews where kind = 'timeout' and due_at > clock_timestamp();
  delete from moonq._refusals;
  delete from moonq._misdated;
  delete from moonq.failures;
  delete from moonq._steps;
  delete from moonq._signals;
  delete from moonq._output;
  delete from moonq._dependencies;
  delete from moonq._keys;
  delete from moonq._origins;
  delete from moonq._shares;
  delete from moonq._undoing;
  delete from moonq._spared;
  delete from moonq._gaps;
  delete from moonq._pruning;
  return null;
end $$;

create or replace trigger _forget_all
before truncate on moonq.tasks
for each statement execute function moonq._forget_all();
