-- Pausing queues. To a claim, a pause is a limit of 0 on the queue.

-- Entry point: admin
create or replace function moonq.pause(queue text) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._check_text('queue', queue);
  insert into moonq._paused (queue) values (queue) on conflict do nothing;
  return found;
end $$;

-- Resumes a queue, or ends the holds on a type.
-- Entry point: admin
create or replace function moonq.resume(queue text default null, type text default null)
returns boolean language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  if queue is not null and type is not null then
    perform moonq._refuse('resume takes a queue or a type, not both');
  elsif type is not null then
    perform moonq._check_text('type', type);
    return moonq._end_holds(type);
  end if;
  perform moonq._check_text('queue', queue);
  perform moonq._limits_changed('queue', queue, null);
  delete from moonq._paused p where p.queue = resume.queue;
  return found;
end $$;
