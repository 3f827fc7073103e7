-- The time that an id tells. operating/dating.sql says what that is for.

-- An id like those that are made at this time. `nth` orders the tasks of one instant.
create or replace function moonq._id_at(moment timestamptz, nth bigint default 0) returns uuid
language sql stable strict as $$
  select (overlay(lpad(to_hex(ticks), 15, '0') placing '7' from 13 for 0)
    || lpad(to_hex(nth), 16, '0'))::uuid
  from cast(least(greatest(date_part('epoch', moment), 0), 2.8e11) * 4096000 as bigint) ticks
$$;

-- An id's first 8 digits count units of 65.536 seconds.
create or replace function moonq._is_misdated(id uuid, created_at timestamptz) returns boolean
language sql stable as $$
  select abs(
    ('x' || left(id::text, 8))::bit(32)::bigint * 65.536::float8 - date_part('epoch', created_at)
  ) > 120
$$;
