-- Resolving the reviews that other transactions have left to the workers.

-- When the first review is due, or null. Every claim asks, so this mostly runs one statement, which
-- reads only the reviews of the transactions that have ended since the session last asked. The
-- session's mark stands for all earlier ones, and an open transaction's are read when it has ended.
--
-- An answer in the future is too early if that review has since been deleted, which does no harm.
create or replace function moonq._first_review() returns timestamptz
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  seen constant pg_snapshot := pg_current_snapshot();
  mark moonq._scan_mark := moonq._mark('reviews');
  first_due timestamptz := '-infinity';
  from_author xid8;
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  if mark.expires_at > moment then
    -- If all that were open at the mark have ended, one range of ids has them and the newer ones.
    from_author := pg_snapshot_xmin(mark.seen);
    if pg_snapshot_xmin(seen) < pg_snapshot_xmax(mark.seen) then
      from_author := pg_snapshot_xmax(mark.seen);
      select least(mark.start, min(r.due_at)) into mark.start
      from moonq._ended_between(mark.seen, seen) ended (xid), lateral (
        select due_at from moonq._reviews where author = ended.xid offset 0
      ) r;
    end if;
    select least(mark.start, min(due_at)) into first_due
    from (
      select due_at
      from moonq._reviews
      where author >= from_author and author < pg_snapshot_xmax(seen)
      offset 0
    ) newer;
  else
    mark := null;
  end if;

  if first_due <= moment then
    select due_at into first_due
    from moonq._reviews
    where due_at >= first_due
    order by due_at
    limit 1;
  end if;

  mark.seen := seen;
  mark.start := coalesce(first_due, 'infinity');
  if pg_current_xact_id_if_assigned() is not null then
    -- A snapshot doesn't list its own transaction as open, and that may yet add reviews.
    mark.start := least(mark.start, now());
  end if;
  mark.expires_at :=
    coalesce(mark.expires_at, greatest(moonq._mark_expiry(moment), moment + '10 s'));
  ignored := moonq._leave_mark('reviews', mark);
  return nullif(first_due, 'infinity');
end $$;

-- Locks the oldest `batch` of the reviews that are due. If they fill it, there is a backlog, which
-- must not hold up other keys. So it adds half as many of those that fell due in the last second.
create or replace function moonq._lock_due_reviews(first_due timestamptz, batch integer)
returns tid[] language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  oldest constant tid[] := array(
    select ctid
    from moonq._reviews
    where due_at between first_due and moment
    order by due_at
    limit batch
    for update skip locked
  );
begin
  if cardinality(oldest) < batch then
    return oldest;
  end if;
  return oldest || array(
    select ctid
    from moonq._reviews
    where due_at between greatest(first_due, moment - interval '1 s') and moment
      and ctid <> all (oldest)
    order by due_at desc
    limit batch / 2
    for update skip locked
  );
end $$;

-- Resolves a batch of what others left. Returns when to call it again.
create or replace function moonq._resolve_due(batch integer default 100) returns timestamptz
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment constant timestamptz := clock_timestamp();
  next_due timestamptz;
  reviews tid[];
begin
  next_due := moonq._first_review();
  if next_due is null or next_due > moment then
    return next_due;
  end if;

  -- Each key takes a lock. A host has several connections, and only two of them come here.
  batch := least(batch, 2 * moonq._share_of_locks());
  reviews := moonq._lock_due_reviews(next_due, batch);
  if reviews = '{}' then
    return moonq._next_try(next_due); -- another worker has them
  end if;
  perform moonq._do_around_refusals('release', reviews, batch);
  perform moonq._wake();

  next_due := moonq._first_review();
  return case when next_due <= moment then moment + '5 ms' else next_due end;
end $$;
