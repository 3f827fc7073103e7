-- Marks, which keep the scans of an index of times clear of its dead entries.
--
-- While some transaction holds an old snapshot, PostgreSQL keeps every dead row, and a scan that
-- starts at the front of a busy index reads more of them each time. So a scan leaves a mark where
-- the live entries begin, and the next one starts there.
--
-- A mark is a setting of the session. It costs no write, is rolled back with the work that it
-- describes, and never reaches another server. It is true for any client, so a pooler may share it.
-- A row can still turn up in front of a mark, so every mark expires.

-- The session's mark of this name, or null. It is kept as JSON, whose times ignore DateStyle.
create or replace function moonq._mark(name text) returns moonq._scan_mark
language sql stable as $$
  select jsonb_populate_record(
    null::moonq._scan_mark,
    nullif(current_setting('moonq._mark_' || name, true), '')::jsonb
  )
$$;

create or replace function moonq._leave_mark(name text, mark moonq._scan_mark) returns text
language sql volatile as $$
  select set_config('moonq._mark_' || name, to_jsonb(mark)::text, false)
$$;

-- When a mark expires, if the scan from the front that found it began then. Such scans therefore
-- take at most 1% of a session's time.
create or replace function moonq._mark_expiry(began timestamptz) returns timestamptz
language sql volatile as $$
  select clock_timestamp() + 100 * (clock_timestamp() - began)
$$;

-- Where a chore's scan should start. `first_row` is a query for the earliest time, from $1 to $2,
-- of a row that the chore can deal with. $2 is the `horizon`.
--
-- A mark delays the rows that turn up in front of it, so a scan that takes under 5 ms leaves none.
create or replace function moonq._start_of_scan(name text, first_row text, horizon timestamptz)
returns timestamptz language plpgsql as $$
declare
  mark_name constant text := translate(name, ' .', '__');
  mark moonq._scan_mark := moonq._mark(mark_name);
  began timestamptz;
  first timestamptz;
begin
  if mark.expires_at > clock_timestamp() then
    execute first_row into first using mark.start, horizon;
  else
    -- A second scan skips the entries that the first found dead, unless a snapshot keeps them.
    for scan in 1..2 loop
      began := clock_timestamp();
      execute first_row into first using timestamptz '-infinity', horizon;
      if clock_timestamp() - began < '5 ms' then
        return coalesce(first, horizon);
      end if;
    end loop;
    mark.expires_at := moonq._mark_expiry(began);
  end if;
  mark.start := coalesce(first, horizon);
  perform moonq._leave_mark(mark_name, mark);
  return mark.start;
end $$;

-- The transactions that were open in an earlier snapshot, and have ended by a later one.
create or replace function moonq._ended_between(earlier pg_snapshot, later pg_snapshot)
returns setof xid8 language sql immutable as $$
  select xid
  from pg_snapshot_xip(earlier) xid
  where pg_visible_in_snapshot(xid, later)
$$;
