-- waiting -> pending or cancelled, for a task that waits for other tasks or for a signal.

-- Says that these finished tasks have been made unfinished again.
create or replace function moonq._wait_again(ids uuid[]) returns void
language plpgsql as $$
begin
  update moonq._dependencies set state = 'new' where coalesce(task_id) = any (ids);
  insert into moonq._reviews (kind, key) select 'task', unnest(ids);
  perform moonq._review_join(serial_key, _seq) from moonq.tasks
  where id = any (ids) and _wait is not distinct from 'line';
end $$;

create or replace function moonq._is_ready(task uuid, wait text) returns boolean
language plpgsql as $$
begin
  if wait = 'signal' then
    return moonq._is_signalled(task);
  elsif wait is distinct from 'tasks' or moonq._dependency(task, 'armed') is not null
    or moonq._dependency(task, 'new') is not null
  then
    return false;
  elsif exists (select from moonq._stopping where task_id = task) then
    return false;
  end if;
  return moonq._held_for_undos(array[task]) = '{}';
end $$;

create or replace function moonq._cancel_for(task uuid, broken uuid) returns void
language plpgsql as $$
begin
  update moonq.tasks set status = 'cancelled', finished_at = clock_timestamp(), _wait = null,
    error = format('cancelled because task %s, which it comes after, is not done', broken)
  where id = task;
  perform moonq._finished(array[task]);
end $$;

-- Releases or cancels a waiting task if it is time to, and adds the review's progress to its own.
create or replace function moonq._review_task(review moonq._reviews) returns void
language plpgsql as $$
declare
  task constant uuid := review.key;
  gained float8 := review.progress;
  wait text;
  broken uuid;
begin
  select _wait into wait from moonq.tasks
  where id = task and status is not distinct from 'waiting' for no key update skip locked;
  if not found then
    perform moonq._review_later(review) from moonq.tasks
    where id = task and status is not distinct from 'waiting';
    return;
  elsif review.kind = 'task' then
    gained := gained + moonq._arm_dependencies(review);
  end if;

  broken := moonq._dependency(task, 'broken');
  if broken is not null then
    perform moonq._cancel_for(task, broken);
  elsif moonq._is_ready(task, wait) then
    update moonq.tasks
    set status = 'pending', _wait = null, progress = case when gained > 0 then 1 else progress end
    where id = task;
    perform moonq._tell_watchers(array[task]);
  elsif gained > 0 then
    update moonq.tasks set progress = least(1, round((progress + gained)::numeric, 12))
    where id = task;
    perform moonq._tell_watchers(array[task]);
  end if;
end $$;

-- Each update of a row makes later lookups of it slower while an old snapshot is held. So a task
-- with thousands of dependencies collects its gains in progress until the next second.
create or replace function moonq._review_dependant(review moonq._reviews) returns void
language plpgsql as $$
begin
  if review.progress > 0 and review.progress < 0.001 and moonq._is_still_needing(review.key::uuid)
  then
    insert into moonq._reviews (kind, key, progress, due_at) values (
      'progress', review.key, review.progress, date_trunc('second', clock_timestamp()) + '1 second'
    );
  else
    perform moonq._review_task(review);
  end if;
end $$;
