-- A transaction that adds very many turns writes most of them only as it commits.
--
-- An index has the entries of open transactions too. A new cursor would have to read past them all,
-- in one statement that no limit can cut short, for as long as a backfill stays open.

-- Counts the turns that this transaction is about to add, and says whether they should wait for its
-- commit. Those of a serializable transaction never wait. It would have to read them back from
-- _deferred_turns, and that read would give other producers serialization failures.
create or replace function moonq._is_too_early_for(turns bigint) returns boolean
language sql as $$
  select set_config(
    'moonq._turns_added',
    (coalesce(nullif(current_setting('moonq._turns_added', true), ''), '0')::bigint + turns)::text,
    true
  )::bigint > 5000 -- about 2 ms to read past
    and current_setting('transaction_isolation') <> 'serializable'
$$;

-- Entry point: trigger
create or replace function moonq._add_deferred_turns() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  with deferred as (
    delete from moonq._deferred_turns where author = pg_current_xact_id() returning *
  )
  insert into moonq._turns select * from deferred;
  perform moonq._wake(), set_config('moonq._will_add_turns', '', true);
  return null;
end $$;

-- Only row triggers can be deferred, so the condition lets the first row through and no other.
drop trigger if exists _at_commit on moonq._deferred_turns;
create constraint trigger _at_commit after insert on moonq._deferred_turns
initially deferred for each row when (
  current_setting('moonq._will_add_turns', true) is distinct from 'on'
  and set_config('moonq._will_add_turns', 'on', true) = 'on'
) execute function moonq._add_deferred_turns();
