-- Cursors: what a worker remembers of the turns between two claims.
--
-- Reading a list from its start at each claim would be slow, for two reasons. The list has the
-- turns of types and queues that this worker doesn't serve. And while any old snapshot is open,
-- every deleted turn stays in the index.
--
-- So the cursor has a bookmark for each list. That holds the turns that the worker knows of, and
-- the stretches of the list that it has yet to read. A new turn may land in a part that has been
-- read already. So new turns are found by their author, which is the id of the transaction that
-- wrote them. A transaction that commits late is then found by the very next claim, and each index
-- entry is read about once.

-- Whether the worker serves this type and queue. A null, on either side, matches anything.
create or replace function moonq._serves(request moonq._request, type text, queue text)
returns boolean language sql immutable as $$
  select (type = any (request.types)) is not false and (queue = any (request.queues)) is not false
$$;

-- Has the cursor read every list again from its start.
create or replace function moonq._rewind(inout cursor moonq._cursor, moment timestamptz)
language plpgsql as $$
declare
  whole_list constant moonq._stretch :=
    (moonq._start_of((-2147483648)::integer), moonq._end_of(2147483647));
  nothing_read constant moonq._bookmark := (null, array[whole_list]);
begin
  cursor.made_at := moment;
  cursor.reading_time := 0;
  cursor.seen := pg_current_snapshot();
  cursor.plain := nothing_read;
  cursor.fair := nothing_read;
  cursor.arriving := nothing_read;
  cursor.later := nothing_read;
  cursor.next_due_at := '-infinity';
end $$;

-- Returns the same cursor, or a rewound one if it is old, or was made for other types and queues,
-- another server, or a table that has since been rewritten.
--
-- A cursor misses the turns that a restore brings in, since their authors are not recent
-- transactions. So it is rewound after 10 s. If the lists were slow to read, it lasts 200 times as
-- long as that took, up to 10 minutes.
create or replace function moonq._check_cursor(inout cursor moonq._cursor, request moonq._request)
language plpgsql as $$
declare
  valid_for constant bigint :=
    hash_array_extended(
      request.types || ''::text || request.queues, pg_relation_filenode('moonq._turns')::bigint
    ) # date_part('epoch', pg_postmaster_start_time())::bigint;
  age constant float8 := date_part('epoch', request.moment - cursor.made_at);
begin
  if cursor.valid_for = valid_for
    and age between 0 and least(greatest(200 * cursor.reading_time, 10), 600)
  then
    return;
  end if;
  cursor := moonq._rewind(cursor, request.moment);
  cursor.valid_for := valid_for;
end $$;

-- Adds the turns of the transactions that have ended since the last call, and of this one.
-- `are_lone_tasks` says that each new plain turn names one task.
--
-- A transaction that is still open is left for the claim after its end, however many turns it has.
create or replace function moonq._catch_up(
  inout cursor moonq._cursor, request moonq._request, out are_lone_tasks boolean
) language plpgsql as $$
declare
  too_many constant integer := 20000; -- to sort within a short statement_timeout
  snapshot constant pg_snapshot := pg_current_snapshot();
  news record;
begin
  with ended_since as (
    select ctid, list, kind, run_at, moonq._serves(request, type, queue) as is_served
    from moonq._turns
    where author >= pg_snapshot_xmax(cursor.seen) and author < pg_snapshot_xmax(snapshot)
  ), were_open as (
    select ctid, list, kind, run_at, moonq._serves(request, type, queue) as is_served
    from moonq._turns
    where author = any (
      array[cursor.last_claim, pg_current_xact_id_if_assigned()] || array(
        select xid from pg_snapshot_xip(cursor.seen) xid where pg_visible_in_snapshot(xid, snapshot)
      )
    )
  )
  select
    count(*),
    array_agg(ctid) filter (where is_served and list = 'plain') as plain,
    array_agg(ctid) filter (where is_served and list = 'fair') as fair,
    array_agg(ctid) filter (where is_served and list = 'arriving') as arriving,
    array_agg(ctid) filter (where is_served and list = 'later') as later,
    min(run_at) filter (where is_served and list = 'later') as first_due_at,
    bool_and(kind = 'task') filter (where is_served and list = 'plain') as are_lone_tasks
  into news
  from (table ended_since union all table were_open limit too_many) added;

  cursor.seen := snapshot;
  cursor.last_claim := null;
  if news.count = too_many then
    cursor := moonq._rewind(cursor, request.moment);
    return;
  end if;
  are_lone_tasks := news.are_lone_tasks;
  if news.plain is not null then
    cursor.plain.known := (cursor.plain).known || news.plain;
  end if;
  if coalesce(news.fair, news.arriving, news.later) is not null then
    cursor.fair.known := (cursor.fair).known || news.fair;
    cursor.arriving.known := (cursor.arriving).known || news.arriving;
    cursor.later.known := (cursor.later).known || news.later;
    cursor.next_due_at := least(cursor.next_due_at, news.first_due_at);
  end if;
end $$;

-- Whether the list 'later' needs a look. Either a turn may be due, or the cursor knows so many of
-- its turns that `_set_aside` should shrink it.
create or replace function moonq._has_due_turns(cursor moonq._cursor, moment timestamptz)
returns boolean language sql immutable as $$
  select (cursor.next_due_at <= moment or cardinality((cursor.later).known) > 100) is true
$$;

-- Whether the cursor knows of anything to do besides plain turns.
create or replace function moonq._has_other_turns(cursor moonq._cursor, moment timestamptz)
returns boolean language sql immutable as $$
  select not cursor.fair is null
    or not cursor.arriving is null
    or moonq._has_due_turns(cursor, moment)
$$;
