-- The walks with which healing finds the tasks that wait for nothing. See healing.sql.
--
-- They mostly add the review that is missing, and leave the decision to it. A review too many does
-- no harm, so they need not tell a lost review from one that is on its way.

-- Gives each line one holder, and a saved front that hides none of its tasks.
create or replace function moonq._heal_lines(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  most_sent constant integer := moonq._side_batch(batch);
  walked record;
  spare tid[];
begin
  with heads as materialized (
    select * from moonq._line_heads(coalesce(place ->> 'after', ''), batch)
  ), reviewed as (
    insert into moonq._reviews (kind, key, seq, joined_by)
    select 'line', head.line, least(head.seq, waiter.seq), pg_current_xact_id()
    from heads head
      left join lateral moonq._first_waiter_of(head.line, 0) waiter on true
      left join lateral moonq._saved_line(head.line) saved on true
    where case
      when least(head.seq, waiter.seq) < saved.front_seq then true
      -- The holder may be waiting for a task that waits behind it: see _unseat.
      when head.wait = 'tasks' then waiter.seq < head.seq
      when head.wait = 'line' then not moonq._is_line_held_up(head.line)
    end and not moonq._is_put_off('release', head.line)
  )
  select count(*),
    max(line collate "C") as last,
    array_agg(line) filter (where is_crowded) as crowded
  into walked
  from heads;

  if walked.crowded is not null then
    spare := array(
      select moonq._lock_spare_holders(line, most_sent)
      from unnest(walked.crowded) line
      limit most_sent
    );
    if moonq._do_around_refusals('line up', spare, most_sent) = most_sent then
      return coalesce(place, '{}'); -- these lines may have more
    end if;
  end if;
  return case when walked.count = batch then jsonb_build_object('after', walked.last) end;
end $$;

-- The next `batch` tasks that have this `wait`, in the order of _tasks_waiting, and the place of
-- the last if there may be more. That index sorts priorities downwards, so no one comparison of
-- rows means "after the place", and it takes three.
create or replace function moonq._next_waiting(
  wait text, inout place jsonb, batch integer, out ids uuid[]
) language plpgsql as $$
declare
  last constant moonq.tasks := jsonb_populate_record(null::moonq.tasks, place);
  tenant constant text := coalesce(last.limit_key, '');
begin
  with waiting as not materialized (
    select id, coalesce(limit_key, '') as limit_key, type, queue, priority, run_at, _seq
    from moonq.tasks
    where status = 'waiting' and _wait = wait
  ), following as (
    (
      select *
      from waiting
      where (limit_key, type, queue, priority) = (tenant, last.type, last.queue, last.priority)
        and (run_at, _seq) > (last.run_at, last._seq)
      order by run_at, _seq
      limit batch
    ) union all (
      select *
      from waiting
      where (limit_key, type, queue) = (tenant, last.type, last.queue) and priority < last.priority
      order by priority desc, run_at, _seq
      limit batch
    ) union all (
      select *
      from waiting
      where (limit_key, type, queue) > (tenant, coalesce(last.type, ''), coalesce(last.queue, ''))
      order by limit_key, type, queue, priority desc, run_at, _seq
      limit batch
    )
    limit batch
  )
  select array(select id from following),
    (select to_jsonb(f) - 'id' from following f offset batch - 1)
  into ids, place;
end $$;

-- Lets go of the tasks that wait in a line although their serial key was taken away.
create or replace function moonq._heal_line_waits(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  walked constant record := moonq._next_waiting('line', place, batch);
  strays constant tid[] := array(
    select ctid
    from moonq.tasks
    where id = any (walked.ids)
      and serial_key is null
      and _wait is not distinct from 'line'
      and not moonq._is_put_off('unblock', id)
    limit moonq._side_batch(batch)
    for no key update skip locked
  );
begin
  perform moonq._do_around_refusals('unblock', strays, batch);
  return walked.place;
end $$;

-- Reviews the tasks whose signal or timeout has come, or which were not told that a task has ended.
-- It also puts back the timeouts that are to come.
create or replace function moonq._heal_signal_waits(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  walked constant record := moonq._next_waiting('signal', place, batch);
begin
  if walked.ids = '{}' then
    return null;
  end if;
  perform moonq._reopen_dependencies(walked.ids, 25 * batch);

  insert into moonq._reviews (kind, key)
  select 'task', id
  from unnest(walked.ids) id
  where case
    when moonq._is_wait_over(id) or moonq._dependency_in_state(id, 'new') is not null
    then not moonq._is_put_off('release', id)
  end;

  insert into moonq._reviews (kind, key, due_at)
  select distinct 'timeout', s.task_id::text, s.wake_at
  from moonq._steps s
  where s.task_id = any (walked.ids)
    and s.forgotten = 0
    and s.kind in ('signal', 'wait_any', 'await')
    and s.finished_at is null
    and s.wake_at > clock_timestamp()
    and not exists (
      select
      from moonq._reviews r
      where r.kind = 'timeout' and r.key = s.task_id::text
        and r.due_at is not distinct from s.wake_at
      offset 0
    );
  return walked.place;
end $$;

-- True also of a task that is gone, and of null.
create or replace function moonq._has_ended(task uuid) returns boolean
language plpgsql stable as $$
begin
  return (select moonq._is_finished(status) from moonq.tasks where id = task) is not false;
end $$;

-- Finds the dependencies of these tasks that were not told of an ending, among the first `most`.
-- It makes them `new`, so that the task's next review looks at what they need.
create or replace function moonq._reopen_dependencies(tasks uuid[], most integer) returns void
language plpgsql as $$
begin
  with armed as (
    select d.*
    from unnest(tasks) task, lateral (
      select ctid as place, needs_id
      from moonq._dependencies
      where coalesce(task_id) = task and state = 'armed'
      offset 0
    ) d
    limit most
  )
  update moonq._dependencies
  set state = 'new'
  where ctid = any (array(
    select ctid
    from moonq._dependencies
    where ctid = any (array(select place from armed where moonq._has_ended(needs_id)))
    for no key update skip locked
  ));
end $$;

-- Reviews the tasks that wait for other tasks, unless one of those is sure to bring a review when
-- it ends. Looking at one is enough, however many there are: while it is unfinished, the task is
-- not due.
create or replace function moonq._heal_task_waits(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  walked constant record := moonq._next_waiting('tasks', place, batch);
  stuck uuid[];
begin
  if walked.ids = '{}' then
    return null;
  end if;
  select array_agg(id) into stuck
  from unnest(walked.ids) id
  where case
    when exists (select from moonq._stopping s where s.task_id = id offset 0) then false
    when moonq._has_ended(moonq._dependency_in_state(id, 'armed'))
      or exists (
        select
        from moonq._dependencies
        where coalesce(task_id) = id and state in ('broken', 'new')
        offset 0
      )
    then not moonq._is_put_off('release', id)
  end;
  if stuck is not null then
    perform moonq._reopen_dependencies(stuck, 25 * batch);
    insert into moonq._reviews (kind, key) select 'task', unnest(stuck);
  end if;
  return walked.place;
end $$;

-- Reviews the tasks that are being undone, but have no undo whose end would bring a review.
-- Drops the rows of those that are not being undone after all.
create or replace function moonq._heal_undos(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  lowest_id constant uuid := '00000000-0000-0000-0000-000000000000';
  last uuid;
begin
  with walked as materialized (
    select task_id
    from moonq._undoing
    where task_id > coalesce((place ->> 'after')::uuid, lowest_id)
    order by task_id
    limit batch
  ), reviewed as (
    insert into moonq._reviews (kind, key)
    select 'task', task_id
    from walked
    where moonq._unfinished_undo(task_id) is null
      and not moonq._is_put_off('release', task_id)
  ), dropped as (
    delete from moonq._undoing
    where ctid = any (array(
      select ctid
      from moonq._undoing
      where task_id = any (array(
        select task_id from walked where not moonq._has_begun_undoing(task_id)
      ))
      for update skip locked
    ))
  )
  select task_id into last
  from walked
  offset batch - 1;
  return case when last is not null then jsonb_build_object('after', last) end;
end $$;

-- Drops the reviews that lie in the future for no reason: a second copy of a timeout, the timeout
-- of a task that is gone, and any other that is further off than a refusal would put it. Reviews
-- that are due need no walk, since workers resolve them.
create or replace function moonq._heal_reviews(place jsonb, batch integer) returns jsonb
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  walked record;
begin
  with future as (
    select ctid as row_place, kind, key, due_at
    from moonq._reviews
    where due_at > greatest(moment, (place ->> 'after')::timestamptz)
    order by due_at
    limit batch
  ), judged as (
    select row_place, due_at, case
      when kind <> 'timeout' then due_at > moment + '2 hours'
      when row_number() over (partition by kind, key, due_at) > 1 then true
      when key !~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' then true
      else (select true from moonq.tasks t where t.id = key::uuid) is null
    end as is_stale
    from future
  )
  select count(*), max(due_at) as last, array_agg(row_place) filter (where is_stale) as stale
  into walked
  from judged;

  if walked.stale is not null then
    delete from moonq._reviews
    where ctid = any (array(
      select ctid from moonq._reviews where ctid = any (walked.stale) for update skip locked
    ));
  end if;
  return case when walked.count = batch then jsonb_build_object('after', walked.last) end;
end $$;

-- Pruning deletes a saved front when it expires, unless that time is wrong.
create or replace function moonq._heal_saved_lines(batch integer) returns void
language plpgsql as $$
begin
  delete from moonq._lines
  where ctid = any (array(
    select ctid
    from moonq._lines
    where expires_at > now() + '1 hour'
    limit batch
    for update skip locked
  ));
end $$;
