-- From the declarations of the live hosts to what is in force: a type's row in _types, its declared
-- schedule and its declared limits. Callers hold the lock on declarations.

-- Merges the limits of a type's handlers, which are given in the order of loading.
--
-- Two limits disagree only if they count the same thing: concurrency, or starts in one period, in
-- total or for each key. Then the later handler's limit wins. All others hold side by side.
create or replace function moonq._merge_limits(handlers jsonb[]) returns jsonb
language plpgsql as $$
begin
  return (
    with declared as (
      select h.nth, l.concurrency, l.rate, coalesce(l.per_key, false) as per_key
      from unnest(handlers) with ordinality h (handler, nth),
        jsonb_to_recordset(h.handler -> 'limits') l (concurrency int, rate text, per_key boolean)
    ), rules (nth, per_key, period, rule) as (
      -- A limit that has both a concurrency and a rate is two rules.
      select nth, per_key, null, jsonb_build_object('concurrency', concurrency, 'per_key', per_key)
      from declared
      where concurrency is not null
      union all
      select nth, per_key, (moonq._parse_rate(rate)).period,
        jsonb_build_object('rate', rate, 'per_key', per_key)
      from declared
      where rate is not null
    ), contested as (
      select rule, nth = max(nth) over (partition by per_key, period) as is_latest
      from rules
    )
    select coalesce(jsonb_agg(distinct rule), '[]')
    from contested
    where is_latest
  );
end $$;

-- Merges a type's handlers, which are given in the order of loading, into one. Their topics and
-- limits add up. Every other option comes from the last handler that has it.
create or replace function moonq._merge_handlers(handlers jsonb[]) returns jsonb
language plpgsql as $$
declare
  options jsonb;
  topics text[];
begin
  select jsonb_object_agg(o.key, o.value order by h.nth) into options
  from unnest(handlers) with ordinality h (handler, nth),
    jsonb_each(h.handler) o;

  topics := array(
    select distinct jsonb_array_elements_text(handler -> 'topics')
    from unnest(handlers) handler
    order by 1
  );
  return options || jsonb_build_object('limits', moonq._merge_limits(handlers), 'topics', topics);
end $$;

-- A handler's `cron`, as a schedule that is named after its type.
create or replace function moonq._declared_schedule(type text, cron jsonb) returns moonq._schedules
language plpgsql as $$
declare
  s moonq._schedules := jsonb_populate_record(null::moonq._schedules, cron - 'every');
begin
  s.name := type;
  s.type := type;
  s.declared := true;
  s.cron := cron ->> 'expression';
  s.every := make_interval(secs => (cron -> 'every')::float8);
  s.payload := cron -> 'payload'; -- a JSON null stays one, which jsonb_populate_record would lose
  return s;
end $$;

-- The schedule was sound when its host loaded, but its time zone may have gone since. That must not
-- keep other hosts from loading.
create or replace function moonq._declare_schedule(type text, cron jsonb) returns void
language plpgsql as $$
begin
  perform moonq._set_schedule(moonq._declared_schedule(type, cron));
exception when invalid_parameter_value then
  raise warning 'moonq: schedule "%" could not be put in force: %', type, sqlerrm;
end $$;

-- Stores a merged handler as its type's row in _types, its limits, retention and schedule.
create or replace function moonq._put_in_force(handler jsonb) returns void
language plpgsql as $$
declare
  h constant moonq._types := jsonb_populate_record(null::moonq._types, handler);
begin
  insert into moonq._types (
    type, on_error, on_cancel, on_failure, failure_message,
    batch_size, fair, topics, merged
  ) values (
    h.type, h.on_error, h.on_cancel, h.on_failure, h.failure_message,
    h.batch_size, coalesce(h.fair, false), coalesce(h.topics, '{}'), handler
  )
  on conflict (type) do update
  set on_error = excluded.on_error,
    on_cancel = excluded.on_cancel,
    on_failure = excluded.on_failure,
    failure_message = excluded.failure_message,
    batch_size = excluded.batch_size,
    fair = excluded.fair,
    topics = excluded.topics,
    merged = excluded.merged;

  perform moonq._declare_limits(h.type, coalesce(handler -> 'limits', '[]'));
  perform moonq._declare_retention(h.type, handler -> 'retention');

  if handler ? 'cron' then
    perform moonq._declare_schedule(h.type, handler -> 'cron');
  else
    delete from moonq._schedules
    where name = h.type
      and declared;
  end if;
end $$;

-- Brings every type that a live host serves up to date. The other types keep what they had, and are
-- noted as unserved.
create or replace function moonq._derive_types() returns void
language plpgsql as $$
declare
  served text[] := '{}';
  declared record;
begin
  for declared in
    -- Most hosts have the same handlers, so each distinct one is merged only once.
    with versions as (
      select handler - 'source' as handler, max(load_number) as load_number
      from moonq._declarations d,
        jsonb_array_elements(d.handlers) handler
      where d.in_force
      group by 1
    )
    select handler ->> 'type' as type,
      moonq._merge_handlers(array_agg(handler order by load_number)) as merged
    from versions
    group by 1
  loop
    served := served || declared.type;
    if declared.merged is distinct from (select merged from moonq._types where type = declared.type)
    then
      perform moonq._put_in_force(declared.merged);
    end if;
  end loop;

  update moonq._types
  set unserved_since = case when type <> all (served) then now() end
  where (unserved_since is null) <> (type = any (served));
end $$;
