-- Deleting what is no longer needed.

-- How long finished tasks are kept. moonq._retention has rows only for what has been set.
-- Entry point: reader
create or replace function moonq._retention_periods() returns table (status text, keep interval)
language sql stable as $$
  select d.status,
    coalesce((select r.keep from moonq._retention r where r.status = d.status), d.keep)
  from (values ('cancelled', interval '7 days'), ('done', '7 days'), ('error', '30 days'))
    d (status, keep)
$$;

-- Sets how long finished tasks are kept. What is left out stays as it is.
-- Entry point: admin
create or replace function moonq.set_retention(
  done interval default null, error interval default null, cancelled interval default null
) returns void language plpgsql as $$
begin
  if least(done, error, cancelled) < '0' or greatest(done, error, cancelled) > '1000 years' then
    perform moonq._refuse('retention must be from 0 to 1000 years');
  end if;
  insert into moonq._retention (status, keep)
  select * from (values ('done', done), ('error', error), ('cancelled', cancelled)) g (status, keep)
  where keep is not null
  on conflict (status) do update set keep = excluded.keep;
end $$;

-- A finished task stays while its parent, a dependant or its descendants may need it.
create or replace function moonq._is_prunable(task uuid, parent uuid) returns boolean
language plpgsql stable as $$
begin
  return not exists (
    select from moonq.tasks p where p.id = parent and not moonq._is_finished(p.status)
  ) and not exists (
    select from moonq._dependencies d where d.needs_id = task
      and (select not moonq._is_finished(w.status) from moonq.tasks w where w.id = d.task_id)
  ) and not exists (
    select from (select from moonq.tasks c where c.parent_id = task limit 1) any_child
    where moonq._is_needed_by_children(task)
  ) and not moonq._is_put_off('prune', task);
end $$;

-- Locks up to `batch` tasks of one status that finished before the horizon, and may go.
create or replace function moonq._lock_prunable(status text, horizon timestamptz, batch integer)
returns tid[] language plpgsql as $$
declare
  start constant timestamptz := moonq._start_of_scan(
    'prune ' || status, 'moonq._tasks_finished', format(
      'select finished_at from moonq.tasks where status = %L and finished_at between $1 and $2'
        ' and moonq._is_prunable(id, parent_id) order by finished_at limit 1', status
    ), horizon
  );
begin
  return array(
    select ctid from moonq.tasks t
    where t.status in ('done', 'error', 'cancelled') and t.status = _lock_prunable.status
      and finished_at >= start and finished_at < horizon and moonq._is_prunable(id, parent_id)
    order by finished_at limit batch for update skip locked
  );
end $$;

create or replace function moonq._delete_tasks(places tid[]) returns text[]
language plpgsql as $$
declare
  ids text[];
begin
  with deleted as (delete from moonq.tasks where ctid = any (places) returning id)
  select array(table deleted) into ids;
  return ids;
end $$;

-- Locks up to `batch` rows whose `time` has come, in the table of an index on that column.
create or replace function moonq._lock_lapsed(
  index regclass, time_column name, horizon timestamptz, batch integer, out places tid[]
) language plpgsql as $$
declare
  lapsed constant text := format(
    ' from %s where %2$I between $1 and $2 order by %2$I limit ',
    (select indrelid::regclass from pg_index where indexrelid = index), time_column
  );
begin
  execute 'select array(select ctid' || lapsed || '$3 for update skip locked)' into places using
    moonq._start_of_scan(index::text, index, 'select ' || time_column || lapsed || 1, horizon),
    horizon, batch;
end $$;

-- Returns how many keys it dealt with. A debounce key stays while its task can still be replaced.
create or replace function moonq._prune_keys(batch integer) returns integer
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  lapsed constant tid[] := moonq._lock_lapsed('moonq._keys_expiring', 'expires_at', moment, batch);
begin
  update moonq._keys k set expires_at = moment + interval '1 minute'
  where ctid = any (lapsed) and kind || '' = 'debounce' and (
    select t.started_at is null and not moonq._is_finished(t.status)
    from moonq.tasks t where t.id = k.task_id
  );
  delete from moonq._keys where ctid = any (lapsed);
  return cardinality(lapsed);
end $$;

-- Deletes a batch from each table of notes that lapse. Returns whether there may be more.
create or replace function moonq._prune_notes(batch integer, out more boolean)
language plpgsql as $$
declare
  notes record;
  lapsed tid[];
begin
  more := moonq._prune_keys(batch) = batch;
  for notes in select * from (values
    ('_watchers', 'moonq._watchers_expiring'::regclass, 'expires_at', interval '0'),
    ('_starts', 'moonq._starts_expiring', 'expires_at', '0'),
    ('_marks', 'moonq._marks_expiring', 'expires_at', '0'),
    ('_refusals', 'moonq._refusals_by_time', 'retry_at', '1 hour')
  ) n (name, index, time_column, keep) loop
    lapsed := moonq._lock_lapsed(notes.index, notes.time_column, now() - notes.keep, batch);
    continue when lapsed = '{}';
    execute format('delete from moonq.%I where ctid = any ($1)', notes.name) using lapsed;
    more := more or cardinality(lapsed) = batch;
  end loop;
end $$;

-- Deletes a batch of tasks that are past retention, or past `older_than` if that is given, and a
-- batch of whatever else has lapsed. Call it in a transaction of its own.
-- Entry point: worker
create or replace function moonq._prune(
  older_than float8, batch integer default 2000, out pruned integer, out more boolean
) language plpgsql as $$
declare
  period record;
  places tid[] := '{}';
begin
  for period in select * from moonq._retention_periods() loop
    places := places || moonq._lock_prunable(
      period.status, clock_timestamp() - coalesce(make_interval(secs => older_than), period.keep),
      batch - cardinality(places)
    );
  end loop;
  pruned := moonq._do_around_refusals('prune', places, batch);
  more := moonq._prune_notes(batch);
  more := moonq._prune_buckets(batch) = batch or more or cardinality(places) = batch;
end $$;
