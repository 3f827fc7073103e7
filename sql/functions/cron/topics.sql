-- Topics: one task for each type that subscribes.

-- Entry point: producer
create or replace function moonq.publish(
  topic text,
  payload jsonb default null,
  meta jsonb default null,
  limit_key text default null
) returns setof uuid
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._check_text('topic', topic);

  return query
  insert into moonq.tasks (type, payload, meta, limit_key)
  select t.type, coalesce(publish.payload, '{}'), publish.meta, publish.limit_key
  from moonq._types t
  where topic = any (t.topics)
  order by t.type
  returning id;
end $$;
