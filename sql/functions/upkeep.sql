-- The chores that every worker shares. Each does a bounded batch, and passes over locked rows.

-- pending, waiting -> error, once expires_at has passed. Returns how many.
create or replace function moonq._expire() returns integer
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  expired constant uuid[] := array(
    select id from moonq.tasks where expires_at <= moment and status in ('pending', 'waiting')
    order by expires_at limit 1000 for no key update skip locked
  );
begin
  if expired <> '{}' then
    update moonq.tasks set status = 'error', finished_at = moment, _wait = null,
      error = 'expired: it was not done by its expires_at'
    where id = any (expired);
    perform moonq._finished(expired);
  end if;
  return cardinality(expired);
end $$;

-- A hand-written worker sets only the status. Retention needs the time too. Returns how many.
create or replace function moonq._adopt_finished() returns integer
language plpgsql as $$
declare
  adopted constant uuid[] := array(
    select t.id from unnest(array['done', 'error', 'cancelled']) s (status), lateral (
      select id from moonq.tasks t
      where t.status in ('done', 'error', 'cancelled') and t.status = s.status
        and finished_at is null
      limit 1000 for no key update skip locked
    ) t
  );
begin
  if adopted <> '{}' then
    update moonq.tasks set finished_at = clock_timestamp(), _wait = null where id = any (adopted);
    perform moonq._finished(adopted);
  end if;
  return cardinality(adopted);
end $$;

-- Sets how long finished tasks are kept. What is left out stays as it is.
create or replace function moonq.set_retention(
  done interval default null, error interval default null, cancelled interval default null
) returns void language plpgsql as $$
begin
  if least(done, error, cancelled) < '0' or greatest(done, error, cancelled) > '1000 years' then
    perform moonq._refuse('retention must be from 0 to 1000 years');
  end if;
  update moonq._retention set keep = coalesce(
    case status when 'done' then done when 'error' then error else cancelled end, keep
  );
end $$;

-- Returns how many keys it dealt with. A debounce key stays while its task can still be replaced.
create or replace function moonq._prune_keys(batch integer) returns integer
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  lapsed constant tid[] := array(
    select ctid from moonq._keys where expires_at < moment
    order by expires_at limit batch for update skip locked
  );
begin
  update moonq._keys k set expires_at = moment + interval '1 minute'
  where ctid = any (lapsed) and kind || '' = 'debounce' and (
    select t.started_at is null and not moonq._is_finished(t.status)
    from moonq.tasks t where t.id = k.task_id
  );
  delete from moonq._keys where ctid = any (lapsed);
  return cardinality(lapsed);
end $$;

-- Deletes a batch of tasks that are past retention, or past `older_than` if that is given, and a
-- batch of whatever else has lapsed. A task stays while its parent or a dependant is unfinished.
create or replace function moonq._prune(older_than float8, out pruned integer, out more boolean)
language plpgsql as $$
declare
  batch constant integer := 2000;
  moment constant timestamptz := clock_timestamp();
  others integer;
begin
  delete from moonq.tasks where ctid = any (array(
    select t.ctid from moonq._retention r, lateral (
      select t.ctid from moonq.tasks t
      where t.status in ('done', 'error', 'cancelled') and t.status = r.status
        and t.finished_at < moment - coalesce(make_interval(secs => older_than), r.keep)
        and (t.parent_id is null or (
          select moonq._is_finished(p.status) from moonq.tasks p where p.id = t.parent_id
        ) is not false)
        and (
          select true from moonq._dependencies d where d.needs_id = t.id
            and (select not moonq._is_finished(w.status) from moonq.tasks w where w.id = d.task_id)
          limit 1
        ) is null
      order by t.finished_at limit batch for update skip locked
    ) t limit batch
  ));
  get diagnostics pruned = row_count;

  delete from moonq._watchers where ctid = any (array(
    select ctid from moonq._watchers where expires_at < moment limit batch for update skip locked
  ));
  delete from moonq._starts where ctid = any (array(
    select ctid from moonq._starts where expires_at < moment limit batch for update skip locked
  ));
  get diagnostics others = row_count;
  more := greatest(pruned, others, moonq._prune_keys(batch)) = batch;
end $$;

-- One round of every chore, with pruning and parking apart from the rest. `again_in` is the seconds
-- until one is known to have work; `freed` says that tasks may have become ready. Unless the caller
-- `hurries`, parking takes a twentieth of its time.
create or replace procedure moonq._sweep(
  contact float8, lease float8, prune boolean, hurries boolean,
  out rescued integer, out freed boolean, out again_in float8, out prune_more boolean
) language plpgsql as $$
declare
  ended integer;
  next_due timestamptz;
  parking_since timestamptz;
begin
  commit;
  set transaction isolation level read committed;
  set local lock_timeout = '500ms';
  rescued := moonq._rescue(contact, lease);
  ended := moonq._expire() + moonq._adopt_finished();
  next_due := least(moonq._resolve_due(), moonq._fire_schedules());
  freed := pg_current_xact_id_if_assigned() is not null;
  again_in := case when ended >= 1000 then 0
    else extract(epoch from next_due - clock_timestamp()) end;
  commit;
  set transaction isolation level read committed;
  set local lock_timeout = '500ms';
  prune_more := prune and (moonq._prune(null)).more;
  commit;
  set transaction isolation level read committed;
  parking_since := clock_timestamp();
  if moonq._park_backlogs(case when hurries then 2000 else 500 end) then
    again_in := least(again_in, case when hurries then 0
      else 19 * extract(epoch from clock_timestamp() - parking_since) end);
  end if;
end $$;

-- Clears what a handler left in its session. DISCARD ALL would also throw the cached plans away.
-- The setting makes the server stop the statement of a runner that has been killed.
create or replace procedure moonq._reset() language plpgsql as $$
begin
  reset session authorization;
  reset role;
  reset all;
  unlisten *;
  discard temp;
  discard sequences;
  deallocate all;
  execute 'close all';
  perform pg_catalog.pg_advisory_unlock_all();
  set client_connection_check_interval = '500ms';
end $$;
