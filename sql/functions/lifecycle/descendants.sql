-- The way from a task down to its descendants, which pruning must not break.
--
-- A task that is pruned while it has children leaves a row in _gaps, which names its nearest stored
-- ancestor. Its children keep their parent_id, and count as that ancestor's from then on. The row
-- goes with the last of them, so an endless chain of successors has one row at a time.

-- The task's children, and those of its descendants that were pruned. It is inlined.
create or replace function moonq._children_of(task uuid) returns setof moonq.tasks
language sql stable as $$
  select child.*
  from (
    select task as id
    union all
    select task_id from moonq._gaps where ancestor_id = task
  ) parent, lateral (
    select * from moonq.tasks t where t.parent_id = parent.id offset 0
  ) child
$$;

-- Call this before pruning tasks. It takes parents first, so that each row is moved only once.
create or replace function moonq._leave_gaps(places tid[]) returns void
language plpgsql as $$
declare
  pruned record;
  ancestor uuid;
begin
  for pruned in
    select t.id, t.parent_id
    from moonq.tasks t
    where t.ctid = any (places)
      and case
        when t.parent_id is not null then (select true from moonq._children_of(t.id) limit 1)
      end
    order by t._seq
  loop
    ancestor := coalesce(
      (select ancestor_id from moonq._gaps where task_id = pruned.parent_id),
      pruned.parent_id
    );

    update moonq._gaps
    set ancestor_id = ancestor
    where ancestor_id = pruned.id;

    insert into moonq._gaps (task_id, ancestor_id)
    values (pruned.id, ancestor)
    on conflict (task_id) do update
    set ancestor_id = excluded.ancestor_id;
  end loop;
end $$;

-- Drops the gaps that lead nowhere once these tasks, which had those parents, are deleted.
create or replace function moonq._close_gaps(ids uuid[], parents uuid[]) returns void
language plpgsql as $$
begin
  delete from moonq._gaps
  where ancestor_id = any (ids);

  delete from moonq._gaps g
  where g.task_id = any (ids || parents)
    and (select true from moonq.tasks t where t.parent_id = g.task_id limit 1) is null;
end $$;
