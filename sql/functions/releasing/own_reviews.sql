-- A transaction resolves its own reviews as it commits. Its setting moonq._own_reviews says:
--
--   (empty)   it has added none since the trigger last ran
--   added     it has, and the trigger is queued or running
--   taken     the trigger is running, and its work has led to no new review

-- Picks from these reviews those of the first `most_keys` keys, and those that can be merged with
-- another. To take any of the rest would only be to delete it and put it back.
create or replace function moonq._worth_taking(reviews tid[], most_keys integer) returns tid[]
language plpgsql as $$
begin
  return (
    select array_agg(review)
    from (
      select
        ctid as review,
        dense_rank() over (order by key) as nth_key,
        count(*) over (partition by key) as of_its_key
      from moonq._reviews
      where ctid = any (reviews)
    ) counted
    where nth_key <= most_keys or of_its_key > 1
  );
end $$;

-- Resolves this transaction's reviews, and those that they lead to, for as many keys as its share
-- of locks allows. Workers resolve the rest, and all of them if the snapshot is too old to judge
-- by, a row is refused or the statement_timeout strikes. Returns whether any are left.
--
-- With constraints set immediate this runs after every statement, so a setting counts the locks.
create or replace function moonq._resolve_own() returns boolean
language plpgsql as $$
declare
  locks integer := coalesce(nullif(current_setting('moonq._review_locks', true), ''), '0');
  is_first_run constant boolean := locks = 0;
  locks_left integer;
  own record;
  ignored text;
begin
  if current_setting('transaction_isolation') <> 'read committed' then
    return true;
  end if;
  -- A chain of cancels leads from one review to the next, and must not hold up the commit.
  for round in 1..20 loop
    select count(*), array_agg(ctid) filter (
      where due_at <= clock_timestamp() and resume_at is null and put_off_since is null
    ) as fresh
    into own
    from moonq._reviews
    where author = pg_current_xact_id();
    locks_left := moonq._share_of_locks() - locks;
    -- Later runs take them all, or they would sort the same reviews after every statement.
    if is_first_run and cardinality(own.fresh) > locks_left then
      own.fresh := moonq._worth_taking(own.fresh, locks_left);
    end if;
    if own.fresh is null then
      return own.count > 0;
    end if;
    ignored := set_config('moonq._own_reviews', 'taken', true);
    locks := locks + cardinality(moonq._resolve(own.fresh, 100, locks_left));
    ignored := set_config('moonq._review_locks', locks::text, true);
    if current_setting('moonq._own_reviews') = 'taken' then
      return own.count > cardinality(own.fresh);
    end if;
  end loop;
  return true;
exception when others or query_canceled then
  if sqlstate = '57014' and not moonq._has_timed_out() then
    raise;
  end if;
  return true;
end $$;

-- Reviews that are left over are work that no turn points at, so they wake every idle worker.
-- Entry point: trigger
create or replace function moonq._resolve_at_commit() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  ignored := moonq._wake(for_all => moonq._resolve_own());
  if current_setting('moonq._must_hurry', true) = 'on' then -- see _wake_after_outcome
    ignored := moonq._hurry();
  end if;
  ignored := set_config('moonq._own_reviews', '', true);
  return null;
end $$;

-- Only row triggers can be deferred. So every row sets `added`, and the condition lets through only
-- the one that found the setting empty.
-- Rolling back to a savepoint undoes the setting together with the trigger's event.
drop trigger if exists _at_commit on moonq._reviews;
create constraint trigger _at_commit after insert on moonq._reviews initially deferred for each row
when (
  coalesce(current_setting('moonq._own_reviews', true), '')
    || set_config('moonq._own_reviews', 'added', true) = 'added'
) execute function moonq._resolve_at_commit();
