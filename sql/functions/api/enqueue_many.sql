-- Enqueueing for the Lua module, which sends tasks as three JSON arrays of the same length: their
-- types, payloads and options. The options have the names of moonq.enqueue's arguments. Durations
-- are in seconds, and times are text.

-- Enqueues one task of such arrays.
create or replace function moonq._enqueue(type text, payload jsonb, options jsonb)
returns uuid language plpgsql as $$
begin
  return moonq.enqueue(
    type, payload, o.queue, o.priority, o.run_at, make_interval(secs => o.delay), o.expires_at,
    o.max_attempts, o.unique_key, make_interval(secs => o.unique_for), o.debounce_key,
    make_interval(secs => o.max_delay), o.serial_key, o.limit_key, o.after, o.if_dependency_fails,
    o.meta
  )
  from jsonb_to_record(coalesce(options, '{}')) as o (
    queue text, priority integer, run_at timestamptz, delay float8, expires_at timestamptz,
    max_attempts integer, unique_key text, unique_for float8, debounce_key text, max_delay float8,
    serial_key text, limit_key text, after uuid[], if_dependency_fails text, meta jsonb
  );
end $$;

-- Enqueues in order, and returns the ids in order with nothing between them. One INSERT does for
-- all, unless a task has a unique key, a debounce key or dependencies: that needs `one_by_one`.
-- Entry point: producer
create or replace function moonq._enqueue_many(
  types jsonb, payloads jsonb, options jsonb, one_by_one boolean
) returns text language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  ids text;
begin
  if one_by_one then
    select string_agg(moonq._enqueue(types ->> n, payloads -> n, options -> n)::text, '')
    into ids
    from generate_series(0, jsonb_array_length(types) - 1) n;
    return ids;
  end if;

  with given as (
    select jsonb_array_elements_text(types) as type,
      jsonb_array_elements(payloads) as payload,
      jsonb_array_elements(options) as option
  ),
  inserted as (
    insert into moonq.tasks (
      type, payload, queue, priority, run_at, expires_at, max_attempts, serial_key, limit_key, meta
    )
    select type,
      payload,
      coalesce(option ->> 'queue', 'default'),
      coalesce((option -> 'priority')::integer, 0),
      coalesce(
        (option ->> 'run_at')::timestamptz,
        statement_timestamp() + make_interval(secs => (option -> 'delay')::float8),
        now()
      ),
      (option ->> 'expires_at')::timestamptz,
      (option -> 'max_attempts')::integer,
      option ->> 'serial_key',
      option ->> 'limit_key',
      option -> 'meta'
    from given
    returning id
  )
  select string_agg(id::text, '') into ids
  from inserted;
  return ids;
end $$;
