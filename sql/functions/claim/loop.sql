-- The long way of a claim: rounds, until it has enough tasks, no turn is left, or its time is up.

-- How many turns a round takes if it only moves them between lists. That does not depend on how
-- many tasks the claim wants.
create or replace function moonq._turns_to_move() returns integer
language sql immutable as 'select 500';

-- Acts on the turns in the list 'later' that have fallen due, until `stop_at`.
--
-- If time runs out, the due turns that are left may belong ahead of tasks that are ready to start.
-- So it returns a `horizon`, which lets the claim start only tasks of a higher priority than any
-- that it has just moved. A flood of due tasks then neither delays an urgent task, nor is overtaken
-- by tasks of its own priority. If none is left, `horizon` is null.
create or replace function moonq._take_due_turns(
  inout cursor moonq._cursor, inout request moonq._request, stop_at timestamptz,
  out horizon moonq._place
) language plpgsql as $$
declare
  reach integer := 32; -- mostly few are due, and reading ahead would be wasted
  done integer := 0;
  later record;
  due record;
begin
  loop
    later := moonq._front_of('later', cursor.later, request, reach, moonq._due_by(request.moment));
    cursor.later := later.bookmark;
    cursor.next_due_at := (later.front).first.run_at;
    cursor.reading_time := cursor.reading_time + coalesce((later.front).reading_time, 0);
    if (cursor.next_due_at <= request.moment) is not true then
      horizon := null;
      return;
    end if;
    exit when done >= moonq._turns_to_move() and clock_timestamp() > stop_at;
    reach := moonq._turns_to_move();
    done := done + coalesce(cardinality((later.front).turns), reach);
    continue when (later.front).turns is null;

    request.safe_expiry := coalesce(request.safe_expiry, moonq._hold_lease(request));
    due := moonq._due_round(later.front, request);
    request.passed_turns := request.passed_turns || (due.round).passed_turns;
    horizon := least(horizon, due.most_urgent);
    cursor := (moonq._catch_up(cursor, request)).cursor;
  end loop;
end $$;

-- Reads the fronts of the lists that have due tasks.
--
-- `fair` is the front of the list 'fair' or of the list 'arriving'. Within a priority 'arriving'
-- goes first, so that new tenants get their ranks before any fair task starts. `first_ranked` is
-- always the first place in the list 'fair'.
create or replace function moonq._read_fronts(
  inout cursor moonq._cursor, request moonq._request,
  out plain moonq._front, out fair moonq._front, out first_ranked moonq._place
) language plpgsql as $$
declare
  read record;
begin
  if not cursor.plain is null then
    -- Tasks that were enqueued singly have a turn each, and their lane may have one more.
    read := moonq._front_of('plain', cursor.plain, request, request.reach + 1);
    cursor.plain := read.bookmark;
    plain := read.front;
  end if;
  if not cursor.fair is null then
    read := moonq._front_of('fair', cursor.fair, request, moonq._fair_turns_for(request.reach));
    cursor.fair := read.bookmark;
    fair := read.front;
    first_ranked := fair.first;
  end if;
  cursor.reading_time :=
    cursor.reading_time + coalesce(plain.reading_time, 0) + coalesce(fair.reading_time, 0);

  if not cursor.arriving is null then
    read := moonq._front_of('arriving', cursor.arriving, request, moonq._turns_to_move());
    cursor.arriving := read.bookmark;
    cursor.reading_time := cursor.reading_time + coalesce((read.front).reading_time, 0);
    if (read.front).first.urgency <= coalesce((fair.first).urgency, 2147483647) then
      fair := read.front;
    end if;
  end if;
end $$;

-- Chooses the front to act on, which is the one with the higher priority. Its horizon is brought
-- forward, so that the round does not go on to tasks that should follow the other front.
--
-- If both have the same priority, the front `is_contested`. Plain and fair tasks then share the
-- starts, so whichever has had fewer goes next.
create or replace function moonq._choose_front(
  plain moonq._front, fair moonq._front, standings moonq._standing[],
  out front moonq._front, out is_contested boolean
) language plpgsql as $$
declare
  urgency constant integer := (fair.first).urgency;
begin
  is_contested := ((plain.first).urgency = urgency) is true;
  if fair.list is null then
    front := plain;
  elsif (plain.first).urgency < urgency then
    front := plain;
    front.horizon := least(plain.horizon, moonq._start_of(urgency));
  else
    front := case
      when is_contested and (moonq._standing_of(standings, moonq._urgency(urgency))).fair_lead > 0
        then plain
      else fair
    end;
    front.horizon := least(front.horizon, moonq._end_of(urgency));
  end if;
end $$;

-- Does the kind of round that a front calls for. Unless the front is plain and uncontested, this
-- also updates the standing of its priority: the clock of the ranks, and the fair tasks' lead.
create or replace function moonq._do_round(
  front moonq._front, is_contested boolean, first_ranked moonq._place, request moonq._request,
  inout standings moonq._standing[], out round moonq._round
) language plpgsql as $$
declare
  standing moonq._standing;
begin
  if front.list = 'plain' and not is_contested then
    round := case
      when front.is_reminder then moonq._reminder_round(front, request)
      else moonq._plain_round(front, request)
    end;
    return;
  end if;

  standing := moonq._standing_of(standings, moonq._urgency((front.first).urgency));
  standing := moonq._set_clock(standing, first_ranked, request);
  round := case
    when front.is_reminder then moonq._reminder_round(front, request)
    when front.list = 'plain' then moonq._plain_round(front, request)
    when front.list = 'fair' then moonq._fair_round(front, standing.rank, request)
    else moonq._arrival_round(front, first_ranked, standing.rank, request)
  end;

  if is_contested then
    standing.fair_lead := case
      when front.list = 'plain' then standing.fair_lead - coalesce(round.started, 0)
      when front.list = 'fair' then standing.fair_lead + coalesce(round.started, 0)
      -- A flood of new tenants takes many rounds to rank. Any lead above 0 lets plain tasks have
      -- the next round, so that they don't wait for all of those.
      when cardinality(front.turns) = moonq._turns_to_move() then 0.5
      else standing.fair_lead
    end;
  end if;
  standings := moonq._with_standing(standings, standing);
end $$;

-- Takes what a round has started off the request, and sets the reach of the next round.
--
-- The reach grows fourfold with each round. If the round started tasks, it is capped at the number
-- still wanted. If the round tried and started none, it may grow beyond that, so as to get past the
-- tasks that can't start.
create or replace function moonq._after_round(inout request moonq._request, round moonq._round)
language plpgsql as $$
declare
  started constant integer := coalesce(round.started, 0);
begin
  request.slots := greatest(request.slots - started, 0);
  request.wanted := request.wanted - started;
  request.bytes := request.bytes - coalesce(octet_length(round.records), 0);
  request.locked_tasks := request.locked_tasks + coalesce(round.locked_tasks, 0);
  request.passed_turns := request.passed_turns || round.passed_turns;
  request.reach := case
    when started > 0 then least(4 * request.reach, request.wanted)
    when round.started = 0 then greatest(least(4 * request.reach, 1000), request.reach)
    else request.reach
  end;
end $$;

-- Does one round after another. Its results are those of `_take`.
create or replace function moonq._take_in_rounds(
  request moonq._request, inout cursor moonq._cursor, out records bytea, out more boolean
) language plpgsql as $$
declare
  -- A claim that hit the statement's time limit would lose its cursor's progress, and the next
  -- would do the same. So it stops early, and returns `more`, which has the worker ask again at
  -- once.
  allowance constant interval := least('100 ms', moonq._time_limit() / 4);
  at_first constant moonq._request := request;
  half constant integer := (request.wanted + 1) / 2;
  due record;
  horizon moonq._place;
  fronts record;
  chosen record;
  front moonq._front;
  asked moonq._request;
  done record;
  round moonq._round;
begin
  -- The first reach follows what the last claim took, so a claim of one slow task reads little.
  request.reach := least(request.wanted, request.slots + 1 + 2 * coalesce(cursor.prefetched, 0));
  loop
    if moonq._has_due_turns(cursor, request.moment) then
      due := moonq._take_due_turns(cursor, request, request.moment + allowance / 2);
      cursor := due.cursor;
      request := due.request;
      horizon := due.horizon;
    end if;

    fronts := moonq._read_fronts(cursor, request);
    cursor := fronts.cursor;
    chosen := moonq._choose_front(fronts.plain, fronts.fair, cursor.standings);
    front := chosen.front;
    more := front.list is not null or cursor.next_due_at <= request.moment is true;
    exit when front.list is null or front.first > horizon;
    front.horizon := least(front.horizon, horizon);

    if front.turns is not null then
      request.safe_expiry := coalesce(request.safe_expiry, moonq._hold_lease(request));
      asked := request;
      if chosen.is_contested then
        asked.wanted := least(request.wanted, half);
      end if;
      done := moonq._do_round(
        front, chosen.is_contested, fronts.first_ranked, asked, cursor.standings
      );
      cursor.standings := done.standings;
      round := done.round;
      records := coalesce(records || round.records, records, round.records);
      request := moonq._after_round(request, round);

      -- If the round replaced the whole of a plain front, take those turns out of the cursor now.
      -- They are the first that it knows. That saves looking them up again, and often shows that no
      -- further round is needed.
      if round.used_turns = cardinality(front.turns) then
        cursor.plain.known :=
          nullif((cursor.plain).known[round.used_turns + 1:] || round.passed_turns, '{}');
        more := round.has_added or front.horizon is not null;
      end if;
      -- Once the slots are filled, further rounds could only prefetch. Stop if the next task can't
      -- be prefetched, or if the claim has over half of what it wanted. A host asks for no more
      -- while its prefetch is half full, so the rest is not worth another round.
      exit when not more
        or request.wanted = 0
        or request.bytes <= 0
        or request.slots = 0 and (round.is_full or request.wanted < half);
    end if;

    exit when clock_timestamp() > request.moment + allowance;
    cursor := (moonq._catch_up(cursor, request)).cursor;
  end loop;

  -- This many locked tasks would slow every claim: see turns/locked.sql.
  -- Another claim may have replaced the turns just before this one read them. Its new turns would
  -- wake nobody, so a claim that ends with nothing looks once more.
  if records is null and not more and request.passed_turns is null then
    cursor := (moonq._catch_up(cursor, request)).cursor;
    more := not (cursor.plain is null and cursor.fair is null and cursor.arriving is null);
  end if;

  if request.locked_tasks >= 100 then
    perform moonq._set_locked_turns_aside(request.passed_turns);
  end if;
  cursor.prefetched := greatest(at_first.wanted - request.wanted - at_first.slots, 0);
end $$;
