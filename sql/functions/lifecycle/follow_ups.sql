-- What follows the end of a task, and what follows a failed attempt.

-- Does what the handlers of these failed or cancelled tasks have declared for such an ending: it
-- sets their `failure_message`, and enqueues their `on_error` or `on_cancel`.
create or replace function moonq._follow_up(ids uuid[]) returns void
language plpgsql as $$
begin
  with ended as (
    select t.id, t.type, t.queue, t.payload, t.meta, t.error,
      case t.status when 'error' then y.on_error else y.on_cancel end as follow_up,
      -- A handler that calls `fail` sets the error and the user_message to the same text. It chose
      -- those words for the user, so the declared message does not replace them.
      case
        when t.status = 'error' and (t.user_message = t.error) is not true
        then y.failure_message
      end as failure_message
    from moonq.tasks t,
      lateral (select * from moonq._types y where y.type = t.type limit 1) y
    where t.id = any (ids)
  ), explained as (
    update moonq.tasks t
    set user_message = e.failure_message
    from ended e
    where t.id between e.id and e.id
      and e.failure_message is not null
  ), enqueued as (
    insert into moonq.tasks (type, queue, meta, payload)
    select follow_up, queue, meta, jsonb_build_object(
      'id', id,
      'type', type,
      'error', left(error, 100000),
      'payload', moonq._embed(payload, 0)
    )
    from ended
    where follow_up is not null
    returning id, (payload ->> 'id')::uuid as origin_id
  )
  insert into moonq._origins
  select id, 'follow-up', origin_id
  from enqueued;
end $$;

-- Call this after giving tasks a final status. Only `_mark_done` does not: it has the rows at hand,
-- and does the same work without looking them up again.
create or replace function moonq._finished(ids uuid[]) returns void
language plpgsql as $$
declare
  ended record;
begin
  if ids is null or ids = '{}' then
    return;
  end if;

  select array_agg(id) filter (where status <> 'done') as not_done,
    array_agg(id) filter (where status = 'error') as failed,
    array_agg(id) filter (where status = 'done') as done,
    array_agg(serial_key) filter (where serial_key is not null) as lines
  into ended
  from moonq.tasks
  where id = any (ids);

  if ended.not_done is not null then
    perform
      moonq._begin_undoing(ended.not_done),
      moonq._note_failed_undos(ended.failed),
      moonq._follow_up(ended.not_done);
  end if;
  if ended.done is not null then
    perform moonq._review_undone_tasks(ended.done);
  end if;
  perform
    moonq._leave_lines(ended.lines),
    moonq._tell_dependants(ids),
    moonq._tell_watchers(ids);
end $$;

-- Enqueues the `on_failure` of each failed attempt's type. The failures of such a report, and of
-- its children, are not reported. Otherwise an error tracker that is down would be sent reports of
-- its own outage for ever.
-- Entry point: trigger
create or replace function moonq._report_failures() returns trigger
language plpgsql set timezone = 'UTC' as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  with enqueued as (
    insert into moonq.tasks (type, queue, meta, payload)
    select y.on_failure, t.queue, t.meta,
      to_jsonb(f) || jsonb_build_object('type', t.type, 'final', t.status = 'error')
    from recorded f,
      lateral (select * from moonq.tasks t where t.id = f.task_id limit 1) t,
      lateral (select on_failure from moonq._types y where y.type = t.type limit 1) y
    where y.on_failure <> t.type
      and y.on_failure is distinct from (select p.type from moonq.tasks p where p.id = t.parent_id)
    returning id, (payload ->> 'task_id')::uuid as origin_id
  )
  insert into moonq._origins
  select id, 'follow-up', origin_id
  from enqueued;
  return null;
end $$;

create or replace trigger _report_failures
after insert on moonq.failures
referencing new table as recorded
for each statement execute function moonq._report_failures();
