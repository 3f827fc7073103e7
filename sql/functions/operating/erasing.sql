-- Erasing tasks, with all that holds a copy of their payload. lifecycle/deleting.sql does the part
-- that follows any delete.

-- These tasks with their children and follow-ups, and theirs in turn, in order of id.
create or replace function moonq._erasable(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    with recursive tree (id) as (
      select id
      from moonq.tasks
      where id = any (ids)
      union
      select made.id
      from tree, lateral (
        select id from moonq._children_of(tree.id)
        union all
        select task_id from moonq._origins where origin_id = tree.id and kind <> 'rerun'
        offset 0
      ) made
    )
    select id
    from tree
    order by id
  );
end $$;

-- The way back up: these tasks, with each task whose erasing would take one of them along.
create or replace function moonq._with_makers(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    with recursive lineage (id) as (
      select unnest(ids)
      union
      select maker.id
      from lineage, lateral (
        select parent_id from moonq.tasks where id = lineage.id and parent_id is not null
        union all
        select ancestor_id from moonq._gaps where task_id = lineage.id
        union all
        select origin_id from moonq._origins where task_id = lineage.id and kind <> 'rerun'
        offset 0
      ) maker (id)
    )
    select id
    from lineage
    where id is not null
  );
end $$;

-- Those of these tasks that have a child or a follow-up.
create or replace function moonq._makers_among(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    select parent_id from moonq.tasks where parent_id = any (ids)
    union
    select ancestor_id from moonq._gaps where ancestor_id = any (ids)
    union
    select origin_id from moonq._origins where origin_id = any (ids) and kind <> 'rerun'
  );
end $$;

-- Those of these tasks that are unfinished, or that an unfinished task may still read: their
-- parent, a dependant, or a workflow that shares them.
create or replace function moonq._needed_by_unfinished(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    select t.id
    from moonq.tasks t
    where t.id = any (ids)
      and (
        not moonq._is_finished(t.status)
        or t.parent_id is not null
          and (select not moonq._is_finished(p.status) from moonq.tasks p where p.id = t.parent_id)
      )
    union
    select d.needs_id
    from moonq._dependencies d
    where d.needs_id = any (ids)
      and (select not moonq._is_finished(w.status) from moonq.tasks w where w.id = d.task_id)
    union
    select s.task_id
    from moonq._shares s
    where s.task_id = any (ids)
      and (select not moonq._is_finished(w.status) from moonq.tasks w where w.id = s.sharer_id)
  );
end $$;

-- The undos that would never be done without these tasks: those that a task owes unless it
-- succeeds, and those that are among the tasks themselves, unfinished or failed.
create or replace function moonq._owed_undos(ids uuid[])
returns table (id uuid, step text, is_undo boolean, is_enqueued boolean)
language plpgsql as $$
begin
  return query
  select s.task_id, s.task_id || s.name collate "default", false, s.undo_id is not null
  from moonq._steps s
  where s.task_id = any (ids)
    and s.undo is not null
    and s.forgotten = 0
    and not s.undone
    and (select t.status <> 'done' from moonq.tasks t where t.id = s.task_id)
    and (select u.status from moonq.tasks u where u.id = s.undo_id) is distinct from 'done'
  union all
  select s.undo_id, s.task_id || s.name collate "default", true, true
  from moonq._steps s
  where s.undo_id = any (ids)
    and (select u.status not in ('done', 'cancelled') from moonq.tasks u where u.id = s.undo_id);
end $$;

-- The tasks whose erasing would lose an undo of this family's.
create or replace function moonq._would_lose_undos(family uuid[]) returns uuid[]
language plpgsql as $$
begin
  return moonq._with_makers(array(select id from moonq._owed_undos(family)));
end $$;

-- Locks the tasks that `_erasable` finds, and returns them. Until a task is locked it may still get
-- a child or a follow-up, so this looks again until it finds nothing new. It locks their keys
-- first, as an enqueue does, so that the two can't deadlock.
create or replace function moonq._lock_erasable(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  seen uuid[];
  locked uuid[] := '{}';
begin
  loop
    seen := moonq._erasable(ids);
    exit when seen = locked;

    perform
    from moonq._keys
    where task_id = any (seen)
    order by kind, type, key
    for update;

    perform
    from moonq.tasks
    where id = any (seen)
    order by id
    for update;

    locked := seen;
  end loop;
  return locked;
end $$;

-- A bucket lists the tasks that it last saw running. While a claim has the limits' lock, this
-- leaves their ids for the next claim or prune to drop.
create or replace function moonq._erase_from_buckets(ids uuid[]) returns void
language plpgsql as $$
declare
  names constant text[] := array(
    select distinct moonq._bucket_name(b.type, b.queue, b.tenant) from (
      select distinct type, queue, limit_key from moonq.tasks where id = any (ids) and _limited
    ) t, moonq._buckets_of(t.type, t.queue, coalesce(t.limit_key, '')) b
  );
begin
  if names <> '{}' and pg_try_advisory_xact_lock(moonq._lock_space(), 1) then
    update moonq._buckets set running = array(
      select task from unnest(running) task where task <> all (ids)
        or (select status = 'running' from moonq.tasks where id = task)
        or exists (select from moonq._stopping where task_id = task)
    ) where name = any (names) and running && ids;
  end if;
end $$;

-- Erases tasks that `_lock_erasable` has returned.
create or replace function moonq._erase(erased uuid[]) returns void
language plpgsql as $$
begin
  perform moonq._erase_from_buckets(erased);
  perform moonq._forget_lines(array(select serial_key from moonq.tasks where id = any (erased)));
  delete from moonq._keys where task_id = any (erased);
  delete from moonq.tasks where id = any (erased);
  delete from moonq._watchers where task_id = any (erased);
  update moonq._origins set origin_id = null where origin_id = any (erased);
  update moonq._schedule_tasks set task_id = null where task_id = any (erased);
end $$;

-- Returns false if there is no such task.
-- Entry point: admin
create or replace function moonq.delete(id uuid, force boolean default false) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  family uuid[];
begin
  family := moonq._lock_erasable(array[id]);
  if force is not true and exists (select from moonq._owed_undos(family)) then
    perform moonq._refuse(
      'deleting task %s would lose an undo that is owed: cancel it and let its undos run first, '
        'or delete it with force',
      id::text
    );
  end if;
  perform moonq._erase(family);
  return family <> '{}';
end $$;
