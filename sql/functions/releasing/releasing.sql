-- waiting -> pending or cancelled, for a task that waits for other tasks or for a signal.

-- Whether a task that has this `wait` may stop waiting.
create or replace function moonq._is_ready(task uuid, wait text) returns boolean
language plpgsql as $$
begin
  case wait
    when 'signal' then
      return moonq._is_wait_over(task);
    when 'tasks' then
      if moonq._has_open_dependency(task) then
        return false;
      elsif exists (select from moonq._stopping where task_id = task) then
        return false; -- it was cancelled and retried, and the old attempt still runs
      end if;
      return moonq._held_for_undos(array[task]) = '{}';
    else
      return false; -- it waits for its line, and is reviewed again when it gets that
  end case;
end $$;

create or replace function moonq._cancel_for(task uuid, broken uuid) returns void
language plpgsql as $$
begin
  update moonq.tasks
  set status = 'cancelled', finished_at = clock_timestamp(), _wait = null,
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
  unlocked_status text;
  broken uuid;
begin
  select _wait into wait
  from moonq.tasks
  where id = task and status is not distinct from 'waiting'
  for no key update skip locked;
  if not found then
    -- It is locked, or else it isn't waiting.
    select status into unlocked_status from moonq.tasks where id = task;
    if unlocked_status = 'waiting' then
      perform moonq._review_later(review);
    elsif unlocked_status in ('error', 'cancelled') then
      perform moonq._follow_undos(review);
    end if;
    return;
  elsif wait = 'line' then
    perform moonq._follow_undos(review);
  end if;

  if review.kind = 'task' then
    gained := gained + moonq._arm_dependencies(review);
  end if;
  broken := moonq._dependency_in_state(task, 'broken');
  if broken is not null then
    perform moonq._cancel_for(task, broken);
  elsif moonq._is_ready(task, wait) then
    update moonq.tasks
    set status = 'pending', _wait = null, progress = case when gained > 0 then 1 else progress end
    where id = task;
    perform moonq._tell_watchers(array[task]);
  elsif gained > 0 then
    update moonq.tasks
    set progress = least(1, round((progress + gained)::numeric, 12))
    where id = task;
    perform moonq._tell_watchers(array[task]);
  end if;
end $$;

-- Each update of a row makes later lookups of it slower while an old snapshot is held. So a task
-- with thousands of dependencies, which is certain to go on waiting, collects its gains in progress
-- until the next second.
create or replace function moonq._review_dependant(review moonq._reviews) returns void
language plpgsql as $$
declare
  task constant uuid := review.key;
begin
  if review.progress > 0 and review.progress < 0.001
    and moonq._dependency_in_state(task, 'armed') is not null
    and moonq._dependency_in_state(task, 'broken') is null
  then
    insert into moonq._reviews (kind, key, progress, due_at)
    values ('progress', task, review.progress, date_trunc('second', clock_timestamp()) + '1 s');
  else
    perform moonq._review_task(review);
  end if;
end $$;
