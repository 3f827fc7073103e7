-- What an action would do: which tasks it takes, which it passes over, and what follows from it.
--
-- Any of these sets may hold millions of tasks, so each function costs a few probes for each.

-- These ids without the others, in their order.
create or replace function moonq._without(ids uuid[], others uuid[]) returns uuid[]
language plpgsql as $$
begin
  if coalesce(others, '{}') = '{}' then
    return ids;
  end if;
  return array(select id from unnest(ids) id where id not in (select unnest(others)));
end $$;

create or replace function moonq._in_both(ids uuid[], others uuid[]) returns uuid[]
language plpgsql as $$
begin
  if ids = '{}' or others = '{}' then
    return '{}';
  end if;
  return array(select unnest(ids) intersect select unnest(others));
end $$;

-- The undos among these tasks, and those of the `children` that descend from an undo.
create or replace function moonq._undos_among(ids uuid[], children uuid[]) returns uuid[]
language plpgsql as $$
declare
  ancestry constant uuid[] := moonq._with_makers(children);
  undos_above constant uuid[] :=
    array(select undo_id from moonq._steps where undo_id = any (ancestry));
begin
  return array(
    select undo_id from moonq._steps where undo_id = any (ids)
    union
    select unnest(moonq._in_both(children, moonq._erasable(undos_above)))
  );
end $$;

-- The other tasks that an action on these takes along. Some may be among `ids` themselves.
create or replace function moonq._relatives(action text, ids uuid[], settings jsonb) returns uuid[]
language plpgsql as $$
declare
  makers uuid[];
begin
  if action not in ('cancel', 'delete') and not settings @> '{"children": true}' then
    return '{}';
  end if;

  makers := moonq._makers_among(ids);
  return case action
    when 'cancel' then moonq._cancellable(makers)
    when 'delete' then moonq._erasable(makers)
    else moonq._with_failed_descendants(makers)
  end;
end $$;

-- A delete of finished tasks, as opposed to one of whatever a customer has.
create or replace function moonq._is_clean_up(action text, filter jsonb) returns boolean
language sql immutable as $$
  select action = 'delete' and (filter -> 'status' <@ '["done", "error", "cancelled"]') is true
$$;

-- The tasks that an action has to leave as they are, with a row for each reason:
--
--   needed      a clean-up would take what unfinished work needs or descends from
--   owes_undo   a delete would lose an undo
--   asleep      a new run_at would not wake the workflow
--
-- Only a delete needs to give the tasks' `relatives`.
create or replace function moonq._exceptions(
  action text, ids uuid[], relatives uuid[], filter jsonb, settings jsonb
) returns table (reason text, tasks uuid[])
language plpgsql as $$
declare
  family uuid[];
  needed uuid[] := '{}';
begin
  if action = 'reschedule' and not settings ?| '{queue, priority}' then
    return query select 'asleep', moonq._still_asleep(ids, (settings ->> 'run_at')::timestamptz);
  elsif action = 'delete' then
    family := ids || relatives;
    if moonq._is_clean_up(action, filter) then
      needed := moonq._in_both(ids, moonq._with_makers(moonq._needed_by_unfinished(family)));
      return query select 'needed', needed;
    end if;
    if not settings @> '{"force": true}' then
      return query
      select 'owes_undo',
        moonq._without(moonq._in_both(ids, moonq._would_lose_undos(family)), needed);
    end if;
  end if;
end $$;

-- The unfinished tasks that are cancelled if these are cancelled or deleted, because they were to
-- run after them.
create or replace function moonq._doomed_dependants(ids uuid[]) returns uuid[]
language plpgsql as $$
declare
  doomed uuid[];
begin
  with recursive dependants (id) as (
    select task_id
    from moonq._dependencies
    where needs_id = any (ids)
      and cancels
      and state || '' in ('new', 'armed')
    union
    select next.task_id
    from dependants, lateral (
      select task_id
      from moonq._dependencies
      where needs_id = dependants.id
        and cancels
        and state || '' in ('new', 'armed')
      offset 0
    ) next
  )
  select array(
    select id
    from dependants d
    where (select not moonq._is_finished(t.status) from moonq.tasks t where t.id = d.id)
  )
  into doomed;
  return moonq._without(doomed, case when doomed <> '{}' then ids end);
end $$;

-- What follows when an action changes these tasks: how many `undos` will run, how many `lost_undos`
-- never will, and how many `dependants` are cancelled.
create or replace function moonq._consequences(action text, ids uuid[]) returns jsonb
language plpgsql as $$
begin
  if action not in ('cancel', 'delete') then
    return '{}';
  end if;
  return (
    select jsonb_build_object(
      'undos', count(*) filter (where action = 'cancel' and not is_enqueued),
      'lost_undos', count(distinct step) filter (where action = 'delete' or is_undo),
      'dependants', cardinality(moonq._doomed_dependants(ids))
    )
    from moonq._owed_undos(ids)
  );
end $$;

-- How many of these tasks have the text only as part of a value, and some of those values. If the
-- text is in a key, or spans several values, what follows it in the payload stands for the value.
create or replace function moonq._partial_matches(ids uuid[], sought text) returns jsonb
language plpgsql as $$
declare
  partial constant uuid[] :=
    moonq._without(ids, moonq._matching(ids, jsonb_build_object('value', sought)));
  query constant text := $sql$
    with found (value) as (
      select coalesce(
        (select value from moonq._values_in(payload) value where %s limit 1),
        substr(payload::text, greatest(strpos(lower(payload::text), lower($2)), 1), length($2) + 20)
      )
      from moonq.tasks
      where id = any ($1)
    ), commonest as (
      select left(value, 200) as value
      from found
      group by 1
      order by count(*) desc, 1
      limit 10
    )
    select jsonb_agg(value) from commonest
  $sql$;
  shown jsonb;
begin
  if partial = '{}' then
    return '{}';
  end if;
  execute format(query, moonq._contains('value', sought))
  into shown
  using partial[:1000], sought;
  return jsonb_build_object('partial', cardinality(partial), 'partial_values', shown);
end $$;

-- The tasks that an action would take, oldest first, and their relatives. The `forecast` has:
--
--   matching, total   how many it takes, and how many it changes with their relatives
--   sample            the ids of the newest few
--   passed            how many it passes over, by reason
--   reasons           the same by id, if the filter names its tasks
--   follows           see `_consequences`
--   asleep            of a reschedule whose time is yet to be chosen, the workflows that wait
--   partial, partial_values   see `_partial_matches`
--   is_refused        a delete has partial matches, and is not forced
create or replace function moonq._survey(
  action text, filter jsonb, settings jsonb,
  out ids uuid[], out relatives uuid[], out forecast jsonb
) language plpgsql as $$
declare
  listed record;
  undos uuid[] := '{}';
  left_out record;
  has_left_out boolean := false;
  passed jsonb := '{}';
  reasons jsonb := '{}';
  changed uuid[];
begin
  listed := moonq._list_matching(filter);
  if not filter ?| '{id, type}' then
    undos := moonq._undos_among(listed.ids, listed.children);
  end if;
  ids := moonq._without(listed.ids, undos);
  relatives := moonq._relatives(action, ids, settings);

  for left_out in select * from moonq._exceptions(action, ids, relatives, filter, settings) loop
    ids := moonq._without(ids, left_out.tasks);
    has_left_out := has_left_out or left_out.tasks <> '{}';
    passed := passed || jsonb_build_object(left_out.reason, cardinality(left_out.tasks));
    if filter ? 'id' and left_out.tasks <> '{}' then
      reasons := reasons
        || (select jsonb_object_agg(id, left_out.reason) from unnest(left_out.tasks) id);
    end if;
  end loop;

  if has_left_out then
    relatives := moonq._relatives(action, ids, settings);
  end if;
  changed := moonq._without(ids, relatives) || relatives;
  forecast := jsonb_build_object(
    'matching', cardinality(ids),
    'total', cardinality(changed),
    'sample', array(
      select id
      from unnest(ids[cardinality(ids) - 4:]) with ordinality newest (id, nth)
      order by nth desc
    ),
    'passed', passed || jsonb_build_object('undo', cardinality(moonq._without(undos, relatives))),
    'reasons', reasons,
    'follows', moonq._consequences(action, changed)
  );
  if action = 'reschedule' and settings = '{}' then
    forecast := forecast
      || jsonb_build_object('asleep', cardinality(moonq._still_asleep(ids, now())));
  end if;
  if filter ? 'payload' then
    forecast := forecast || moonq._partial_matches(ids, filter ->> 'payload');
  end if;
  if action = 'delete' and forecast ? 'partial' and not settings @> '{"force": true}' then
    forecast := forecast || '{"is_refused": true}';
  end if;
end $$;

-- The forecast alone. It stores nothing, and so works on a standby.
-- Entry point: reader
create or replace function moonq._preview(action text, filter jsonb, settings jsonb) returns jsonb
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return (moonq._survey(action, filter, settings)).forecast;
end $$;
