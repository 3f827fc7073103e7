-- The recent starts of each bucket that has a rate. They are numbered, and their times never go
-- back, so two lookups count those in any window.

create or replace function moonq._last_start(bucket_name text)
returns table (nth bigint, started_at timestamptz) language sql stable as $$
  select nth, started_at
  from moonq._starts
  where bucket = bucket_name
  order by started_at desc, nth desc
  limit 1
$$;

-- How many starts a bucket has had after `since`, and when the first was. No row if none.
create or replace function moonq._starts_since(bucket_name text, since timestamptz)
returns table (starts bigint, oldest timestamptz) language sql stable as $$
  select last.nth - first.nth + 1, first.started_at
  from (
    select nth, started_at
    from moonq._starts
    where bucket = bucket_name and started_at > since
    order by started_at, nth
    limit 1
  ) first, lateral (
    select nth from moonq._last_start(bucket_name) where first.nth is not null
  ) last
$$;

-- After the server's clock has been set back, the starts get the time of the one before them.
create or replace function moonq._record_starts(bucket_name text, starts integer, period interval)
returns void language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
begin
  with next as (
    select coalesce(max(nth), 0) as last_nth, greatest(max(started_at), moment) as started_at
    from moonq._last_start(bucket_name)
  )
  insert into moonq._starts (bucket, started_at, nth, expires_at)
  select bucket_name, started_at, last_nth + generate_series(1, starts), started_at + period
  from next;
end $$;

-- Starts that lie in the future would keep a bucket shut for as long as the clock was set back.
-- This moves them all, so that the last one was just now.
create or replace function moonq._bring_starts_back(bucket_name text) returns void
language plpgsql as $$
declare
  ahead constant interval :=
    (select started_at from moonq._last_start(bucket_name)) - clock_timestamp();
  seconds constant interval := make_interval(secs => date_part('epoch', ahead)); -- and no days
begin
  update moonq._starts
  set started_at = started_at - seconds, expires_at = expires_at - seconds
  where bucket = bucket_name and seconds > '0';
end $$;
