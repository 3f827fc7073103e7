-- The chores that every worker shares. Each does a bounded batch, and passes over locked rows.

-- Does one batch of the chore of this name. Those whose rows cost more do a share of `batch`.
-- `next_due` is when it is known to have more work.
create or replace function moonq._do_chore(
  name text, contact float8, lease float8, batch integer,
  out rescued integer, out next_due timestamptz
) language plpgsql as $$
declare
  has_more boolean;
begin
  case name
    when 'rescuing' then
      rescued := moonq._rescue(contact, lease);
      has_more := rescued > 0 and moonq._time_limit() is not null;
    when 'expiring' then
      has_more := moonq._expire((batch + 1) / 2);
    when 'finishing' then
      has_more := moonq._adopt_finished((batch + 1) / 2);
    when 'unlocking' then
      has_more := moonq._retry_locked_turns(batch);
    when 'healing' then
      perform moonq._heal();
    when 'releasing' then
      next_due := moonq._resolve_due((batch + 3) / 4);
    when 'scheduling' then
      next_due := moonq._fire_schedules(batch);
    when 'pruning' then
      has_more := (moonq._prune(null, batch)).more;
  end case;
  if has_more then
    next_due := now();
  end if;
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
  caller_is_allowed constant boolean := moonq._allow_caller();
  batch constant integer := coalesce(size, moonq._first_batch(allowance));
  done record;
begin
  allowance := allowance - batch;
  size := null;
  done := moonq._do_chore(name, contact, lease, batch);
  rescued := done.rescued;
  next_due := done.next_due;
  if pg_current_xact_id_if_assigned() is null then
    return; -- it has changed nothing
  end if;

  perform moonq._check_constraints();
  if allowance > 0 and next_due < clock_timestamp() + '50 ms' and not moonq._is_out_of_time(began)
  then
    size := least(2 * batch, allowance);
  end if;
exception when others or assert_failure or query_canceled then
  if moonq._error_kind(sqlstate) = 'transient'
    and not (sqlstate = '57014' and moonq._has_timed_out())
  then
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
  prune_more := false;
  foreach name in array array[
    'rescuing', 'expiring', 'finishing', 'unlocking', 'healing', 'releasing', 'scheduling',
    'pruning'
  ] loop
    exit when name = 'pruning' and not prune;
    began := clock_timestamp();
    allowance := batch;
    loop
      commit;
      set transaction isolation level read committed;
      done := moonq._chore(name, contact, lease, began, allowance, size);
      rescued := rescued + coalesce(done.rescued, 0);
      problem := coalesce(problem, done.problem);
      -- Healing writes in every round, and wakes the workers itself if it frees a task.
      if name not in ('healing', 'pruning') and pg_current_xact_id_if_assigned() is not null then
        freed := true;
      end if;
      allowance := done.allowance;
      size := done.size;
      exit when size is null;
    end loop;
    if name = 'pruning' then
      prune_more := done.next_due is not null;
    else
      next_due := least(next_due, done.next_due);
    end if;
  end loop;
  again_in := extract(epoch from next_due - clock_timestamp());
end $$;
