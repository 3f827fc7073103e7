-- What each filter means. A filter is a JSON object, which lua/moonq/internal/operating/filters.lua
-- checks and writes. These functions turn it into a condition on the view `_filterable`, with every
-- value quoted.

-- KEY=VALUE finds the string VALUE, and also a number or a boolean that is written that way.
create or replace function moonq._meta_condition(pair text) returns text
language plpgsql immutable as $$
declare
  key constant text := split_part(pair, '=', 1);
  value constant text := substr(pair, length(key) + 2);
  as_string constant text := format('meta @> %L', jsonb_build_object(key, value));
begin
  if value ~ '^(true|false|-?(0|[1-9][0-9]*)([.][0-9]+)?)$' then
    return format('%s or meta @> %L', as_string, jsonb_build_object(key, value::jsonb));
  end if;
  return as_string;
end $$;

-- The collation by which to ignore the case of this text. "C" is the quickest, but knows the case
-- of ASCII alone. The database's own may know no more, so other text uses ICU's if the server has
-- it.
create or replace function moonq._case_rules(sought text) returns text
language sql stable as $$
  select case
    when sought ~ '^[[:ascii:]]*$' then 'C'
    when to_regcollation('"und-x-icu"') is not null then 'und-x-icu'
    else 'default'
  end
$$;

-- SQL for "the text `expression` contains the sought one, in any case".
create or replace function moonq._contains(expression text, sought text) returns text
language sql stable as $$
  select format(
    'strpos(lower((%s) collate %2$I), lower(%3$L collate %2$I)) > 0',
    expression, moonq._case_rules(sought), sought
  )
$$;

-- The text as it stands between the quotes of a JSON string.
create or replace function moonq._escaped(sought text) returns text
language sql immutable as $$ select substr(left(to_jsonb(sought)::text, -1), 2) $$;

-- Null unless the text is a JSON object or array.
create or replace function moonq._as_json(sought text) returns jsonb
language plpgsql immutable as $$
begin
  return case when sought ~ '^ *[[{]' then sought::jsonb end;
exception when data_exception then
  return null;
end $$;

-- Looks for the text as it was typed, and as JSON escapes it. A payload prints with spaces and with
-- its keys in a fixed order, so JSON, or some members of an object, is also looked for in that
-- form.
create or replace function moonq._payload_condition(sought text) returns text
language plpgsql stable as $$
declare
  whole constant jsonb := moonq._as_json(sought);
  members constant jsonb := case when sought ~ '^"' then moonq._as_json('{' || sought || '}') end;
  object constant jsonb := case when whole::text like '{"%' then whole else members end;
  forms constant text[] :=
    array[sought, moonq._escaped(sought), whole::text, substr(left(members::text, -1), 2)];
begin
  return string_agg(distinct moonq._contains('payload::text', form), ' or ')
    || case when object is null then '' else format(' or payload @> %L', object) end
  from unnest(forms) form
  where form is not null;
end $$;

-- The strings and numbers in a payload, at any depth. It is inlined.
create or replace function moonq._values_in(payload jsonb) returns setof text
language sql immutable as $$
  select value #>> '{}'
  from jsonb_path_query(
    payload, 'strict $.** ? (@.type() == "string" || @.type() == "number")'
  ) value
$$;

-- Taking a payload apart is slow, so its text has to contain the value first.
create or replace function moonq._value_condition(sought text) returns text
language sql stable as $$
  select format(
    $sql$
      case when %s then exists (
        select
        from moonq._values_in(payload) value
        where lower(value collate %2$I) = lower(%3$L collate %2$I)
      ) end
    $sql$,
    moonq._contains('payload::text', moonq._escaped(sought)), moonq._case_rules(sought), sought
  )
$$;

create or replace function moonq._condition(name text, value jsonb) returns text
language plpgsql stable as $$
declare
  given constant text := value #>> '{}';
begin
  case name
    when 'status', 'id' then
      return format('%I = any (%L)', name, array(select jsonb_array_elements_text(value)));
    when 'type', 'queue', 'parent_id', 'serial_key' then
      return format('%I = %L', name, given);
    when 'limit_key' then
      -- Some indexes have the column, and others the expression.
      return format('limit_key = %1$L and coalesce(limit_key, '''') = %1$L', given);
    when 'meta' then
      return moonq._meta_condition(given);
    when 'payload' then
      return moonq._payload_condition(given);
    when 'value' then
      return moonq._value_condition(given);
    when 'signal' then
      return format(
        'case when status = %L then %L = any ((moonq._current_wait(id)).signals) end',
        'waiting', given
      );
    when 'error' then
      return format('strpos(error, %L) > 0', given);
    when 'error_cause' then
      return moonq._cause_condition(given);
    when 'created_after' then
      return format('created_at >= %L', given);
    when 'created_before' then
      return format('created_at < %L', given);
    when 'backlog' then
      -- Unlike 'due', this includes the tasks that a per-key limit holds back.
      return $sql$status = 'pending' and run_at <= now()$sql$;
    when 'due' then
      return 'is_due';
    when 'limited' then
      return $sql$status = 'pending' and run_at <= now() and not is_due$sql$;
    when 'later' then
      return $sql$status = 'pending' and run_at > now()$sql$;
    when 'never_rerun' then
      -- Neither a copy that a rerun made, nor the original of one.
      return $sql$
        not exists (select from moonq._origins where task_id = id and kind = 'rerun' offset 0)
        and not exists (select from moonq._origins where origin_id = id and kind = 'rerun' offset 0)
      $sql$;
    else
      perform moonq._refuse('unknown filter "%s"', name);
  end case;
end $$;

-- The condition for a whole filter. The payload comes last, since it costs the most to test.
create or replace function moonq._conditions(filter jsonb) returns text
language sql stable as $$
  select coalesce(
    string_agg(
      '(' || moonq._condition(key, value) || ')', ' and ' order by key in ('payload', 'value')
    ),
    'true'
  )
  from jsonb_each(filter)
$$;

-- The part of a filter that has these names.
create or replace function moonq._part_of(filter jsonb, variadic names text[]) returns jsonb
language sql immutable as $$
  select coalesce(jsonb_object_agg(key, value), '{}')
  from jsonb_each(filter)
  where key = any (names)
$$;

-- Those of these tasks that match. `coalesce` hides the filter from the other indexes.
create or replace function moonq._matching(ids uuid[], filter jsonb) returns uuid[]
language plpgsql as $$
begin
  execute format(
    'select array(select id from moonq._filterable where id = any ($1) and coalesce(%s, false))',
    moonq._conditions(filter)
  )
  into ids
  using ids;
  return ids;
end $$;
