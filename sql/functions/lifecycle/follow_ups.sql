-- What follows the end of a task, and a failed attempt.

-- Whether Lua's decoder takes this number: a fraction within a float's range, a 64-bit integer,
-- or a whole number that a float holds to its last digit.
create or replace function moonq._is_lua_number(number numeric) returns boolean
language sql immutable set extra_float_digits = 1 as $$
  select case
    when abs(number) > 1.7976931348623157e308 then false
    when scale(number) > 0 or number between -9223372036854775808 and 9223372036854775807 then true
    else number::float8::text::numeric = number
  end
$$;

-- `value` as a field of another task's payload, which already has `used` bytes. It is left out if
-- it would make that payload too large, too deep or unreadable, as the task could then never run.
create or replace function moonq._embed(value jsonb, used integer) returns jsonb
language plpgsql immutable as $$
begin
  return case
    when value @? 'strict $.**{199} ? (@.type() == "array" || @.type() == "object")' then null
    when octet_length(value::text) + used >= 16000000 then null
    when exists (
      select
      from jsonb_path_query(value, 'strict $.** ? (@.type() == "number") ? (@.abs() > 9e18)') n
      where not moonq._is_lua_number(n::numeric)
    ) then null
    else value
  end;
end $$;

-- What the handlers of these failed or cancelled tasks have declared for such an ending.
create or replace function moonq._follow_up(ids uuid[]) returns void
language plpgsql as $$
begin
  with ended as (
    select t.id, t.type, t.queue, t.payload, t.meta, t.error,
      case t.status when 'error' then y.on_error else y.on_cancel end as follow_up,
      -- `fail` makes its message both the error and the user_message, and that one is kept.
      case when t.status = 'error' and (t.user_message = t.error) is not true
        then y.failure_message end as failure_message
    from moonq.tasks t, lateral (select * from moonq._types y where y.type = t.type limit 1) y
    where t.id = any (ids)
  ), explained as (
    update moonq.tasks t set user_message = e.failure_message from ended e
    where t.id between e.id and e.id and e.failure_message is not null
  ), enqueued as (
    insert into moonq.tasks (type, queue, meta, payload)
    select follow_up, queue, meta, jsonb_build_object(
      'id', id, 'type', type, 'error', left(error, 100000), 'payload', moonq._embed(payload, 0)
    )
    from ended where follow_up is not null
    returning id, (payload ->> 'id')::uuid as origin_id
  )
  insert into moonq._origins select id, 'follow-up', origin_id from enqueued;
end $$;

-- What follows when tasks finish in any way but `_mark_done`, which does the same without a lookup.
create or replace function moonq._finished(ids uuid[]) returns void
language plpgsql as $$
declare
  ended record;
begin
  if ids is null or ids = '{}' then
    return;
  end if;
  select array_agg(id) filter (where status <> 'done') as badly,
    array_agg(id) filter (where status = 'done') as well,
    array_agg(serial_key) filter (where serial_key is not null) as lines
  into ended from moonq.tasks where id = any (ids);
  if ended.badly is not null then
    perform moonq._enqueue_undos(ended.badly), moonq._follow_up(ended.badly);
  end if;
  if ended.well is not null then
    perform moonq._review_undone_tasks(ended.well);
  end if;
  perform moonq._leave_lines(ended.lines), moonq._tell_dependants(ids), moonq._tell_watchers(ids);
end $$;

-- Enqueues `on_failure` for each failed attempt. The failures of such a report and of its children
-- are left out, or an error tracker that is down would be sent reports of that for ever.
-- Entry point: trigger
create or replace function moonq._report_failures() returns trigger
language plpgsql set timezone = 'UTC' as $$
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
  insert into moonq._origins select id, 'follow-up', origin_id from enqueued;
  return null;
end $$;

create or replace trigger _report_failures after insert on moonq.failures
referencing new table as recorded for each statement execute function moonq._report_failures();
