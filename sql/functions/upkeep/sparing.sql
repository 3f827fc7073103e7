-- Which tasks stay past their retention, so that pruning changes nothing that is still stored.
--
-- Such a task gets a row in _spared, and pruning leaves it alone until that row is due. The row
-- names the first of these reasons that holds:
--
--   reason                                           keeper_id     it is judged again
--   it is an undo that has failed                                  once it has been retried
--   its unique key still gives its id to callers                   when the key expires
--   it has an undo that is unfinished or has failed  that undo     when its keeper is deleted
--   its next portion of undos is on the way                        after 10 seconds
--   it has a child, which an erase must reach        that child    when its keeper is deleted
--   a task that is not done needs or shares it       that task     the same
--   its parent is not done, and so may await it      the parent    the same
--   it was cancelled for a failed dependency         that task     the same
--
-- Two tasks may be each other's reason, as a failed parent and its child are. So a child, or a task
-- that needs this one, counts as a keeper only if it does not itself stay for this one's sake. The
-- other reasons always count. A workflow that has failed therefore stays whole until all of it is
-- past its retention. Then the parent goes, and its children follow.

-- The task's keeper, that one's keeper, and so on.
create or replace function moonq._keepers_of(task uuid) returns uuid[]
language plpgsql stable as $$
declare
  keepers uuid[] := '{}';
begin
  while cardinality(keepers) < 100 loop
    select keeper_id into task
    from moonq._spared
    where task_id = task;
    exit when task is null or task = any (keepers);
    keepers := keepers || task;
  end loop;
  return keepers;
end $$;

create or replace function moonq._stays_for(other uuid, task uuid) returns boolean
language sql stable as $$ select task = any (moonq._keepers_of(other)) $$;

-- Whether the task is stored, and may run again, if only by being retried.
create or replace function moonq._may_run(task uuid) returns boolean
language plpgsql stable as $$
begin
  return (select status <> 'done' from moonq.tasks where id = task) is true;
end $$;

-- A child that stays for a reason of its own, or null. It takes the one that is likely to stay
-- longest. Only 200 are read, so the parent of a larger family may go before its last children.
create or replace function moonq._lasting_child(task uuid, out id uuid, out type text)
language plpgsql stable as $$
declare
  child record;
begin
  for child in
    select c.id, c.type
    from (select c.id, c.type, c.finished_at from moonq._children_of(task) c limit 200) c
    order by c.finished_at desc nulls first
  loop
    if not moonq._stays_for(child.id, task) then
      id := child.id;
      type := child.type;
      return;
    end if;
  end loop;
end $$;

-- The child for which the task stays, or null. A task that has a successor stays for no child, or
-- an endless chain would be kept whole. A successor is a descendant of the task's own type, or one
-- that is eight generations down.
create or replace function moonq._keeping_child(task uuid, type text) returns uuid
language plpgsql stable as $$
declare
  descendant record := moonq._lasting_child(task);
  child constant uuid := descendant.id;
begin
  for generation in 1..8 loop
    if descendant.id is null then
      return child;
    end if;
    exit when descendant.type = type;
    descendant := moonq._lasting_child(descendant.id);
  end loop;
  return null;
end $$;

-- The undo for which the task stays, or null.
create or replace function moonq._keeping_undo(task uuid) returns uuid
language plpgsql stable as $$
begin
  return coalesce(
    moonq._unfinished_undo(task),
    (
      select s.undo_id
      from moonq._steps s
      where s.task_id = task
        and s.undo_failed
        and (select u.status = 'error' from moonq.tasks u where u.id = s.undo_id)
      limit 1
    )
  );
end $$;

-- A task that comes after this one, awaits it or shares it, and may run again. The parent is left
-- out, because it is a reason of another kind.
create or replace function moonq._keeping_dependant(task uuid, parent uuid) returns uuid
language plpgsql stable as $$
begin
  return (
    select id
    from (
      select task_id as id from moonq._dependencies where needs_id = task
      union all
      select sharer_id from moonq._shares where task_id = task
    ) asker
    where case
      when id is distinct from parent and moonq._may_run(id) then not moonq._stays_for(id, task)
    end
    limit 1
  );
end $$;

-- Whether a task's parent may still ask for it. A parent that restarts forgets the children that
-- have finished, or an endless loop would keep them all. It knows such a child again if its payload
-- has the id, if a key has given it the child since, or if it has awaited the child since.
create or replace function moonq._is_kept_by_parent(task uuid, parent uuid, ended_at timestamptz)
returns boolean language plpgsql stable as $$
begin
  return (
    select p.status <> 'done' and case
      when ended_at < moonq._last_restart(p.id)
      then exists (select from moonq._shares where (task_id, sharer_id) = (task, parent))
        or exists (select from moonq._dependencies where (needs_id, task_id) = (task, parent))
        or moonq._mentions(p.payload, task)
      else true
    end
    from moonq.tasks p
    where p.id = parent
  );
end $$;

-- The dependency whose failure cancelled this task, while the two can still be retried in turn.
create or replace function moonq._keeping_dependency(task uuid) returns uuid
language plpgsql stable as $$
declare
  broken constant uuid := moonq._dependency_in_state(task, 'broken');
begin
  return case when moonq._may_run(broken) then broken end;
end $$;

-- A row of _spared for each of these finished tasks that has to stay. Most tasks have no relatives,
-- so a probe comes before each call.
create or replace function moonq._reasons_to_stay(places tid[]) returns setof moonq._spared
language plpgsql stable as $$
begin
  return query
  with own_reasons as materialized (
    select t.id, t.type, t.status, t.parent_id,
      greatest(t.finished_at, t.created_at) as ended_at, -- finished_at may be backdated
      case
        when t.status = 'error' then (select true from moonq._steps where undo_id = t.id limit 1)
      end as is_failed_undo,
      (
        select k.expires_at
        from moonq._keys k
        where k.task_id = t.id
          and k.kind || '' = 'unique'
          and (k.expires_at > statement_timestamp()) is true
        limit 1
      ) as key_expires_at,
      t.status <> 'done' and moonq._owes_undo(t.id) as has_undos
    from moonq.tasks t
    where t.ctid = any (places)
  ), with_undos as materialized (
    select t.*, case when t.has_undos then moonq._keeping_undo(t.id) end as undo_id
    from own_reasons t
  ), with_times as materialized (
    select t.*,
      case
        when t.key_expires_at is not null then t.key_expires_at
        when t.has_undos and t.undo_id is null and moonq._is_being_undone(t.id)
          then now() + '10 seconds'
      end as due_at
    from with_undos t
  ), with_keepers as materialized (
    select t.*,
      case when t.is_failed_undo is null and t.due_at is null then coalesce(
        t.undo_id,
        case
          when (select true from moonq._children_of(t.id) limit 1)
          then moonq._keeping_child(t.id, t.type)
        end,
        case
          when (select true from moonq._dependencies where needs_id = t.id limit 1)
            or (select true from moonq._shares where task_id = t.id limit 1)
          then moonq._keeping_dependant(t.id, t.parent_id)
        end,
        case
          when t.parent_id is null then null
          when moonq._is_kept_by_parent(t.id, t.parent_id, t.ended_at) then t.parent_id
        end,
        case when t.status = 'cancelled' then moonq._keeping_dependency(t.id) end
      ) end as keeper_id
    from with_times t
  )
  select id, keeper_id, due_at
  from with_keepers
  where num_nonnulls(is_failed_undo, due_at, keeper_id) > 0;
end $$;

-- A new keeper may close a circle of tasks that stay only for one another. This has the others in
-- each such circle judged again, and one of them will find that its reason no longer counts.
create or replace function moonq._break_circles(tasks uuid[], keepers uuid[]) returns void
language plpgsql as $$
begin
  with chains as materialized (
    select keeper || moonq._keepers_of(keeper) as members, array_agg(task) as kept
    from unnest(tasks, keepers) changed (task, keeper)
    where keeper is not null
    group by keeper
  )
  update moonq._spared
  set due_at = now()
  where task_id = any (array(
    select member
    from chains, unnest(members) member
    where members && kept
      and member <> all (kept)
  ));
end $$;

-- Spares those of these locked tasks that have to stay, and returns their ids.
create or replace function moonq._spare(places tid[]) returns uuid[]
language plpgsql as $$
declare
  changed record;
begin
  with reasons as materialized (
    select * from moonq._reasons_to_stay(places)
  ), compared as materialized (
    select r.*, old.keeper_id as old_keeper_id, old.due_at as old_due_at, old.task_id as old_id
    from reasons r
    left join lateral (select * from moonq._spared where task_id = r.task_id limit 1) old on true
  ), noted as (
    insert into moonq._spared (task_id, keeper_id, due_at)
    select task_id, keeper_id, due_at
    from compared
    where (task_id, keeper_id, due_at) is distinct from (old_id, old_keeper_id, old_due_at)
    on conflict (task_id) do update
    set keeper_id = excluded.keeper_id,
      due_at = excluded.due_at
  )
  select array(select task_id from reasons) as spared,
    array_agg(task_id) as tasks,
    array_agg(keeper_id) as keepers
  into changed
  from compared
  where keeper_id is distinct from old_keeper_id;

  if changed.tasks is not null then
    perform moonq._break_circles(changed.tasks, changed.keepers);
  end if;
  return changed.spared;
end $$;
