-- Finding the first turns, without walking the dead ones that an old snapshot keeps in the index.
--
-- A worker's cursor has a floor in each list, and knows the live turns before it. Those that are
-- added there later are found by their author: the transactions that its last read could not see.
-- So a late commit is found by the very next claim, and each index entry is read about once.

create or replace function moonq._served_turns(request moonq._request) returns table (
  turn moonq._turn, ctid tid, list bigint, urgency int, rank float8, run_at timestamptz, seq bigint
) language sql stable as $$
  select (ctid, list, (urgency, rank, run_at, seq), priority, type, queue, tenant)::moonq._turn,
    ctid, list, urgency, rank, run_at, seq
  from moonq._turns where (type = any (request.types)) is not false
    and (queue = any (request.queues)) is not false and ctid <> all (request.ignored)
$$;

-- The first turns of each list, in order: all of them, or else more than `reach`. Each floor moves
-- to the last one, or goes if there are no more. A few spare ones keep it from moving back.
create or replace function moonq._first_turns(
  inout cursor moonq._cursor, request moonq._request, reach integer,
  out plain moonq._turn[], out fair moonq._turn[], out later moonq._turn[]
) language plpgsql as $$
declare
  snapshot constant pg_snapshot := pg_current_snapshot();
  most constant integer := reach + 32;
begin
  with known as materialized (
    select * from moonq._served_turns(request) where ctid = any (cursor.known || array(
      select ctid from moonq._turns
      where +list <= 2 and author >= cursor.next_xid and author < pg_snapshot_xmax(snapshot)
      union all select ctid from moonq._turns
      where +list <= 2 and author = any (cursor.unseen_xids || pg_current_xact_id_if_assigned())
    )) order by urgency, rank, run_at, seq
  )
  select array_agg(turn) filter (where n = 0), array_agg(turn) filter (where n = 1),
    array_agg(turn) filter (where n = 2), request.ignored || array_agg(ctid),
    array(select pg_snapshot_xip(snapshot)), pg_snapshot_xmax(snapshot)
  into plain, fair, later, cursor.known, cursor.unseen_xids, cursor.next_xid
  from (select n, cursor.floors[n + 1] as floor from generate_series(0, 2) n) lists, lateral (
    select turn, ctid from known where list = n and ((turn).place < floor) is not false
    union all (
      select turn, ctid from moonq._served_turns(request) where list = n
        and (urgency, rank, run_at, seq)
          >= ((floor).urgency, (floor).rank, (floor).run_at, (floor).seq)
      order by urgency, rank, run_at, seq
    ) limit most
  ) t;
  cursor.floors := array[(plain[most]).place, (fair[most]).place, (later[most]).place];
end $$;

-- The same cursor, or a new one if its rows or transaction ids may have lost their meaning.
create or replace function moonq._check_cursor(cursor moonq._cursor, request moonq._request)
returns moonq._cursor language plpgsql as $$
declare
  valid_for constant bigint := hash_array_extended(
    request.types || ''::text || request.queues, pg_relation_filenode('moonq._turns')::bigint
  ) # date_part('epoch', pg_postmaster_start_time())::bigint;
  floors constant moonq._place[] := array_fill('(-2147483648,0,-infinity,0)'::moonq._place, '{3}');
begin
  return case when cursor.valid_for = valid_for then cursor
    else (valid_for, null, '{}', '{}', floors, 0, random() - 0.5, 0)::moonq._cursor end;
end $$;
