-- Enqueuing copies of finished tasks.

-- Copies those that have finished, oldest first. The copy of a child or a follow-up holds another
-- task's data. So it is linked to that task too, and is erased with it.
create or replace function moonq._rerun(ids uuid[], out originals uuid[], out copies uuid[])
language plpgsql as $$
declare
  original moonq.tasks;
  copy uuid;
begin
  originals := '{}';
  copies := '{}';
  for original in
    select *
    from moonq.tasks
    where id = any (ids)
      and moonq._is_finished(status) is true
    order by _seq
    for key share -- so that the original is not erased before its copy is linked to it
  loop
    insert into moonq.tasks (
      type, payload, queue, priority, max_attempts, serial_key, limit_key, meta
    ) values (
      original.type, original.payload, original.queue, original.priority, original.max_attempts,
      original.serial_key, original.limit_key, original.meta
    )
    returning id into copy;
    originals := originals || original.id;
    copies := copies || copy;
  end loop;

  insert into moonq._origins (task_id, kind, origin_id)
  select made.copy_id, link.*
  from unnest(copies, originals) made (copy_id, original_id), lateral (
    select 'rerun', made.original_id
    union all
    select kind, origin_id
    from moonq._origins
    where task_id = made.original_id and kind <> 'rerun'
    union all
    select 'copied child', parent_id
    from moonq.tasks
    where id = made.original_id and parent_id is not null
  ) link;
end $$;

-- Returns the copy's id, or null if the task has not finished or does not exist.
-- Entry point: admin
create or replace function moonq.rerun(id uuid) returns uuid
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return (moonq._rerun(array[id])).copies[1];
end $$;
