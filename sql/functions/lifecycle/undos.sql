-- Undoing the steps of a task that has failed or was cancelled.
--
-- The transaction that ends the task enqueues its undos as waiting tasks. Each holds a copy of the
-- payload, so a task that owes many gets them a portion at a time. The task depends on each undo,
-- and so is reviewed when one ends. `_follow_undos` then enqueues the next portion, or frees the
-- task's line, which has waited for the undos.
--
-- The review of an undo asks `_held_for_undos` whether it may start, and so does the review of a
-- task that is retried. Nothing else asks. So whatever can change that answer has to leave a
-- review, either directly or through a dependency.

-- Whether any current step of the task has an undo.
create or replace function moonq._owes_undo(task uuid) returns boolean
language plpgsql stable as $$
begin
  return exists (
    select
    from moonq._steps
    where task_id = task
      and undo is not null
      and forgotten = 0
  );
end $$;

-- Whether the task has ended since it last ran a step with an undo. The newest undo comes first.
create or replace function moonq._has_begun_undoing(task uuid) returns boolean
language plpgsql stable as $$
begin
  return (
    select undo_id is not null
    from moonq._steps
    where task_id = task
      and undo is not null
      and forgotten = 0
    order by last_write desc
    limit 1
  ) is true;
end $$;

-- Of the task's undos that are enqueued and unfinished, the one that will run last, or null.
create or replace function moonq._unfinished_undo(task uuid) returns uuid
language plpgsql stable as $$
begin
  return (
    select s.undo_id
    from moonq._steps s
    where s.task_id = task
      and s.undo is not null
      and s.forgotten = 0
      and (select not moonq._is_finished(u.status) from moonq.tasks u where u.id = s.undo_id)
    order by s.last_write
    limit 1
  );
end $$;

-- The steps whose undo has no task yet, newest first. It is inlined.
create or replace function moonq._steps_to_undo(task uuid) returns setof moonq._steps
language sql stable as $$
  select *
  from moonq._steps
  where task_id = task
    and undo is not null
    and forgotten = 0
    and (undo_id is null) is true
  order by last_write desc
$$;

-- Whether the task has undos that are unfinished, or that wait for their portion.
create or replace function moonq._is_being_undone(task uuid) returns boolean
language plpgsql stable as $$
begin
  return moonq._has_begun_undoing(task) and (
    moonq._unfinished_undo(task) is not null or exists (select from moonq._steps_to_undo(task))
  );
end $$;

-- The task for whose undos this line waits, if there is one. It is inlined.
create or replace function moonq._undone_in_line(line text) returns setof uuid
language sql stable as $$
  select task_id
  from moonq._undoing
  where serial_key = line
    and moonq._is_being_undone(task_id)
  limit 1
$$;

-- Whether a line that has no holder still waits for an earlier task: for its cancelled handler to
-- stop, or for its undos. Either leaves a review when it is over.
create or replace function moonq._is_line_held_up(line text) returns boolean
language plpgsql stable as $$
begin
  return exists (select from moonq._stopping where serial_key = line)
    or exists (select from moonq._undone_in_line(line));
end $$;

-- The steps whose undo is enqueued and not done. The status of an undo that was deleted is null.
create or replace function moonq._open_undos(task uuid)
returns table (step moonq._steps, status text)
language sql stable as $$
  select s, u.status
  from moonq._steps s
  left join lateral (select status from moonq.tasks where id = s.undo_id limit 1) u on true
  where s.task_id = task
    and s.undo is not null
    and s.forgotten = 0
    and s.undo_id is not null
    and not s.undone
    and u.status is distinct from 'done'
$$;

-- The steps that the task's next attempt will forget: the first that was undone, and each that was
-- written after that one began. So a step is forgotten together with the steps nested inside it,
-- and with those that it is nested in.
create or replace function moonq._undone_steps(task uuid) returns setof moonq._steps
language sql stable as $$
  with first_undone as (
    select min(first_write) as began
    from moonq._steps
    where task_id = task
      and undo is not null
      and forgotten = 0
      and undo_id is not null
    having count(*) > 0
  )
  select s.*
  from first_undone, lateral (
    select *
    from moonq._steps
    where task_id = task
      and forgotten = 0
      and last_write >= first_undone.began
    offset 0
  ) s
$$;

-- Returns the size of the undo's payload.
create or replace function moonq._enqueue_undo(task moonq.tasks, step moonq._steps) returns integer
language plpgsql as $$
declare
  value constant jsonb := moonq._embed(step.value, 0);
  payload constant jsonb := jsonb_build_object(
    'id', task.id,
    'type', task.type,
    'step', step.name,
    'key', step.key,
    'value', value,
    'payload', moonq._embed(task.payload, coalesce(octet_length(value::text), 0))
  );
  new_id uuid;
begin
  insert into moonq.tasks (type, queue, limit_key, parent_id, meta, status, _wait, payload)
  values (step.undo, task.queue, task.limit_key, task.id, task.meta, 'waiting', 'tasks', payload)
  returning id into new_id;

  update moonq._steps
  set undo_id = new_id
  where (task_id, forgotten, name) = (task.id, 0, step.name);

  -- This has the task reviewed when the undo ends. And a task that has any dependency, even one
  -- that is met, is reviewed before it runs again, so a retry waits for the undo.
  insert into moonq._dependencies (needs_id, task_id, state)
  values (new_id, task.id, 'armed');

  insert into moonq._reviews (kind, key)
  values ('task', new_id);
  return pg_column_size(payload);
end $$;

-- Enqueues the next portion of a locked task's undos: 20 of them, or as many as first reach 1 MB.
-- Returns whether there were any.
create or replace function moonq._enqueue_portion(task moonq.tasks) returns boolean
language plpgsql as $$
declare
  step moonq._steps;
  bytes integer := 0;
begin
  for step in select * from moonq._steps_to_undo(task.id) limit 20 loop
    bytes := bytes + moonq._enqueue_undo(task, step);
    exit when bytes >= 1000000;
  end loop;
  return bytes > 0;
end $$;

-- Arranges for the task to be reviewed again when `needed` has finished.
create or replace function moonq._wait_for(task uuid, needed uuid) returns void
language plpgsql as $$
begin
  insert into moonq._dependencies (needs_id, task_id)
  values (needed, task)
  on conflict on constraint _dependencies_pkey do update
  set state = 'new';

  insert into moonq._reviews (kind, key)
  values ('task', task);
end $$;

-- Takes the undoing of a locked task on from wherever it is. Returns whether it is still going on.
create or replace function moonq._go_on_undoing(task moonq.tasks) returns boolean
language plpgsql as $$
declare
  unfinished constant uuid := moonq._unfinished_undo(task.id);
  line text;
begin
  if unfinished is null and not moonq._enqueue_portion(task) then
    delete from moonq._undoing
    where task_id = task.id
    returning serial_key into line;
    perform moonq._leave_lines(array[line]) where line is not null;
    return false;
  end if;

  -- An undo that was retried has met its dependency before.
  perform moonq._wait_for(task.id, unfinished)
  from moonq._dependencies
  where (needs_id, task_id) = (unfinished, task.id)
    and state || '' = 'met';

  insert into moonq._undoing (task_id, serial_key)
  select task.id, task.serial_key
  where task.serial_key is not null
    or exists (select from moonq._steps_to_undo(task.id))
  on conflict do nothing;
  return true;
end $$;

-- Begins to undo those of these tasks that owe undos. They have just ended, and are locked.
create or replace function moonq._begin_undoing(ids uuid[]) returns void
language plpgsql as $$
begin
  perform moonq._go_on_undoing((select t from moonq.tasks t where t.id = owing.id))
  from (
    select id
    from unnest(ids) id
    where (
      select true
      from moonq._steps s
      where s.task_id = id and s.undo is not null and s.forgotten = 0
      limit 1
    )
    offset 0
  ) owing;
end $$;

-- Resolves the review of a task that has ended, or that was retried and waits for its line.
create or replace function moonq._follow_undos(review moonq._reviews) returns void
language plpgsql as $$
declare
  task moonq.tasks;
begin
  if not moonq._has_begun_undoing(review.key::uuid) then
    return;
  end if;

  select * into task
  from moonq.tasks
  where id = review.key::uuid
  for no key update skip locked;
  if not found then
    perform moonq._review_later(review);
  elsif task.status in ('error', 'cancelled', 'waiting') then
    perform moonq._arm_dependencies(review);
    perform moonq._go_on_undoing(task);
  end if;
end $$;

-- An undo waits for the undo of the next newer step, and for the task's handler to stop. A
-- cancelled undo may have ended while newer ones were still running, so this looks past those.
create or replace function moonq._undo_must_wait(step moonq._steps) returns boolean
language plpgsql as $$
declare
  previous_undo record;
begin
  select u.id, u.status into previous_undo
  from moonq._steps s,
    lateral (select * from moonq.tasks where id = s.undo_id limit 1) u
  where s.task_id = step.task_id
    and s.undo is not null
    and s.forgotten = 0
    and s.last_write > step.last_write
    and u.status <> 'cancelled'
  order by s.last_write
  limit 1;

  if not moonq._is_finished(previous_undo.status) then
    perform moonq._wait_for(step.undo_id, previous_undo.id);
    return true;
  end if;
  return exists (select from moonq._stopping where task_id = step.task_id);
end $$;

-- A retried task waits until all of its undos are done. Otherwise it could, say, charge a card
-- again before the first charge was refunded.
create or replace function moonq._retry_must_wait(task uuid) returns boolean
language plpgsql as $$
declare
  undo record;
  has_open_undo boolean := false;
begin
  if not moonq._has_begun_undoing(task) then
    return false;
  end if;

  for undo in select * from moonq._open_undos(task) loop
    has_open_undo := true;
    if undo.status is null then
      -- It was deleted before it was done, so another takes its place.
      perform moonq._enqueue_undo(t, undo.step)
      from moonq.tasks t
      where t.id = task;

      insert into moonq._reviews (kind, key)
      values ('task', task);
    elsif not moonq._is_finished(undo.status) then
      perform moonq._wait_for(task, (undo.step).undo_id);
    end if;
  end loop;
  return moonq._go_on_undoing((select t from moonq.tasks t where t.id = task)) or has_open_undo;
end $$;

-- Of these waiting tasks, which are otherwise ready, returns those that have to go on waiting:
-- first the undos among them, and then the tasks that have undos.
create or replace function moonq._held_for_undos(ids uuid[]) returns uuid[]
language plpgsql as $$
begin
  return array(
    select s.undo_id
    from moonq._steps s
    where s.undo_id = any (ids)
      and moonq._undo_must_wait(s)
  ) || array(
    with owing as (
      select distinct task_id
      from moonq._steps
      where task_id = any (ids)
        and undo is not null
        and forgotten = 0
      offset 0
    )
    select task_id
    from owing
    where moonq._retry_must_wait(task_id)
  );
end $$;

-- Reviews the tasks that these undos belong to. A task that waits for a failed undo has no open
-- dependency on it, so nothing else would tell it of a change. Call this when such an undo is
-- retried, deleted, or marked as done by hand.
create or replace function moonq._review_undone_tasks(undos uuid[]) returns void
language plpgsql as $$
begin
  update moonq._steps
  set undo_failed = false
  where undo_id = any (undos)
    and undo_failed is not distinct from true;

  insert into moonq._reviews (kind, key)
  select distinct 'task', task_id::text
  from moonq._steps
  where undo_id = any (undos)
    and forgotten = 0;
end $$;

-- Marks the steps of those of these tasks that are undos. They have ended in `error`.
create or replace function moonq._note_failed_undos(ids uuid[]) returns void
language plpgsql as $$
begin
  update moonq._steps
  set undo_failed = true
  where undo_id = any (ids);
end $$;

-- When an undo that is done is deleted, its step has to remember that it was done.
-- Entry point: trigger
create or replace function moonq._note_deleted_undos() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  children record;
begin
  select array_agg(id) as ids,
    array_agg(id) filter (where status = 'done') as done
  into children
  from deleted
  where parent_id is not null;

  if children.ids is not null then
    update moonq._steps
    set undone = true
    where undo_id = any (children.done);

    perform moonq._review_undone_tasks(children.ids);
  end if;
  return null;
end $$;

create or replace trigger _note_deleted_undos
after delete on moonq.tasks
referencing old table as deleted
for each statement execute function moonq._note_deleted_undos();

-- Once a cancelled handler has stopped, its undos may start. If the task and its steps have been
-- deleted by then, this looks among its first 1,000 children, and healing finds any other.
-- Entry point: trigger
create or replace function moonq._start_undos() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  with candidates (id) as (
    select undo_id
    from moonq._steps
    where task_id = old.task_id
      and undo is not null
      and forgotten = 0
    union all (
      select id
      from moonq.tasks
      where parent_id = old.task_id
        and not exists (select from moonq.tasks where id = old.task_id)
      limit 1000
    )
  )
  insert into moonq._reviews (kind, key)
  select 'task', c.id
  from candidates c
  where (select t.status = 'waiting' from moonq.tasks t where t.id = c.id);
  return null;
end $$;

create or replace trigger _start_undos
after delete on moonq._stopping
for each row execute function moonq._start_undos();
