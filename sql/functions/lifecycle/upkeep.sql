-- The chores that every worker shares. Each does a bounded batch, and passes over locked rows.

create or replace function moonq._mark_expired(places tid[]) returns text[]
language plpgsql as $$
declare
  ids uuid[];
begin
  with expired as (
    update moonq.tasks set status = 'error', finished_at = clock_timestamp(), _wait = null,
      error = 'expired: it was not done by its expires_at'
    where ctid = any (places) returning id
  )
  select array(table expired) into ids;
  perform moonq._finished(ids);
  return ids;
end $$;

-- pending, waiting -> error, once expires_at has passed. Returns whether there may be more.
create or replace function moonq._expire(batch integer) returns boolean
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  start constant timestamptz := moonq._start_of_scan('expire', 'moonq._tasks_expiring', $query$
    select expires_at from moonq.tasks
    where expires_at between $1 and $2 and status in ('pending', 'waiting')
      and not moonq._is_put_off('expire', id)
    order by expires_at limit 1
  $query$, moment);
  places constant tid[] := array(
    select ctid from moonq.tasks
    where expires_at between start and moment and status in ('pending', 'waiting')
      and not moonq._is_put_off('expire', id)
    order by expires_at limit batch for no key update skip locked
  );
begin
  perform moonq._do_around_refusals('expire', places, batch);
  return cardinality(places) = batch;
end $$;

create or replace function moonq._mark_finished(places tid[]) returns text[]
language plpgsql as $$
declare
  ids uuid[];
begin
  with finished as (
    update moonq.tasks set finished_at = clock_timestamp(), _wait = null
    where ctid = any (places) returning id
  )
  select array(table finished) into ids;
  perform moonq._finished(ids);
  return ids;
end $$;

-- A hand-written worker sets only the status. Retention needs the time too, and others have to be
-- told. Returns whether there may be more.
create or replace function moonq._adopt_finished(batch integer) returns boolean
language plpgsql as $$
declare
  places constant tid[] := array(
    select t.ctid from unnest(array['done', 'error', 'cancelled']) s (status), lateral (
      select ctid from moonq.tasks t
      where t.status in ('done', 'error', 'cancelled') and t.status = s.status
        and finished_at is null and not moonq._is_put_off('finish', id)
      limit batch for no key update skip locked
    ) t limit batch
  );
begin
  perform moonq._do_around_refusals('finish', places, batch);
  return cardinality(places) = batch;
end $$;

-- Does one batch of a chore, of `size` rows or else the first, and takes it off `allowance`. It
-- returns the next `size`, or null to stop. `next_due` is when it is known to have more work. If
-- the database refuses it altogether, or it runs into the statement_timeout, that is its `problem`.
-- Entry point: worker
create or replace function moonq._chore(
  name text, contact float8, lease float8, began timestamptz, inout allowance integer,
  inout size integer, out rescued integer, out next_due timestamptz, out problem text
) language plpgsql set lock_timeout = '500ms' as $$
declare
  batch constant integer := coalesce(size, moonq._first_batch(allowance));
begin
  allowance := allowance - batch;
  size := null;
  case name
    when 'rescuing' then
      rescued := moonq._rescue(contact, lease);
      next_due := case when rescued > 0 and moonq._time_limit() is not null then now() end;
    when 'expiring' then next_due := case when moonq._expire((batch + 1) / 2) then now() end;
    when 'finishing' then
      next_due := case when moonq._adopt_finished((batch + 1) / 2) then now() end;
    when 'releasing' then next_due := moonq._resolve_due((batch + 3) / 4);
    when 'scheduling' then next_due := moonq._fire_schedules(batch);
    when 'pruning' then next_due := case when (moonq._prune(null, batch)).more then now() end;
  end case;
  perform moonq._check_constraints();
  if allowance > 0 and next_due < clock_timestamp() + '50 ms'
    and pg_current_xact_id_if_assigned() is not null and not moonq._is_out_of_time(began)
  then
    size := least(2 * batch, allowance);
  end if;
exception when others or assert_failure or query_canceled then
  if not moonq._is_refusal(sqlstate) and not (sqlstate = '57014' and moonq._has_timed_out()) then
    raise;
  end if;
  rescued := null;
  next_due := null;
  problem := format('%s failed: %s', name, sqlerrm);
end $$;

-- One round of every chore, each in a transaction of its own. It prunes up to `batch` tasks, and
-- the slower chores do a share of that; time_limits.sql says how a statement_timeout changes it.
-- `again_in` is the seconds until one is known to have work; `freed` says that tasks may have
-- become ready.
-- Entry point: worker
create or replace procedure moonq._sweep(
  contact float8, lease float8, prune boolean, batch integer, out rescued integer,
  out freed boolean, out again_in float8, out prune_more boolean, out problem text
) language plpgsql as $$
declare
  name text;
  began timestamptz;
  allowance integer;
  size integer;
  done record;
  next_due timestamptz;
begin
  rescued := 0;
  freed := false;
  foreach name in array '{rescuing,expiring,finishing,releasing,scheduling,pruning}'::text[] loop
    exit when name = 'pruning' and not prune;
    began := clock_timestamp();
    allowance := batch;
    loop
      commit;
      set transaction isolation level read committed;
      done := moonq._chore(name, contact, lease, began, allowance, size);
      rescued := rescued + coalesce(done.rescued, 0);
      problem := coalesce(problem, done.problem);
      freed := freed or name <> 'pruning' and pg_current_xact_id_if_assigned() is not null;
      allowance := done.allowance;
      size := done.size;
      exit when size is null;
    end loop;
    prune_more := name = 'pruning' and done.next_due is not null;
    next_due := least(next_due, case when name <> 'pruning' then done.next_due end);
  end loop;
  again_in := extract(epoch from next_due - clock_timestamp());
end $$;
