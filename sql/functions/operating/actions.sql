-- The five actions on many tasks, for lua/moonq/internal/operating/actions.lua.
--
-- An action is stored when it is asked about, with the ids of the tasks that it counted. Each call
-- of `_advance` then deals with one batch of those, and deletes that batch in the same transaction.
-- So it takes each of them once and no other, however often it is confirmed, stopped or resumed.
--
-- A stored action has none of the texts that it was found by, which may be a customer's.

-- A canceller may cancel the tasks that it names. A filter would tell it what payloads contain.
create or replace function moonq._check_may_act(action text, is_by_id boolean) returns void
language plpgsql as $$
begin
  if not (action = 'cancel' and is_by_id)
    and not has_function_privilege(moonq._caller(), 'moonq.rerun(uuid)'::regprocedure, 'execute')
  then
    raise insufficient_privilege
      using message = 'moonq: permission denied: only an admin may do more than cancel by id';
  end if;
end $$;

-- Stores an action, and returns its id with the forecast of `_survey`. One that is refused has no
-- id. `subject` is the filter as the operator gave it, and `batch` the tasks for each transaction.
-- Entry point: canceller
create or replace function moonq._ask(
  name text, filter jsonb, settings jsonb, subject jsonb, batch integer,
  out id uuid, out forecast jsonb
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  -- The filters that a task may cease to match, and the tenant, whose traces an erasure removes.
  rechecked constant jsonb := moonq._part_of(
    filter, 'status', 'queue', 'due', 'limited', 'later', 'backlog', 'signal', 'never_rerun',
    'limit_key'
  );
  is_by_id constant boolean := filter ? 'id' and filter - 'id' - 'status' = '{}';
  ids uuid[];
  relatives uuid[];
begin
  perform moonq._check_may_act(name, is_by_id);
  select * into ids, relatives, forecast from moonq._survey(name, filter, settings);
  if forecast ? 'is_refused' then
    return;
  end if;

  insert into moonq._actions as a (
    name, filter, settings, subject, is_by_id, is_erasure, matching, tally
  ) values (
    name,
    rechecked,
    settings,
    moonq._discreet(name, subject),
    is_by_id,
    name = 'delete' and filter ?| '{id, limit_key, serial_key, meta, payload, value}',
    cardinality(ids),
    forecast -> 'passed'
  )
  returning a.id into id;

  insert into moonq._action_batches (action_id, nth, ids)
  select id, first, ids[first : first + batch - 1]
  from generate_series(1, cardinality(ids), batch) first;

  insert into moonq._action_relatives (action_id, task_id)
  select id, unnest(relatives);

  perform moonq._prune_actions(batch);
end $$;

-- Locks what an action will change, all at once and in order of id, so that two can't deadlock.
create or replace function moonq._lock_for(action moonq._actions, ids uuid[]) returns void
language plpgsql as $$
begin
  case action.name
    when 'cancel' then
      perform moonq._lock_cancellable(ids);
    when 'delete' then
      perform moonq._lock_erasable(ids);
    else
      perform
      from moonq.tasks
      where id = any (ids)
      order by id
      for no key update;
  end case;
end $$;

-- Those of these tasks that the question counted neither in this batch nor as a relative.
create or replace function moonq._uncounted(action moonq._actions, ids uuid[], batch uuid[])
returns uuid[] language plpgsql as $$
begin
  return array(
    select id
    from unnest(moonq._without(ids, batch)) id
    where (
      select true from moonq._action_relatives where (action_id, task_id) = (action.id, id)
    ) is null
  );
end $$;

-- Locks a batch, and returns those of its tasks that the action still applies to. `passed` counts
-- the others, by the reasons of `_exceptions` and these:
--
--   stale   it has ceased to match, or is gone
--   grown   it has a new child or follow-up, which a delete would take along uncounted
create or replace function moonq._still_to_do(
  action moonq._actions, batch uuid[], out ids uuid[], out passed jsonb
) language plpgsql as $$
declare
  relatives uuid[];
  left_out record;
  grown uuid[];
begin
  batch := moonq._without(batch, array(
    select task_id
    from moonq._action_relatives
    where action_id = action.id
      and task_id = any (batch)
      and is_changed
  ));
  perform moonq._lock_for(action, batch);
  ids := moonq._matching(batch, action.filter);
  passed := jsonb_build_object('stale', cardinality(batch) - cardinality(ids));

  if action.name = 'delete' then
    relatives := moonq._relatives(action.name, ids, action.settings);
  end if;
  for left_out in
    select * from moonq._exceptions(action.name, ids, relatives, action.filter, action.settings)
  loop
    ids := moonq._without(ids, left_out.tasks);
    passed := passed || jsonb_build_object(left_out.reason, cardinality(left_out.tasks));
  end loop;

  if action.name = 'delete' then
    grown := moonq._in_both(
      ids, moonq._with_makers(moonq._uncounted(action, moonq._erasable(ids), batch))
    );
    ids := moonq._without(ids, grown);
    passed := passed || jsonb_build_object('grown', cardinality(grown));
  end if;
end $$;

-- Does an action on tasks that are locked. `changed` has their relatives too, `copies` are the
-- tasks that a rerun made, and `follows` is from `_consequences`.
--
-- A cancel also takes the children that were spawned after the question. Nobody would be waiting
-- for them, and a workflow that keeps spawning could otherwise never be stopped.
create or replace function moonq._carry_out(
  action moonq._actions, ids uuid[], out changed uuid[], out copies uuid[], out follows jsonb
) language plpgsql as $$
begin
  follows := '{}';
  case action.name
    when 'retry' then
      changed := ids;
      if action.settings @> '{"children": true}' then
        changed := moonq._with_failed_descendants(ids);
        changed := moonq._without(changed, moonq._uncounted(action, changed, ids));
      end if;
      changed := moonq._retry(changed);
    when 'cancel' then
      changed := moonq._lock_cancellable(ids);
      follows := moonq._consequences(action.name, changed);
      perform moonq._cancel(ids);
    when 'rerun' then
      select r.originals, r.copies
      into changed, copies
      from moonq._rerun(ids) r;
    when 'reschedule' then
      changed := moonq._reschedule(
        ids,
        action.settings ->> 'queue',
        (action.settings ->> 'priority')::integer,
        (action.settings ->> 'run_at')::timestamptz
      );
    when 'delete' then
      changed := moonq._erasable(ids);
      follows := moonq._consequences(action.name, changed);
      if action.is_erasure then
        follows := follows || jsonb_build_object(
          'settings', moonq._erase_without_trace(changed, action.filter ->> 'limit_key')
        );
      else
        perform moonq._erase(changed);
      end if;
  end case;
end $$;

-- The sums of several objects of counts, by name.
create or replace function moonq._add_up(variadic tallies jsonb[]) returns jsonb
language sql immutable as $$
  select coalesce(jsonb_object_agg(key, sum), '{}')
  from (
    select key, sum(value::bigint)
    from unnest(tallies) tally, jsonb_each(tally)
    group by key
  ) sums
$$;

-- Locks a stored action. The first call confirms it, with the `choices` that the question left
-- open. Without the lock, both halves of a double click would confirm it and take the same batch.
create or replace function moonq._confirm(
  id uuid, actor text, choices jsonb, out action moonq._actions
) language plpgsql as $$
begin
  select * into action from moonq._actions a where a.id = _confirm.id for update;
  if not found then
    perform moonq._refuse('this question is over a day old, and has lapsed: ask again');
  end if;
  perform moonq._check_may_act(action.name, action.is_by_id);

  if action.entry is null then
    action.settings := action.settings
      || moonq._part_of(choices, 'children', 'queue', 'priority', 'run_at');
    action.entry :=
      moonq._record(actor, action.name, action.subject || moonq._as_flags(action.settings), 0);
  end if;
end $$;

-- Settings by their names on the command line, so that a new queue is not taken for a filter.
create or replace function moonq._as_flags(settings jsonb) returns jsonb
language sql immutable as $$
  select coalesce(
    jsonb_object_agg(case when key in ('children', 'force') then key else 'to_' || key end, value),
    '{}'
  )
  from jsonb_each(settings)
  where value <> 'false'
$$;

-- Stores how far an action is, in the journal too. One that has finished keeps only its counts, for
-- whoever submits it again.
create or replace function moonq._save_progress(inout action moonq._actions)
language plpgsql as $$
begin
  action.is_finished := action.reached = action.matching;

  update moonq._actions
  set settings = action.settings,
    entry = action.entry,
    reached = action.reached,
    tally = action.tally,
    first_copy = action.first_copy,
    is_finished = action.is_finished,
    filter = case when action.is_finished then '{}' else filter end,
    subject = '{}' -- the journal has it now
  where id = action.id;

  update moonq._journal
  set tasks = (action.tally ->> 'changed')::bigint
  where id = action.entry;

  if action.is_finished then
    delete from moonq._action_relatives where action_id = action.id;
  end if;
end $$;

-- Takes an action's next batch. A delete leaves some of it for next time, if its tasks have too
-- many steps or too much output for one transaction.
create or replace function moonq._take_batch(action moonq._actions) returns uuid[]
language plpgsql as $$
declare
  most_rows constant integer := 50000;
  batch moonq._action_batches;
  last_id uuid;
  left_over uuid[];
begin
  delete from moonq._action_batches
  where action_id = action.id
    and nth = (select min(nth) from moonq._action_batches where action_id = action.id)
  returning * into batch;

  if action.name = 'delete' then
    last_id := moonq._last_within_rows(batch.ids, most_rows);
    left_over := array(select id from unnest(batch.ids) id where id > last_id);
    if left_over <> '{}' then
      insert into moonq._action_batches (action_id, nth, ids)
      values (action.id, batch.nth, left_over);
      return moonq._without(batch.ids, left_over);
    end if;
  end if;
  return coalesce(batch.ids, '{}');
end $$;

-- Deals with the next batch of a stored action, if there is one, and says how far the action is.
-- `changed` and `copies` are this batch's. Call it in a transaction of its own.
-- Entry point: canceller
create or replace function moonq._advance(
  id uuid, actor text, choices jsonb,
  out name text, out matching bigint, out reached bigint, out tally jsonb, out is_finished boolean,
  out first_copy uuid, out changed uuid[], out copies uuid[]
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  action moonq._actions := moonq._confirm(id, actor, choices);
  batch uuid[];
  chosen record;
  follows jsonb;
begin
  changed := '{}';
  if not action.is_finished then
    batch := moonq._take_batch(action);
    chosen := moonq._still_to_do(action, batch);
    select * into changed, copies, follows from moonq._carry_out(action, chosen.ids);

    update moonq._action_relatives
    set is_changed = true
    where action_id = action.id
      and task_id = any (changed);

    action.reached := action.reached + cardinality(batch);
    action.first_copy := coalesce(action.first_copy, copies[1]);
    action.tally := moonq._add_up(
      action.tally, chosen.passed, follows, jsonb_build_object('changed', cardinality(changed))
    );
    action := moonq._save_progress(action);
  end if;

  select action.name, action.matching, action.reached, action.tally, action.is_finished,
    action.first_copy
  into name, matching, reached, tally, is_finished, first_copy;
end $$;
