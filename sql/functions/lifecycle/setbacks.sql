-- running -> anything but done. These are fenced and ordered as successes are: see outcomes.sql.
--
--   error, timeout, memory, crash, lost   a failure: retried after `delay` while attempts remain
--   fail                                  a failure that is not retried
--   collateral                            a shared runner died: on record, but it costs no attempt
--   lost_in_batch                         on record too, at no cost: see splitting.sql
--   snooze                                run again after `delay`, at no cost; it may ask for a `hold`
--   await                                 suspended until all that it awaits have ended, at no cost
--   signal                                the same, until a signal or whatever else comes first
--   release, unstarted                    given back, at no cost

create or replace function moonq._costs_attempt(verdict text) returns boolean
language sql immutable as $$
  select verdict in ('error', 'timeout', 'memory', 'crash', 'lost', 'fail')
$$;

-- The kind of its row in moonq.failures, or null if it leaves none.
create or replace function moonq._failure_kind(verdict text) returns text
language sql immutable as $$
  select case
    when verdict = 'fail' then 'error'
    when verdict = 'collateral' then 'crash'
    when verdict = 'lost_in_batch' then 'lost'
    when moonq._costs_attempt(verdict) then verdict
  end
$$;

-- Seconds: 1, doubling up to 6 hours, give or take a fifth.
create or replace function moonq._backoff(attempt integer) returns float8
language sql volatile as $$
  select least(2 ^ (least(attempt, 16) - 1), 21600) * (0.8 + 0.4 * random())
$$;

create or replace function moonq._status_after(verdict text, is_last_attempt boolean) returns text
language sql immutable as $$
  select case
    when verdict = 'fail' or moonq._costs_attempt(verdict) and is_last_attempt then 'error'
    when verdict in ('await', 'signal') then 'waiting'
    else 'pending'
  end
$$;

-- Seconds until the next attempt. Null leaves the task's run_at as it is. A task that was lost with
-- its worker has waited for the lease to lapse, and so gets no backoff.
create or replace function moonq._delay_after(verdict text, given float8, attempt integer)
returns float8 language sql volatile as $$
  select case
    when moonq._costs_attempt(verdict) and verdict <> 'lost'
      then coalesce(given, moonq._backoff(attempt))
    else given
  end
$$;

-- What a task is suspected of. Neither kind is prefetched, and a 'crash' gets a runner of its own.
create or replace function moonq._suspicion(verdict text, earlier text) returns text
language sql immutable as $$
  select case
    when verdict in ('crash', 'memory', 'collateral') then 'crash'
    when verdict in ('lost', 'lost_in_batch') then coalesce(earlier, 'lost')
    else earlier
  end
$$;

-- Takes a list of outcomes, each with an id, a token and a verdict. `fenced` are the tasks that
-- their claim had lost, and `freed` says that tasks may have become ready.
-- Entry point: worker
create or replace function moonq._settle(outcomes jsonb, out fenced uuid[], out freed boolean)
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment constant timestamptz := clock_timestamp();
  settled record;
begin
  if outcomes @> '[{"verdict": "lost"}]' then
    outcomes := moonq._split_lost_batches(outcomes);
  end if;
  if outcomes @> '[{"verdict": "unstarted"}]' then
    perform moonq._refund_starts(array_agg(id), array_agg(token))
    from jsonb_to_recordset(outcomes) as o (id uuid, token bigint, verdict text)
    where verdict = 'unstarted';
  end if;

  with outcome as (
    select o.*,
      moonq._costs_attempt(verdict) as costs_attempt,
      verdict = 'unstarted' as is_unstarted
    from jsonb_to_recordset(outcomes) as o (
      id uuid, token bigint, verdict text, delay float8, message text, traceback text, log text,
      progress float8, user_message text, batch_limit integer, hold text
    )
    order by id
  ), moved as (
    update moonq.tasks t
    set
      (status, finished_at, run_at) = (
        select next.status,
          case when next.status = 'error' then moment end,
          case when next.status = 'error' then t.run_at
            else coalesce(moment + make_interval(secs => next.delay), t.run_at) end
        from (
          select moonq._status_after(o.verdict, t.attempt >= t._max_attempts) as status,
            moonq._delay_after(o.verdict, o.delay, t.attempt) as delay
        ) next
      ),
      _wait = case o.verdict when 'await' then 'tasks' when 'signal' then 'signal' end,
      -- The claim has counted the attempt already.
      attempt = case when o.costs_attempt then t.attempt else t.attempt - 1 end,
      -- A task that has never started shows no trace of its claim.
      _scheduled_at = coalesce(t._scheduled_at, case when not o.is_unstarted then t.run_at end),
      started_at = case when not o.is_unstarted or t._scheduled_at is not null
        then t.started_at end,
      -- An attempt that was lost had stopped by the end of its lease, however late that is noticed.
      _time_spent = case when o.is_unstarted then t._time_spent
        else coalesce(t._time_spent, 0) + greatest(0, date_part('epoch', least(
          moment,
          (select w.expires_at from moonq._workers w where o.verdict = 'lost' and w.id = t._worker)
        )) - date_part('epoch', t.started_at)) end,
      error = case when o.costs_attempt then o.message else t.error end,
      progress = coalesce(o.progress, t.progress),
      user_message = coalesce(o.user_message, t.user_message),
      _batch_limit = moonq._batch_limit_after(o.verdict, t._batch_limit, o.batch_limit),
      _suspect = moonq._suspicion(o.verdict, t._suspect)
    from outcome o
    where t.id between o.id and o.id
      and moonq._holds(t.status, t._token, o.token)
    returning o.*, t.status, t.run_at, t._worker, t._limited, t.type, t.queue, t.limit_key,
      case when o.costs_attempt then t.attempt else t.attempt + 1 end as attempt_that_ended
  ), recorded as (
    insert into moonq.failures (task_id, attempt, kind, message, traceback, log, worker, failed_at)
    select id, attempt_that_ended, moonq._failure_kind(verdict), message, traceback, log,
      (select name from moonq._workers w where w.id = _worker), moment
    from moved
    where moonq._failure_kind(verdict) is not null
  )
  select count(*),
    array_agg(id) as ids,
    array_agg(id) filter (where status = 'error') as ended,
    array_agg(id) filter (where status = 'waiting') as suspended,
    array_agg(type) filter (where _limited) as limited_types,
    array_agg(queue) filter (where _limited) as limited_queues,
    array_agg(limit_key) filter (where _limited) as limited_tenants,
    array_agg(type) filter (where hold is not null) as held_types,
    array_agg(case hold when 'tenant' then coalesce(limit_key, '') end)
      filter (where hold is not null) as held_tenants,
    array_agg(run_at) filter (where hold is not null) as held_until
  into settled
  from moved;

  if settled.held_types is not null then
    perform moonq._add_holds(settled.held_types, settled.held_tenants, settled.held_until);
  end if;

  -- What a suspended task waits for may have come already.
  insert into moonq._reviews (kind, key)
  select 'task', unnest(settled.suspended);

  perform moonq._finished(settled.ended),
    moonq._free_slots(settled.limited_types, settled.limited_queues, settled.limited_tenants),
    moonq._tell_watchers(settled.ids),
    moonq._wake_after_outcome(settled.ids[1], has_added_turns => true);

  if settled.count < jsonb_array_length(outcomes) then
    select moonq._reject_outcomes(array_agg(id), array_agg(token))
    into fenced
    from jsonb_to_recordset(outcomes) as o (id uuid, token bigint);
  end if;
  freed := true;
end $$;
