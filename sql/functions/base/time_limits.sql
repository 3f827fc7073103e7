-- Fitting into a role's statement_timeout, and its transaction_timeout since PostgreSQL 17.
--
-- Nobody knows what a row costs under an application's triggers. So with a timeout, bulk work
-- begins with one row, and doubles its batch for as long as its share of the time lasts.

-- The session's own, whatever `_be_quick` has put in its place. Null if there is none.
create or replace function moonq._statement_timeout() returns interval
language sql stable as $$
  select nullif(
    coalesce(
      nullif(current_setting('moonq._statement_timeout', true), ''),
      current_setting('statement_timeout')
    ),
    '0'
  )::interval
$$;

-- Null if there is none.
create or replace function moonq._time_limit() returns interval
language sql stable as $$
  select least(
    moonq._statement_timeout(),
    nullif(current_setting('transaction_timeout', true), '0')::interval
  )
$$;

-- Limits the seconds that each later statement of this transaction may wait for a lock, and may
-- take. A host begins each write of outcomes with this: see core/queue/recorder.h. The work doesn't
-- shrink to fit this limit, because a write that misses it is tried again without.
-- Entry point: worker
create or replace function moonq._be_quick(lock_wait float8, seconds float8) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  most constant float8 := least(seconds, date_part('epoch', moonq._statement_timeout()));
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  ignored := set_config('moonq._statement_timeout', current_setting('statement_timeout'), true);
  ignored := set_config('statement_timeout', (1000 * most)::integer::text, true);
  ignored := set_config('lock_timeout', (1000 * lock_wait)::integer::text, true);
end $$;

create or replace function moonq._first_batch(most integer) returns integer
language sql stable as $$
  select case when moonq._time_limit() is null then most else 1 end
$$;

-- For work that is done in passing: four rows for each second. Sweeps do what doesn't fit even so.
create or replace function moonq._side_batch(most integer) returns integer
language sql stable as $$
  select least(most, ceil(4 * date_part('epoch', moonq._time_limit())))::integer
$$;

-- Whether work that began then has used its share. Its next batch could take twice as long as all
-- before it, and a sweep has six chores to fit in.
create or replace function moonq._is_out_of_time(began timestamptz) returns boolean
language sql as $$
  select (clock_timestamp() - began > moonq._time_limit() / 24) is true
$$;

-- Tells the timeout from a client's request to cancel, which has the same SQLSTATE.
--
-- The timeout also counts parsing and planning, which may come before statement_timestamp(). So
-- half of it is enough here. A request that comes that late only ends the same work early.
create or replace function moonq._has_timed_out() returns boolean
language sql as $$
  select (clock_timestamp() - statement_timestamp() >= moonq._statement_timeout() / 2) is true
$$;
