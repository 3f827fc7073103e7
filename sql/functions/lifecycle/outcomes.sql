-- running -> done, which is the way that nearly every task takes. setbacks.sql has the others.
--
-- Every outcome is fenced by its claim's token, and so is safe to send twice. A batch locks its
-- tasks in order of id, as `_cancel` does, so that the two can't deadlock.

-- Whether this claim is the one that holds the task.
create or replace function moonq._holds(status text, held_by bigint, token bigint) returns boolean
language sql immutable as $$ select status is not distinct from 'running' and held_by = token $$;

-- Locks a task for the attempt that holds it, or aborts the transaction.
create or replace function moonq._hold(task uuid, token bigint) returns void
language plpgsql as $$
begin
  perform from moonq.tasks
  where id = task and moonq._holds(status, _token, token)
  for no key update;
  if not found then
    raise sqlstate 'MQ001' using message = format(
      'this attempt no longer holds task %s: it has ended, was cancelled, or its lease lapsed', task
    );
  end if;
end $$;

-- Whether any task with an id in this range may have a dependant or a watcher. Tasks that end
-- together have close ids, so these two probes mostly stand in for two for each task. A snapshot
-- that is older than its statement may be older than a dependant, and so can't tell.
--
-- It must be read in a later statement than the tasks' update. That may have waited for a
-- transaction which was adding a dependant.
create or replace function moonq._may_be_awaited(first uuid, last uuid) returns setof boolean
language sql stable as $$
  select true
  where current_setting('transaction_isolation') <> 'read committed'
    or exists (select from moonq._dependencies where needs_id between first and last)
    or exists (select from moonq._watchers where task_id between first and last)
$$;

-- Wakes the workers for what the outcome of this task, and of others beside it, has freed.
--
-- An outcome may be part of an application's transaction. If that is then prepared it must not have
-- notified, and only its end shows whether it is. So on a server that allows two-phase commit, this
-- leaves a spare review, whose trigger does the waking at the end.
create or replace function moonq._wake_after_outcome(task uuid, has_added_turns boolean)
returns void language plpgsql as $$
declare
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  if current_setting('max_prepared_transactions') = '0' then
    if has_added_turns then
      ignored := moonq._wake();
    end if;
    ignored := moonq._hurry();
  elsif task is not null then
    ignored := set_config('moonq._must_hurry', 'on', true);
    insert into moonq._reviews (kind, key) values ('task', task);
  end if;
end $$;

-- Tells whatever waits for these tasks, which are done. `ids` are in order. The other arrays are
-- of the tasks that hold a line and of those that count against a limit, and are null for none.
--   freed           other tasks may have become ready
--   watched         how many have a watcher
--   has_dependants  some task comes after one of them, or awaits it
create or replace function moonq._follow_successes(
  ids uuid[], lines text[], limited_types text[], limited_queues text[], limited_tenants text[],
  out freed boolean, out watched integer, out has_dependants boolean
) language plpgsql as $$
begin
  perform from moonq._may_be_awaited(ids[1], ids[cardinality(ids)]);
  if found then
    has_dependants := moonq._tell_dependants(ids);
    watched := (select count(*) from moonq._watchers where task_id = any (ids));
    if watched > 0 then
      perform moonq._tell_watchers(ids);
    end if;
  end if;

  freed := lines is not null or limited_types is not null or has_dependants is true;
  if freed then
    if lines is not null then
      perform moonq._leave_lines(lines);
    end if;
    perform moonq._free_slots(limited_types, limited_queues, limited_tenants),
      moonq._wake_after_outcome(ids[1], has_added_turns => limited_types is not null);
  end if;
end $$;

-- Marks a batch as done. `moved` is how many of its tasks their claim still held, and the other
-- results are those of `_follow_successes`.
create or replace function moonq._mark_done(
  ids uuid[], tokens bigint[], results jsonb[], user_messages text[],
  out moved integer, out freed boolean, out watched integer, out has_dependants boolean
) language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  done uuid[]; -- in order
  lines text[];
  limited_types text[];
  limited_queues text[];
  limited_tenants text[];
  followed record;
begin
  with outcome (id, token, result, user_message) as (
    select unnest(ids), unnest(tokens), unnest(results), unnest(user_messages)
    order by 1
  ), completed as (
    update moonq.tasks t
    set status = 'done',
      finished_at = moment,
      progress = 1,
      result = o.result,
      user_message = coalesce(o.user_message, t.user_message)
    from outcome o
    where t.id between o.id and o.id
      and moonq._holds(t.status, t._token, o.token)
    returning t.id, t.serial_key, t.type, t.queue, t.limit_key, t._limited
  )
  select count(*),
    array_agg(id),
    array_agg(serial_key) filter (where serial_key is not null),
    array_agg(type) filter (where _limited),
    array_agg(queue) filter (where _limited),
    array_agg(limit_key) filter (where _limited)
  into moved, done, lines, limited_types, limited_queues, limited_tenants
  from completed;

  followed := moonq._follow_successes(done, lines, limited_types, limited_queues, limited_tenants);
  freed := followed.freed;
  watched := followed.watched;
  has_dependants := followed.has_dependants;
end $$;

-- A worker's successes. `fenced` are the tasks that their claim had lost. The other results are
-- those of `_follow_successes`. By the last two, a host learns when not to gather its outcomes.
-- Entry point: worker
create or replace function moonq._complete(
  ids uuid[], tokens bigint[], results jsonb[], user_messages text[],
  out fenced uuid[], out freed boolean, out watched integer, out has_dependants boolean
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  marked constant record := moonq._mark_done(ids, tokens, results, user_messages);
begin
  watched := marked.watched;
  has_dependants := marked.has_dependants;
  freed := marked.freed;
  if marked.moved < cardinality(ids) then
    fenced := moonq._reject_outcomes(ids, tokens);
    freed := true; -- a handler that has stopped gives up its line and its share of a limit
  end if;
end $$;

-- The last statement of a transactional handler: without the claim, its writes must not commit.
-- Returns whether other tasks may have become ready. It has an UPDATE of its own, because setting
-- up the sort, the join and the aggregates of a batch would add a third to its time.
-- Entry point: worker
create or replace function moonq._commit(task uuid, token bigint, result jsonb, user_message text)
returns boolean language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  done record;
begin
  update moonq.tasks t
  set status = 'done',
    finished_at = clock_timestamp(),
    progress = 1,
    result = _commit.result,
    user_message = coalesce(_commit.user_message, t.user_message)
  where t.id = task and moonq._holds(t.status, t._token, token)
  returning t.serial_key, t.type, t.queue, t.limit_key, t._limited into done;
  if not found then
    perform moonq._hold(task, token); -- which raises
  end if;

  if done.serial_key is null and done._limited is not true then
    perform from moonq._may_be_awaited(task, task);
    if not found then
      return false;
    end if;
  end if;
  return (moonq._follow_successes(
    array[task],
    case when done.serial_key is not null then array[done.serial_key] end,
    case when done._limited then array[done.type] end,
    case when done._limited then array[done.queue] end,
    case when done._limited then array[done.limit_key] end
  )).freed;
end $$;
