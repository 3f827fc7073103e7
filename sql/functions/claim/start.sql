-- pending -> running.

-- Starts the first `most` of the chosen tasks from `first` to `last` that nobody has locked.
-- core/queue/task.c reads the records, which the nested loop leaves in the order of the choice.
-- Their text goes unchecked: in an SQL_ASCII database, one bad byte would fail a whole reply.
create or replace function moonq._start(
  choice moonq._choice, first integer, last integer, most integer, lanes moonq._lane[],
  request moonq._request, out started moonq._started
) language plpgsql set client_encoding = 'SQL_ASCII' as $$
declare
  moment constant timestamptz := clock_timestamp();
  updated integer;
begin
  select string_agg(record_send((
    id, coalesce(_scheduled_at, run_at), created_at, priority, next_attempt, attempts,
    is_limited or _suspect is not null or expires_at <= request.safe_expiry
      or next_attempt >= attempts,
    _suspect = 'crash', parent_id, type, queue, limit_key, serial_key, meta, payload
  )), ''), array_agg(id), array_agg(nth), array_agg(ctid), bool_or(is_limited) into started from (
    select t.*, nth, least(attempt, 2147483646) + 1 as next_attempt,
      coalesce(max_attempts, (lanes[choice.lanes[nth]]).attempts) as attempts,
      (lanes[choice.lanes[nth]]).room is not null as is_limited
    from generate_series(first, last) nth, lateral (
      -- A stronger lock would pass over the rows that a foreign key has locked.
      select ctid, * from moonq.tasks where ctid = choice.tasks[nth] and run_at <= request.moment
        and status is not distinct from 'pending' for no key update skip locked
    ) t limit most
  ) locked;
  update moonq.tasks set status = 'running', attempt = least(attempt, 2147483646) + 1,
    _max_attempts = coalesce(max_attempts, request.attempts[array_position(request.types, type)]),
    started_at = moment, _worker = request.worker, _token = request.token,
    _limited = started.is_limited
  where ctid = any (started.tasks);
  get diagnostics updated = row_count;
  if updated < cardinality(started.tasks) then
    raise 'a trigger skipped the update';
  end if;
exception when others then
  started := moonq._start_halves(choice, first, last, most, lanes, request, sqlstate, sqlerrm);
end $$;

-- Starts up to `wanted` of the lanes' tasks, and replaces the turns of the lanes that it reached.
-- It `is_full` if the next task can't be prefetched and has no slot. The lanes `are_spent` if they
-- are left with no turn and no reminder.
create or replace function moonq._serve(
  lanes moonq._lane[], is_fair boolean, horizon moonq._place, inout request moonq._request,
  reach integer, wanted integer,
  out started moonq._started, out is_full boolean, out are_spent boolean
) language plpgsql as $$
declare
  limited constant record := moonq._apply_limits(lanes);
  choice moonq._choice;
  tried integer; -- the chosen tasks, up to the last that was started or passed over
  quick integer;
  got integer;
  replaced record;
begin
  loop
    choice := case when is_fair then moonq._choose_by_turns(limited.lanes, request, reach)
      else moonq._choose_in_order(limited.lanes, horizon, request, reach) end;
    reach := cardinality(choice.tasks) / 2;
    exit when (choice.bytes > request.bytes and reach > 0) is not true;
  end loop;
  tried := coalesce(moonq._within_limits(limited.usages, choice), cardinality(choice.tasks), 0);
  quick := coalesce(array_position(choice.may_prefetch[:tried], false) - 1, tried);
  is_full := tried > greatest(quick, request.slots);
  wanted := least(wanted, greatest(quick, request.slots));
  tried := case when quick >= request.slots then quick else tried end;
  started := moonq._start(choice, 1, tried, wanted, limited.lanes, request);
  tried := coalesce(started.nths[wanted], tried);
  got := coalesce(cardinality(started.ids), 0);

  lanes := case when is_fair then moonq._charge_tenants(limited.lanes, choice, started)
    else limited.lanes end;
  lanes := moonq._charge_limits(lanes, limited.usages, choice, started, request.moment);
  if not is_fair and cardinality(lanes) > 1 and tried > 0 then
    lanes := array(
      select lanes[n] from generate_subscripts(lanes, 1) n where (lanes[n]).waiting_list is not null
        or n <= (select max(reached) from unnest(choice.lanes[:tried]) reached)
    );
  end if;
  replaced := moonq._replace_turns(lanes, request,
    case when tried > got then choice.tasks[:tried] else '{}' end);
  request.ignored := request.ignored || replaced.ignored;
  request.slots := greatest(request.slots - got, 0);
  request.bytes := request.bytes - coalesce(octet_length(started.records), 0);
  are_spent := not replaced.has_added and limited.usages is null
    and cardinality(lanes) = cardinality(limited.lanes);
end $$;
