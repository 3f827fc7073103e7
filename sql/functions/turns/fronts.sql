-- Finding the first turns of a list, by its bookmark. See cursor.sql. Nothing here locks or writes.

-- Reads on in the first unread stretch, until it knows `most` more turns that the worker serves. It
-- reads at most one `slice` of the list, even if it finds none. So no statement runs into a
-- timeout, which would lose the claim's progress.
create or replace function moonq._read_on(
  list moonq._list, inout bookmark moonq._bookmark, request moonq._request, most integer
) language plpgsql as $$
declare
  slice constant integer := 10000; -- about 5 ms
  first constant moonq._place := (bookmark.unread[1]).first;
  last constant moonq._place := (bookmark.unread[1]).last;
  read record;
begin
  with scanned as (
    select ctid, moonq._serves(request, type, queue) as is_served
    from moonq._turns t
    where t.list = _read_on.list
      and holder = ''
      and (urgency, rank, run_at, seq) >= (first.urgency, first.rank, first.run_at, first.seq)
      and (urgency, rank, run_at, seq) <= (last.urgency, last.rank, last.run_at, last.seq)
    order by urgency, rank, run_at, seq
    limit slice
  ), numbered as (
    select *, row_number() over (rows current row) = slice as ends_slice
    from scanned
  ), kept as (
    select array_agg(ctid) as turns, count(*) = most or bool_or(ends_slice) as is_cut_short
    from (select * from numbered where is_served or ends_slice limit most) first_ones
  )
  select
    turns,
    (
      select (urgency, rank, run_at, seq)::moonq._place
      from moonq._turns
      where is_cut_short and ctid = turns[cardinality(turns)]
    ) as reached
  into read
  from kept;

  bookmark.known := bookmark.known || read.turns;
  bookmark.unread := nullif(bookmark.unread[2:], '{}');
  if (read.reached).seq is not null then
    bookmark.unread := (read.reached, last)::moonq._stretch || bookmark.unread;
  end if;
  if cardinality(bookmark.unread) > 1 then
    bookmark.unread := array(select s from unnest(bookmark.unread) s order by s.first);
  end if;
end $$;

-- Keeps a cursor small. It keeps the first `kept` of the known turns, which must be in order, and
-- forgets the others. The parts of the list that those were in become unread stretches again.
--
-- Each priority gets a stretch of its own. One long stretch could cover a backlog that this worker
-- has already read past, and it would have to read that again. There are at most eight stretches,
-- and the last covers all the remaining priorities.
create or replace function moonq._set_aside(inout bookmark moonq._bookmark, kept integer)
language plpgsql as $$
begin
  with far as (
    select
      urgency,
      (urgency, min(rank), min(run_at), min(seq))::moonq._place as first,
      (urgency, max(rank), max(run_at), max(seq))::moonq._place as last
    from moonq._turns
    where ctid = any (bookmark.known[kept + 1:])
    group by urgency
  ), stretches as (
    select first, last
    from far
    where not exists (
      select from unnest(bookmark.unread) s where s.first <= far.first and far.last <= s.last
    )
    union all
    select first, last
    from unnest(bookmark.unread)
  ), numbered as (
    select *, least(dense_rank() over (order by (first).urgency), 8) as nth
    from stretches
  ), joined as (
    select
      (array_agg(first order by first))[1] as first,
      (array_agg(last order by last desc))[1] as last
    from numbered
    group by nth
  )
  select array_agg((first, last)::moonq._stretch order by first)
  into bookmark.unread
  from joined;
  bookmark.known := bookmark.known[:kept];
end $$;

-- Puts the known turns in order, and forgets those that are gone. The front is the first `reach` of
-- them, as far as the first unread stretch or `until`. Its horizon also stops at any reminder after
-- its first turn, because that may let go lanes which belong at its place.
create or replace function moonq._sort_known(
  list moonq._list, inout bookmark moonq._bookmark, request moonq._request, reach integer,
  until moonq._place, out front moonq._front
) language plpgsql as $$
declare
  unread_from constant moonq._place := (bookmark.unread[1]).first;
  bound constant moonq._place := least(unread_from, until, moonq._end_of(2147483647));
  sorted record;
begin
  with live as (
    select
      ctid, kind, urgency, rank, run_at, seq,
      row_number() over (order by urgency, rank, run_at, seq rows current row) as nth
    from moonq._turns t
    where ctid = any (bookmark.known)
      and t.list is not distinct from _sort_known.list
      and moonq._serves(request, type, queue)
      and (request.passed_turns is null or ctid not in (select unnest(request.passed_turns)))
  )
  select
    array_agg(ctid) as turns,
    count(*) filter (
      where (urgency, rank, run_at, seq) <= (bound.urgency, bound.rank, bound.run_at, bound.seq)
    ) as within_bound,
    min(nth) filter (where kind = 'reminder') as first_reminder,
    (array_agg((urgency, rank, run_at, seq)::moonq._place) filter (where nth = 1))[1] as first,
    (
      array_agg((urgency, rank, run_at, seq)::moonq._place)
        filter (where nth = reach + 1 or kind = 'reminder' and nth > 1)
    )[1] as horizon
  into sorted
  from live;

  bookmark.known := sorted.turns;
  front.first := least(sorted.first, unread_from);
  front.turns := nullif(sorted.turns[:least(sorted.within_bound, reach)], '{}');
  front.horizon := least(sorted.horizon, unread_from);
  front.is_reminder := sorted.first_reminder = 1;
end $$;

-- The first `reach` turns of a list that the worker serves, none of them after `until`.
create or replace function moonq._front_of(
  list moonq._list, inout bookmark moonq._bookmark, request moonq._request, reach integer,
  until moonq._place default null, out front moonq._front
) language plpgsql as $$
declare
  spare constant integer := 32; -- known beyond the front, so that most claims need no reading
  may_read constant boolean :=
    bookmark.unread is not null and ((bookmark.unread[1]).first > until) is not true;
  began timestamptz;
  sorted record;
begin
  if cardinality(bookmark.known) >= reach or bookmark.known is not null and not may_read then
    sorted := moonq._sort_known(list, bookmark, request, reach, until);
    bookmark := sorted.bookmark;
    front := sorted.front;
  end if;

  if may_read and coalesce(cardinality(front.turns), 0) < reach then
    began := clock_timestamp();
    bookmark := moonq._read_on(list, bookmark, request, reach + spare);
    if bookmark.known is not null then
      sorted := moonq._sort_known(list, bookmark, request, reach, until);
      bookmark := sorted.bookmark;
      front := sorted.front;
    end if;
    front.reading_time := date_part('epoch', clock_timestamp() - began);
  end if;

  if bookmark.known is null then
    front.first := (bookmark.unread[1]).first;
  elsif cardinality(bookmark.known) > coalesce(cardinality(front.turns), 0) + 2 * spare then
    bookmark := moonq._set_aside(bookmark, coalesce(cardinality(front.turns), 0) + spare);
  end if;
  if not bookmark is null then
    front.list := list;
  end if;
  -- The next claim must try the passed turns again. Those of other lists drop out then.
  bookmark.known := bookmark.known || request.passed_turns;
end $$;
