-- The kinds of round. Each takes the front of one list, acts on it, and replaces its turns.

-- A round that starts nothing. It gives each lane a new turn, in the list where that now belongs.
create or replace function moonq._move_lanes(
  lanes moonq._lane[], request moonq._request, out round moonq._round
) language plpgsql as $$
begin
  round.passed_turns := (moonq._replace_turns(lanes, request)).passed;
end $$;

-- Acts on the reminders in a front. If a reminder's bucket has room, the lanes that wait for that
-- bucket go back to a list that claims read.
create or replace function moonq._reminder_round(
  front moonq._front, request moonq._request, out round moonq._round
) language plpgsql as $$
declare
  reminders constant tid[] := array(
    select ctid
    from moonq._turns
    where ctid = any (front.turns) and kind in ('reminder', 'limit_change')
  );
begin
  if reminders <> '{}' then
    round.passed_turns := moonq._act_on_reminders(reminders, request.moment);
  end if;
end $$;

-- The list 'later': acts on the due reminders, and moves the due lanes to their own lists.
-- `most_urgent` is the place where the highest priority among those lanes begins.
create or replace function moonq._due_round(
  front moonq._front, request moonq._request, out round moonq._round, out most_urgent moonq._place
) language plpgsql as $$
declare
  lanes constant moonq._lane[] := moonq._lanes_of(front.turns, null, request);
begin
  round := moonq._reminder_round(front, request);
  if lanes <> '{}' then
    round.passed_turns := round.passed_turns || (moonq._move_lanes(lanes, request)).passed_turns;
    most_urgent := moonq._start_of((lanes[1]).place.urgency);
  end if;
end $$;

-- The list 'arriving': gives each lane its tenant's rank, which puts it in the list 'fair'.
create or replace function moonq._arrival_round(
  front moonq._front, first_ranked moonq._place, clock float8, request moonq._request
) returns moonq._round language plpgsql as $$
declare
  lowest constant float8 := moonq._lowest_rank(front.turns, first_ranked, clock);
  turns constant tid[] := moonq._tenants_turns(front.turns, front.horizon, lowest, request);
  lanes constant moonq._lane[] := moonq._rank_lanes(moonq._lanes_of(turns, null, request), clock);
begin
  return moonq._move_lanes(moonq._fold_crowds(lanes, request), request);
end $$;

-- The list 'plain': starts tasks in order.
create or replace function moonq._plain_round(
  front moonq._front, request moonq._request, out round moonq._round
) language plpgsql as $$
declare
  lanes constant moonq._lane[] := moonq._lanes_of(front.turns, front.horizon, request);
  run record;
  replaced record;
begin
  if moonq._has_misplaced(lanes, false) then
    round := moonq._move_lanes(lanes, request);
    return;
  end if;

  if cardinality(lanes) = 1 and not (lanes[1]).is_limited and request.locked_tasks = 0 then
    run := moonq._start_from_lane(lanes[1], front.horizon, request);
    if run.records is not null then
      replaced := moonq._replace_turns(
        array[moonq._with_spare_turns(run.lane, front.horizon)], request
      );
      round := (
        run.records, run.started, 0, replaced.passed, run.is_full,
        cardinality((lanes[1]).turns), replaced.added is not null
      );
      return;
    end if;
  end if;
  round := moonq._merge_lanes(lanes, front.horizon, request);
end $$;

-- Whether any of these lanes is in the wrong list. That comes of a type that became fair, or ceased
-- to be, while a producer or a claim was writing its turn.
create or replace function moonq._has_misplaced(lanes moonq._lane[], are_fair boolean)
returns boolean language plpgsql as $$
declare
  lane moonq._lane;
begin
  foreach lane in array lanes loop
    if lane.is_fair <> are_fair then
      return true;
    end if;
  end loop;
  return false;
end $$;

-- A plain round that has several lanes, or limits, or locked tasks.
create or replace function moonq._merge_lanes(
  lanes moonq._lane[], horizon moonq._place, request moonq._request, out round moonq._round
) language plpgsql as $$
declare
  limited constant record := moonq._apply_limits(lanes);
  choice constant moonq._choice := moonq._choose_in_order(limited.lanes, horizon, request);
  result constant record := moonq._start_choice(choice, limited.lanes, limited.usages, request);
  started constant moonq._started := result.started;
  reached moonq._lane[] := limited.lanes;
begin
  if limited.usages is not null then
    reached := moonq._charge_limits(reached, limited.usages, started, request.moment);
  end if;
  reached := moonq._mark_locked(reached, choice, started);

  -- The lanes after the last one that was tried have not changed, so they keep their turns. The
  -- exception is a lane that has to wait for a bucket, whose turn must move.
  if cardinality(reached) > 1 and started.tried > 0 then
    reached := array(
      select reached[n]
      from generate_subscripts(reached, 1) n
      where n <= (select max(tried) from unnest(choice.lanes[:started.tried]) tried)
        or (reached[n]).holder is not null
    );
  end if;

  round := moonq._end_round(reached, choice, started, request);
  round.is_full := result.is_full;
  round.used_turns := cardinality(moonq._turns_of(reached));
  round.has_added := round.has_added or limited.usages is not null;
end $$;

-- The list 'fair': starts tasks by their tenants' ranks.
create or replace function moonq._fair_round(
  front moonq._front, clock float8, request moonq._request, out round moonq._round
) language plpgsql as $$
declare
  turns constant tid[] := moonq._tenants_turns(front.turns, front.horizon, clock, request);
  lanes moonq._lane[] := moonq._rank_lanes(moonq._unfolded_lanes(turns, request), clock);
  limited record;
  choice moonq._choice;
  result record;
begin
  if moonq._has_misplaced(lanes, true) then
    round := moonq._move_lanes(lanes, request);
    return;
  end if;

  limited := moonq._apply_limits(lanes);
  choice := moonq._choose_by_rank(limited.lanes, request);
  result := moonq._start_choice(choice, limited.lanes, limited.usages, request);

  lanes := moonq._charge_tenants(limited.lanes, result.started, clock);
  if limited.usages is not null then
    lanes := moonq._charge_limits(lanes, limited.usages, result.started, request.moment);
  end if;
  lanes := moonq._mark_locked(lanes, choice, result.started);

  round := moonq._end_round(moonq._fold_crowds(lanes, request), choice, result.started, request);
  round.is_full := result.is_full;
end $$;

-- Marks the lanes that have a task which the round tried and could not start.
create or replace function moonq._mark_locked(
  inout lanes moonq._lane[], choice moonq._choice, started moonq._started
) language plpgsql as $$
declare
  n integer;
begin
  if started.tried = coalesce(cardinality(started.ids), 0) then
    return;
  end if;
  for n in
    select distinct lane
    from (
      select unnest(choice.lanes[:started.tried])
      except all
      select unnest(started.lanes)
    ) not_started (lane)
  loop
    lanes[n].has_locked_tasks := true;
  end loop;
end $$;

-- Ends a round that has tried to start tasks: replaces its lanes' turns, and sums up what it did.
create or replace function moonq._end_round(
  lanes moonq._lane[], choice moonq._choice, started moonq._started, request moonq._request,
  out round moonq._round
) language plpgsql as $$
declare
  replaced record;
begin
  round.records := started.records;
  round.started := coalesce(cardinality(started.ids), 0);
  round.locked_tasks := started.tried - round.started;
  request.locked_tasks := request.locked_tasks + round.locked_tasks;

  replaced := moonq._replace_turns(
    lanes, request, case when round.locked_tasks > 0 then choice.tasks[:started.tried] end
  );
  round.passed_turns := replaced.passed;
  round.has_added := replaced.added is not null;
end $$;
