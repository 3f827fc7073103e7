-- Cancelling tasks.

-- The unfinished ones among these tasks, and their unfinished descendants, in order of id. The walk
-- goes on below finished children. It leaves out each undo and each shared task, and everything
-- below one.
create or replace function moonq._cancellable(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    with recursive tree (id, is_finished) as (
      select id, false
      from moonq.tasks
      where id = any (ids)
        and not moonq._is_finished(status)
      union
      select child.*
      from tree, lateral (
        select t.id, moonq._is_finished(t.status)
        from moonq._children_of(tree.id) t
        where (select true from moonq._steps s where s.undo_id = t.id limit 1) is null
          and (select true from moonq._any_share(t.id, t.parent_id)) is null
        offset 0
      ) child
    )
    select id
    from tree
    where not is_finished
    order by id
  );
end $$;

-- Locks the tasks that `_cancellable` finds, and returns them.
--
-- Locking one generation after another could deadlock with a batch of outcomes, which locks in
-- order of id. So this finds the whole tree first, and locks it in that order too. A task can spawn
-- more children until it is locked, so this repeats until it finds no new ones.
create or replace function moonq._lock_cancellable(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  seen uuid[];
  locked uuid[] := '{}';
begin
  loop
    seen := moonq._cancellable(ids);
    exit when seen = locked;
    locked := array(
      select id
      from moonq.tasks
      where id = any (seen)
        and not moonq._is_finished(status)
      order by id
      for no key update
    );
  end loop;
  return locked;
end $$;

-- unfinished -> cancelled, with their descendants. Returns which of `ids` it moved.
-- Entry point: canceller
create or replace function moonq._cancel(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  cancelled uuid[];
  moment timestamptz;
  were_running moonq.tasks[];
begin
  cancelled := moonq._lock_cancellable(ids);
  moment := clock_timestamp();

  -- `_stop` needs their tokens, which the update clears.
  were_running := array(
    select t
    from moonq.tasks t
    where id = any (cancelled)
      and status is not distinct from 'running'
  );

  update moonq.tasks
  set status = 'cancelled',
    finished_at = moment,
    _token = null,
    _wait = null
  where id = any (cancelled);

  perform
    moonq._stop(were_running),
    moonq._finished(cancelled);
  return array(select unnest(ids) intersect select unnest(cancelled) order by 1);
end $$;

-- Entry point: canceller
create or replace function moonq.cancel(id uuid) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return moonq._cancel(array[id]) <> '{}';
end $$;
