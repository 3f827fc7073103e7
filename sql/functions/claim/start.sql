-- Starting the tasks that a round has chosen.
--
-- The lock on a task keeps two claims from starting it, and SKIP LOCKED lets each go on to the next
-- task instead of waiting. The lock is FOR NO KEY UPDATE. A user's foreign key to a task takes a
-- lock that conflicts with FOR UPDATE, and so claims would skip such a task.

create or replace function moonq._next_attempt(attempt integer) returns integer
language sql immutable as $$ select least(attempt, 2147483646) + 1 $$;

-- Whether the task has stored steps, which make its next attempt a replay. `_record_of` asks only
-- about a task that has run before.
create or replace function moonq._has_steps(task uuid) returns boolean
language plpgsql stable as $$
begin
  return exists (select from moonq._steps where task_id = task and forgotten = 0);
end $$;

-- A task in the binary form that core/queue/task.c reads.
--
-- Callers set client_encoding to SQL_ASCII, so that the server does not check the text's encoding.
-- In an SQL_ASCII database, one bad byte in one task would otherwise fail the whole reply.
create or replace function moonq._record_of(
  t moonq.tasks, default_attempts integer, is_limited boolean, request moonq._request
) returns bytea language sql stable as $$
  select record_send((
    t.id,
    coalesce(t._scheduled_at, t.run_at),
    t.created_at,
    t.priority,
    moonq._next_attempt(t.attempt),
    coalesce(t.max_attempts, default_attempts),
    is_limited or moonq._needs_slot(t, default_attempts, request.safe_expiry),
    t._suspect = 'crash', -- it gets a runner of its own
    is_limited,
    t._batch_limit,
    case when t.started_at is not null then moonq._has_steps(t.id) end,
    t.parent_id,
    t.type,
    t.queue,
    t.limit_key,
    t.serial_key,
    t.meta,
    t.payload
  ))
$$;

-- Goes through the chosen tasks from number `first` to number `last`, and starts up to `most` of
-- them. It passes over those that somebody has locked.
create or replace function moonq._start(
  choice moonq._choice, first integer, last integer, most integer, lanes moonq._lane[],
  request moonq._request, out started moonq._started
) language plpgsql set client_encoding = 'SQL_ASCII' as $$
declare
  moment constant timestamptz := clock_timestamp();
  locked record;
  updated integer;
begin
  -- The nested loop leaves them in the order of the choice.
  with free as (
    select nth, is_limited, task.*
    from (
      select
        nth,
        (lanes[choice.lanes[nth]]).attempts,
        (lanes[choice.lanes[nth]]).room is not null as is_limited
      from generate_series(first, last) nth
    ) chosen, lateral (
      select t.ctid, t.id, moonq._record_of(t, attempts, is_limited, request) as record
      from moonq.tasks t
      where t.ctid = choice.tasks[nth]
        and t.status is not distinct from 'pending'
        and t.run_at <= request.moment
      for no key update skip locked
    ) task
    limit most
  )
  select
    string_agg(record, '') as records,
    array_agg(ctid) as tasks,
    array_agg(id) as ids,
    array_agg(choice.lanes[nth]) as lanes,
    bool_or(is_limited) as are_limited,
    case when count(*) = most then coalesce(max(nth), first - 1) else last end as tried
  into locked
  from free;

  -- `_limited` only makes an outcome look for buckets, so it does no harm on a task that has none.
  update moonq.tasks
  set status = 'running',
    attempt = moonq._next_attempt(attempt),
    started_at = moment,
    _max_attempts = coalesce(max_attempts, request.attempts[array_position(request.types, type)]),
    _worker = request.worker,
    _token = request.token,
    _limited = locked.are_limited
  where ctid = any (locked.tasks);
  get diagnostics updated = row_count;
  if updated < cardinality(locked.tasks) then
    raise 'a trigger skipped the update';
  end if;
  started := (locked.records, locked.ids, locked.lanes, locked.tried);
exception when others then
  if not moonq._is_refusal(sqlstate) then
    raise;
  end if;
  started := moonq._start_halves(choice, first, last, most, lanes, request, sqlstate, sqlerrm);
end $$;

-- Starts as many of the chosen tasks as the limits, the slots and the request allow. Beyond the
-- free slots, it prefetches. That stops at the first task that can't be prefetched, or the tasks
-- behind it would overtake it. `is_full` is as in moonq._round.
create or replace function moonq._start_choice(
  choice moonq._choice, lanes moonq._lane[], usages moonq._usage[], request moonq._request,
  out started moonq._started, out is_full boolean
) language plpgsql as $$
declare
  allowed integer := coalesce(cardinality(choice.tasks), 0);
  prefetchable integer;
begin
  if usages is not null then
    allowed := least(allowed, moonq._within_limits(usages, choice));
  end if;
  if choice.bytes > request.bytes then
    allowed := least(allowed, moonq._within_bytes(choice, request.bytes));
  end if;
  prefetchable := coalesce(array_position(choice.may_prefetch[:allowed], false) - 1, allowed);
  is_full := allowed > greatest(prefetchable, request.slots);

  if allowed = 0 then
    started.tried := 0;
  elsif prefetchable >= request.slots then
    started := moonq._start(choice, 1, prefetchable, request.wanted, lanes, request);
  else
    started :=
      moonq._start(choice, 1, allowed, least(request.slots, request.wanted), lanes, request);
  end if;
end $$;

-- How many of the chosen tasks fit into a reply. The first always does.
create or replace function moonq._within_bytes(choice moonq._choice, bytes bigint) returns integer
language plpgsql as $$
begin
  return greatest(count(*), 1)
  from (
    select sum((select moonq._payload_bytes(payload) from moonq.tasks where ctid = task))
      over (rows unbounded preceding) as so_far
    from unnest(choice.tasks) task
  ) sizes
  where so_far <= bytes;
end $$;

-- Starts a task whatever its turn, its limits and any pause, under a lease of its own. `moonq run`
-- calls this in the transaction that enqueues the task, so no other worker ever sees it pending.
-- Entry point: worker
create or replace function moonq._start_now(task uuid, token bigint, name text, lease float8)
returns bytea language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  request moonq._request;
  choice moonq._choice;
begin
  perform moonq._beat(token, name, false, '{}', null, null, null, lease);
  request.worker := token;
  request.token := token;
  request.moment := 'infinity';
  choice.tasks := array(select ctid from moonq.tasks where id = task);
  return (moonq._start(choice, 1, 1, 1, '{}', request)).records;
end $$;
