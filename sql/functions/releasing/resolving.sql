-- Resolving reviews. waiting/reviews.sql says what they are, and why none is missed.

-- Each key has a lock of its own, so a transaction that stays open holds up only the keys that it
-- has touched. Two keys share one by a chance of 1 in 2^30.
create or replace function moonq._try_review_lock(key text) returns boolean
language sql volatile as $$
  select pg_try_advisory_xact_lock(moonq._lock_space(), (1 << 30) | (hashtext(key) & 2147483647))
$$;

-- The server has one table for all locks, with room for this many for each connection.
create or replace function moonq._share_of_locks() returns integer
language sql stable as $$
  select current_setting('max_locks_per_transaction')::integer
$$;

-- Deletes these reviews, and returns one for each piece of work that they ask for.
create or replace function moonq._take_reviews(reviews tid[]) returns setof moonq._reviews
language plpgsql as $$
begin
  -- Most commits have one review, and merging it with nothing would cost more than deleting it.
  if cardinality(reviews) = 1 then
    return query delete from moonq._reviews where ctid = reviews[1] returning *;
    return;
  end if;

  return query
  with taken as (
    delete from moonq._reviews
    where ctid = any (reviews)
    returning *, case when kind in ('line', 'ended') then kind else 'task' end as work
  )
  select
    -- A `task` review does all that `progress` does, and that does all that `dependency` does.
    case
      when bool_and(kind = 'dependency') then 'dependency'
      when bool_and(kind in ('dependency', 'progress')) then 'progress'
      else work
    end as kind,
    key,
    sum(progress) as progress,
    min(due_at) as due_at,
    null::xid8 as author,
    min(seq) as seq,
    null::xid8 as joined_by,
    case when bool_and(resume_at is not null) then min(resume_at::text collate "C")::uuid end,
    min(put_off_since) as put_off_since
  from taken
  group by key, work;
end $$;

-- Resolves these reviews, and returns the keys that it locked to do so. It puts off the reviews
-- whose lock is busy, and those beyond `most_keys`. It tells up to `batch` dependants beyond the
-- first of each task that has ended.
create or replace function moonq._resolve(reviews tid[], batch integer, most_keys integer)
returns text[] language plpgsql as $$
declare
  review moonq._reviews;
  keys text[] := '{}';
  put_off moonq._reviews[];
  lines moonq._reviews[];
  ended uuid[];
  resume_at uuid[];
begin
  for review in select * from moonq._take_reviews(reviews) loop
    if cardinality(keys) >= most_keys or not moonq._try_review_lock(review.key) then
      put_off := put_off || review;
      continue;
    end if;
    keys := keys || review.key;
    case review.kind
      when 'line' then
        lines := lines || review;
      when 'ended' then
        ended := ended || review.key::uuid;
        resume_at := resume_at || review.resume_at;
      when 'dependency' then
        perform moonq._review_dependant(review);
      else
        perform moonq._review_task(review);
    end case;
  end loop;

  if lines is not null then
    perform moonq._review_lines(lines);
  end if;
  if ended is not null then
    perform moonq._settle_dependencies(ended, resume_at, batch);
  end if;
  if put_off is not null then
    perform moonq._review_later(variadic put_off);
  end if;
  return keys;
end $$;
