-- The chore that ends the tasks whose expires_at has passed.

create or replace function moonq._mark_expired(places tid[]) returns text[]
language plpgsql as $$
declare
  ids uuid[];
begin
  with expired as (
    update moonq.tasks
    set status = 'error', finished_at = clock_timestamp(), _wait = null,
      error = 'expired: it was not done by its expires_at'
    where ctid = any (places)
    returning id
  )
  select array(table expired) into ids;
  perform moonq._finished(ids);
  return ids;
end $$;

-- pending, waiting -> error. Returns whether there may be more.
create or replace function moonq._expire(batch integer) returns boolean
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  start timestamptz;
  places tid[];
begin
  start := moonq._start_of_scan('expire', $query$
    select expires_at
    from moonq.tasks
    where expires_at between $1 and $2
      and status in ('pending', 'waiting')
      and not moonq._is_put_off('expire', id)
    order by expires_at
    limit 1
  $query$, moment);
  places := array(
    select ctid
    from moonq.tasks
    where expires_at between start and moment
      and status in ('pending', 'waiting')
      and not moonq._is_put_off('expire', id)
    order by expires_at
    limit batch
    for no key update skip locked
  );
  perform moonq._do_around_refusals('expire', places, batch);
  return cardinality(places) = batch;
end $$;
