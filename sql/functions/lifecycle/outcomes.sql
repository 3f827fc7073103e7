-- The ways out of `running`. Each is fenced by the claim's token, and safe to send twice.
-- Batches lock their tasks in order of id, as `_cancel` does, so that the two can't deadlock.

create or replace function moonq._is_finished(status text) returns boolean
language sql immutable as $$ select status in ('done', 'error', 'cancelled') $$;

-- Whether this claim is the one that holds the task.
create or replace function moonq._holds(status text, held_by bigint, token bigint) returns boolean
language sql immutable as $$ select status is not distinct from 'running' and held_by = token $$;

-- 1 s, doubling up to 6 h, give or take a fifth.
create or replace function moonq._backoff(attempt integer) returns float8
language sql volatile as $$
  select least(2 ^ (least(attempt, 16) - 1), 21600) * (0.8 + 0.4 * random())
$$;

-- running -> done. Returns how many it moved. `freed` says that other tasks may have become ready.
create or replace function moonq._mark_done(
  ids uuid[], tokens bigint[], results jsonb[], user_messages text[],
  out moved integer, out freed boolean
) language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  done uuid[];
  lines text[];
  types text[]; -- this and the next two are of the limited tasks
  queues text[];
  tenants text[];
begin
  with completed as (
    update moonq.tasks t set
      status = 'done', finished_at = moment, progress = 1, result = o.result,
      user_message = coalesce(o.user_message, t.user_message)
    from (select unnest(ids), unnest(tokens), unnest(results), unnest(user_messages) order by 1)
      o (id, token, result, user_message)
    where t.id between o.id and o.id and moonq._holds(t.status, t._token, o.token)
    returning t.id, t.serial_key, t.type, t.queue, t.limit_key, t._limited
  )
  select array_agg(id), array_agg(serial_key) filter (where serial_key is not null),
    array_agg(type) filter (where _limited), array_agg(queue) filter (where _limited),
    array_agg(limit_key) filter (where _limited)
  into done, lines, types, queues, tenants from completed;
  moved := coalesce(cardinality(done), 0);
  freed := lines is not null or types is not null;
  if lines is not null then
    perform moonq._leave_lines(lines);
  end if;
  if types is not null then
    perform moonq._free_slots(types, queues, tenants);
  end if;

  -- The ids are in order, so one look at their range mostly shows that nobody has to be told.
  if current_setting('transaction_isolation') <> 'read committed'
    or exists (select from moonq._dependencies where needs_id between done[1] and done[moved])
    or exists (select from moonq._watchers where task_id between done[1] and done[moved])
  then
    freed := moonq._tell_dependants(done) or freed;
    perform moonq._tell_watchers(done);
  end if;
end $$;

-- Entry point: worker
create or replace function moonq._complete(
  ids uuid[], tokens bigint[], results jsonb[], user_messages text[],
  out fenced uuid[], out freed boolean
) language plpgsql as $$
declare
  marked constant record := moonq._mark_done(ids, tokens, results, user_messages);
begin
  if marked.moved < cardinality(ids) then
    fenced := moonq._reject_outcomes(ids, tokens);
  end if;
  freed := marked.freed or marked.moved < cardinality(ids);
end $$;

-- Locks a task for the attempt that holds it, or aborts the transaction.
create or replace function moonq._hold(task uuid, token bigint) returns void
language plpgsql as $$
begin
  perform from moonq.tasks
  where id = task and moonq._holds(status, _token, token) for no key update;
  if not found then
    raise sqlstate 'MQ001' using message = format(
      'this attempt no longer holds task %s: it has ended, was cancelled, or its lease lapsed', task
    );
  end if;
end $$;

-- The last statement of a transactional handler: without the claim, its writes must not commit.
-- Entry point: worker
create or replace function moonq._commit(task uuid, token bigint, result jsonb, user_message text)
returns boolean language plpgsql as $$
declare
  marked constant record :=
    moonq._mark_done(array[task], array[token], array[result], array[user_message]);
begin
  if marked.moved = 0 then
    perform moonq._hold(task, token); -- which raises
  end if;
  return marked.freed;
end $$;

-- running -> anything but done. Each outcome has an id, a token and a verdict:
--   error, timeout, memory, crash, lost   a failure: retried after `delay` while attempts remain
--   fail                                  a failure that is not retried
--   collateral                            a shared runner died: on record, but it costs no attempt
--   snooze                                run again after `delay`, at no cost
--   await, signal                         suspended, at no cost
--   release, unstarted                    given back, at no cost
-- Entry point: worker
create or replace function moonq._settle(outcomes jsonb, out fenced uuid[], out freed boolean)
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  settled record;
begin
  with outcome as (
    select o.*, verdict in ('error', 'timeout', 'memory', 'crash', 'lost', 'fail') as counts
    from jsonb_to_recordset(outcomes) as o (
      id uuid, token bigint, verdict text, delay float8, message text, traceback text, log text,
      progress float8, user_message text
    )
    order by id
  ), moved as (
    update moonq.tasks t set
      (status, finished_at, run_at, _scheduled_at, _wait) = (
        select
          case when ends then 'error' when wait is null then 'pending' else 'waiting' end,
          case when ends then moment end,
          case when ends or delay is null then t.run_at
            else moment + make_interval(secs => delay) end,
          case when o.verdict = 'unstarted' then t._scheduled_at
            else coalesce(t._scheduled_at, t.run_at) end,
          wait
        from (select
          o.verdict = 'fail' or o.counts and t.attempt >= t._max_attempts as ends,
          case o.verdict when 'await' then 'tasks' when 'signal' then 'signal' end as wait,
          case when o.counts and o.verdict <> 'lost'
            then coalesce(o.delay, moonq._backoff(t.attempt)) else o.delay end as delay
        ) next
      ),
      attempt = t.attempt - (not o.counts)::int,
      started_at = case when o.verdict <> 'unstarted' or t._scheduled_at is not null
        then t.started_at end,
      error = case when o.counts then o.message else t.error end,
      progress = coalesce(o.progress, t.progress),
      user_message = coalesce(o.user_message, t.user_message),
      _suspect = case when o.verdict in ('crash', 'memory', 'collateral') then 'crash'
        when o.verdict = 'lost' then coalesce(t._suspect, 'lost') else t._suspect end
    from outcome o
    where t.id between o.id and o.id and moonq._holds(t.status, t._token, o.token)
    returning o.*, t.status, t.attempt + (not o.counts)::int as attempt, t._worker, t._limited,
      t.type, t.queue, t.limit_key
  ), recorded as (
    insert into moonq.failures (task_id, attempt, kind, message, traceback, log, worker, failed_at)
    select id, attempt,
      case verdict when 'fail' then 'error' when 'collateral' then 'crash' else verdict end,
      message, traceback, log, (select name from moonq._workers w where w.id = _worker), moment
    from moved where counts or verdict = 'collateral'
  )
  select count(*), array_agg(id) as ids,
    array_agg(id) filter (where status = 'error') as ended,
    array_agg(id) filter (where status = 'waiting') as suspended,
    array_agg(type) filter (where _limited) as types,
    array_agg(queue) filter (where _limited) as queues,
    array_agg(limit_key) filter (where _limited) as tenants
  into settled from moved;

  insert into moonq._reviews (kind, key) select 'task', unnest(settled.suspended);
  perform moonq._finished(settled.ended),
    moonq._free_slots(settled.types, settled.queues, settled.tenants),
    moonq._tell_watchers(settled.ids), moonq._wake();
  if settled.count < jsonb_array_length(outcomes) then
    select moonq._reject_outcomes(array_agg(id), array_agg(token)) into fenced
    from jsonb_to_recordset(outcomes) as o (id uuid, token bigint);
  end if;
  freed := true;
end $$;

-- Takes a list of { id, token, progress, user_message }. Returns how many it wrote: it passes over
-- a task that somebody has locked, which would hold up the others.
-- Entry point: worker
create or replace function moonq._progress(reports jsonb) returns integer
language plpgsql as $$
declare
  written uuid[];
begin
  with updated as (
    update moonq.tasks t set
      progress = coalesce(r.progress, t.progress),
      user_message = coalesce(r.user_message, t.user_message)
    from jsonb_to_recordset(reports)
      as r (id uuid, token bigint, progress float8, user_message text),
      lateral (
        select id from moonq.tasks where id = r.id and moonq._holds(status, _token, r.token)
        for no key update skip locked
      ) held
    where t.id between held.id and held.id
    returning t.id
  )
  select array_agg(id) into written from updated;
  perform moonq._tell_watchers(written);
  return coalesce(cardinality(written), 0);
end $$;
