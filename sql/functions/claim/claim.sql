-- A claim: rounds of acting on the first turns, until it has enough tasks or no turn is left.

-- `more` says that other tasks may be due, and `next_due_in` when the next is known to be.
-- Entry point: worker
create or replace function moonq._take(
  request moonq._request, wanted integer, inout cursor moonq._cursor,
  out records bytea, out more boolean, out next_due_in float8
) language plpgsql as $$
declare
  next_review constant timestamptz := moonq._resolve_due(moonq._side_batch(100));
  half constant integer := (wanted + 1) / 2;
  reach integer := least(wanted, request.slots + 1 + 2 * cursor.prefetched);
  first record;
  turns moonq._turn[];
  lead integer; -- what a start adds to the cursor's fair_lead
  round record;
  served record;
  got integer;
begin
  request.moment := clock_timestamp();
  cursor := moonq._check_cursor(cursor, request);
  cursor.prefetched := 0;
  loop
    first := moonq._first_turns(cursor, request, reach);
    cursor := first.cursor;
    cursor.rank := greatest(cursor.rank, (first.fair[1]).place.rank);
    lead := case when (first.fair[1]).place.urgency = (first.plain[1]).place.urgency
      then -sign(cursor.fair_lead) else 0 end;
    turns := case when (first.later[1]).place.run_at <= request.moment then first.later
      when lead > 0 or (first.fair[1]).place < (first.plain[1]).place then first.fair
      else coalesce(first.plain, first.fair) end;
    more := turns is not null;
    exit when not more;
    request.safe_expiry := coalesce(request.safe_expiry, request.moment
      + greatest(10 * moonq._check_lease(request.worker, request.token), '5 minutes'));

    -- The round ends before a turn that is unread, not yet due, a reminder, or behind fair ones.
    -- A fair type has plain turns from the producers that were at work when it became fair.
    select horizon, array_agg(t) as turns, bool_or(
      t.list = 0 and t.priority is not null and (select fair from moonq._types where type = t.type)
    ) as is_unranked into round from (
      select least((turns[moonq._turns_in_reach((turns[1]).list, reach) + 1]).place, case
        when (turns[1]).list = 2 then (0, 0, request.moment, 9223372036854775807)::moonq._place
        else least(
          (select place from unnest(turns) where priority is null limit 1),
          ((first.fair[1]).place.urgency, 'infinity', null, null)::moonq._place
        ) end) offset 0
    ) ending (horizon), unnest(turns[:reach + 1]) t where t.place <= horizon group by horizon;
    turns := round.turns;
    got := 0;
    if (turns[1]).list = 2 or (turns[1]).priority is null or round.is_unranked then
      -- These start nothing. Reminders are acted on, and other turns move to a list of ready ones.
      perform moonq._review_buckets(turns, request.moment);
      request.ignored := request.ignored || (
        moonq._replace_turns(moonq._ranked_lanes_of(turns, request, cursor.rank), request, '{}')
      ).ignored;
    else
      served := moonq._serve(
        case when (turns[1]).list = 1 then moonq._ranked_lanes_of(turns, request, cursor.rank)
          else moonq._lanes_of(turns, request) end,
        (turns[1]).list = 1, round.horizon, request, reach,
        case when lead = 0 then wanted else least(wanted, half) end
      );
      got := coalesce(cardinality((served.started).ids), 0);
      records := coalesce(records || (served.started).records, records, (served.started).records);
      cursor.prefetched := cursor.prefetched + greatest(got - request.slots, 0);
      request := served.request;
      wanted := wanted - got;
      cursor.fair_lead := cursor.fair_lead + lead * got;
      more := not served.are_spent or cardinality(turns) < cardinality(first.plain || first.fair);
      exit when not more or wanted = 0 or request.bytes <= 0
        or request.slots = 0 and (served.is_full or wanted < half);
    end if;
    reach := case when got > 0 then least(4 * reach, wanted)
      when cardinality(turns) > reach or request.ignored <> '{}' then least(4 * reach, 1000)
      else reach end;
    -- Passing over locked tasks leaves no mark, so the next claim would get no further.
    more := request.ignored = '{}';
    exit when clock_timestamp() - request.moment
      > least(case when more then interval '100 ms' else '1 s' end, moonq._time_limit() / 4);
  end loop;
  cursor.unseen_xids := cursor.unseen_xids || pg_current_xact_id_if_assigned();
  next_due_in := date_part('epoch', least((first.later[1]).place.run_at, next_review))
    - date_part('epoch', clock_timestamp());
end $$;

-- A procedure, so that it commits before it sends: a client that stops reading in the middle of a
-- large reply then holds no locks. `lease` is set for a claim that brings a lease of its own.
-- Entry point: worker
create or replace procedure moonq._claim(
  worker bigint, token bigint, types text[], attempts integer[], quick_types text[], queues text[],
  slots integer, wanted integer, name text, lease float8, cursor moonq._cursor,
  out reply moonq._reply
) language plpgsql as $$
begin
  if current_setting('transaction_isolation') <> 'read committed' then
    commit;
    set transaction isolation level read committed;
  end if;
  if lease is not null then
    perform moonq._beat(worker, name, false, types, queues, null, null, lease);
  end if;
  reply := moonq._take(
    (worker, token, types, attempts, quick_types, queues, null, null, slots, 4 << 20, '{}'),
    wanted, cursor
  );
  if lease is not null and reply.records is null then
    perform moonq._leave(worker, true);
  end if;
  commit;
end $$;
