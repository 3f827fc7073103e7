-- Reviews: notes that a waiting task may be free to go.
--
-- Whoever changes what a task may be waiting for adds a row to _reviews, and locks nothing, so
-- producers and finishers never block or deadlock one another. A review is resolved under an
-- advisory lock on its key that is held to the commit. Of two transactions that race, the later one
-- therefore sees the other's change, or can't get the lock and leaves its review for a worker.
--
--   kind        key            what has happened
--   line        a serial key   a task has joined the line (`seq`), or left it
--   task        a task's id    anything: it has new dependencies or a signal, or was suspended
--   timeout     a task's id    its wait for a signal ends at `due_at`
--   dependency  a task's id    one of its dependencies was settled, which is worth `progress`
--   progress    a task's id    it is owed `progress`
--   ended       a task's id    it has ended, and its dependants from `resume_at` on must be told

-- How long to wait for a lock that has been held since then: 20 ms at first, and at most a second.
create or replace function moonq._pause_for_lock(since timestamptz) returns interval
language sql volatile as $$
  select least(greatest((clock_timestamp() - since) / 10, '20 ms'), '1 s')
$$;

-- Tries again later, because a row was locked.
create or replace function moonq._review_later(review moonq._reviews) returns void
language plpgsql as $$
begin
  insert into moonq._reviews (kind, key, progress, seq, locked_since, due_at) values (
    review.kind, review.key, review.progress, review.seq,
    coalesce(review.locked_since, clock_timestamp()),
    clock_timestamp() + moonq._pause_for_lock(review.locked_since)
  );
end $$;

create or replace function moonq._try_review_lock(key text) returns boolean
language sql volatile as $$
  select pg_try_advisory_xact_lock(moonq._lock_space(), 64 + (hashtext(key) & 63))
$$;

-- Deletes those of the reviews whose lock is free, and merges the ones that ask for the same work.
-- Of a task's kinds, the last in the alphabet does all that the others would.
create or replace function moonq._take_reviews(reviews tid[]) returns setof moonq._reviews
language plpgsql as $$
begin
  return query with deleted as (
    delete from moonq._reviews where ctid = any (reviews) and moonq._try_review_lock(key)
    returning *
  )
  select max(replace(kind, 'timeout', 'task')), key, sum(progress), min(due_at), null::xid8,
    min(seq), null::xid8, nullif(min(coalesce(resume_at::text, '') collate "C"), '')::uuid,
    min(locked_since)
  from deleted group by key, case when kind in ('line', 'ended') then kind end order by 1, 2;
end $$;

-- Resolves those of the reviews whose lock is free, and returns their keys. It tells up to `batch`
-- dependants beyond the first of each task that has ended.
create or replace function moonq._resolve(reviews tid[], batch integer) returns text[]
language plpgsql as $$
declare
  review moonq._reviews;
  keys text[] := '{}';
  lines moonq._reviews[];
  ended uuid[];
  starts uuid[];
begin
  for review in select * from moonq._take_reviews(reviews) loop
    keys := keys || review.key;
    case review.kind
      when 'line' then lines := lines || review;
      when 'dependency' then perform moonq._review_dependant(review);
      when 'ended' then
        ended := ended || review.key::uuid;
        starts := starts || review.resume_at;
      else perform moonq._review_task(review);
    end case;
  end loop;
  if lines is not null then
    perform moonq._review_lines(lines);
  end if;
  if ended is not null then
    perform moonq._settle_dependencies(ended, starts, batch);
  end if;
  return keys;
end $$;

-- At commit: this transaction's reviews, and a bounded number of those that they lead to. Workers
-- resolve the rest, and all of them if the snapshot is too old to judge by, a row is refused or
-- the statement_timeout strikes. Returns whether any are left.
-- Entry point: trigger
create or replace function moonq._resolve_own() returns boolean
language plpgsql as $$
declare
  own record;
  allowance integer;
begin
  for round in 1..20 loop
    exit when current_setting('transaction_isolation') <> 'read committed';
    select count(*),
      array_agg(ctid) filter (where due_at <= clock_timestamp() and resume_at is null) as due
    into own from moonq._reviews where author = pg_current_xact_id();
    if own.due is null then
      return own.count > 0;
    end if;
    allowance := coalesce(allowance, cardinality(own.due) + 100);
    exit when moonq._resolve(own.due[:allowance], 100) = '{}';
    allowance := allowance - cardinality(own.due);
  end loop;
  return true;
exception when others or query_canceled then
  if sqlstate = '57014' and not moonq._has_timed_out() then
    raise;
  end if;
  return true;
end $$;

-- When the first review is due. One that commits late may be due before the mark, so those that
-- the mark's snapshot did not see are looked up by their authors.
create or replace function moonq._first_review() returns timestamptz
language plpgsql as $$
declare
  mark moonq._marks := moonq._mark('reviews');
  seen constant pg_snapshot := pg_current_snapshot();
  entries constant bigint :=
    moonq._entries_read('moonq._reviews_due') + moonq._entries_read('moonq._reviews_by_author');
  first_due timestamptz;
begin
  if mark.seen is not null then
    select least(mark.from_time, min(due_at)) into mark.from_time from (
      select due_at from moonq._reviews where author >= pg_snapshot_xmax(mark.seen)
      union all
      select due_at from moonq._reviews
      where author = any (array(select pg_snapshot_xip(mark.seen))) offset 0
    ) unseen;
  end if;
  select due_at into first_due from moonq._reviews
  where due_at >= coalesce(mark.from_time, '-infinity') order by due_at limit 1;
  if moonq._entries_read('moonq._reviews_due') + moonq._entries_read('moonq._reviews_by_author')
    > entries + 100
  then
    mark.seen := seen;
    mark.from_time := least(first_due, now());
    perform moonq._set_mark(mark);
  end if;
  return first_due;
end $$;

-- Resolves a batch of what others left. Returns when to call it again.
-- Entry point: worker
create or replace function moonq._resolve_due(batch integer default 100) returns timestamptz
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  next_due timestamptz := moonq._first_review();
  reviews tid[];
begin
  if (next_due <= moment) is not true then
    return next_due;
  end if;
  reviews := array(
    select ctid from moonq._reviews
    where due_at between next_due and moment and moonq._try_review_lock(key)
    order by due_at limit batch
  );
  if reviews = '{}' then
    return moment + moonq._pause_for_lock(next_due);
  end if;
  perform moonq._do_around_refusals('release', reviews, batch), moonq._wake();
  next_due := moonq._first_review();
  return case when next_due <= moment then moment + interval '5 ms' else next_due end;
end $$;
