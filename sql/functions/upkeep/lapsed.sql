-- Deleting the keys and notes that have lapsed. pruning.sql deletes tasks.

-- Locks up to `batch` rows whose `time_column` is at or before the horizon. `index` is on that
-- column, and says which table is meant.
create or replace function moonq._lock_lapsed(
  index regclass, time_column name, horizon timestamptz, batch integer, out places tid[]
) language plpgsql as $$
declare
  lapsed_rows constant text := format(
    'from %s where %2$I between $1 and $2 order by %2$I',
    (select indrelid::regclass from pg_index where indexrelid = index), time_column
  );
  first_lapsed constant text := format('select %I %s limit 1', time_column, lapsed_rows);
  start timestamptz;
begin
  start := moonq._start_of_scan(index::text, first_lapsed, horizon);
  execute format('select array(select ctid %s limit $3 for update skip locked)', lapsed_rows)
  into places
  using start, horizon, batch;
end $$;

-- Deals with a batch of the keys that have expired, and returns how many.
create or replace function moonq._prune_keys(batch integer) returns integer
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  lapsed tid[];
begin
  lapsed := moonq._lock_lapsed('moonq._keys_expiring', 'expires_at', moment, batch);

  -- A debounce key stays for as long as its task can still be replaced.
  update moonq._keys k
  set expires_at = moment + interval '1 minute'
  where ctid = any (lapsed)
    and kind || '' = 'debounce'
    and (
      select t.started_at is null and not moonq._is_finished(t.status)
      from moonq.tasks t
      where t.id = k.task_id
    );

  -- The update has given those rows new ctids, so this deletes only the others.
  delete from moonq._keys
  where ctid = any (lapsed);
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
  for notes in
    select *
    from (values
      ('_watchers', 'moonq._watchers_expiring'::regclass, 'expires_at', interval '0'),
      ('_starts', 'moonq._starts_expiring', 'expires_at', '0'),
      ('_lines', 'moonq._lines_expiring', 'expires_at', '0'),
      ('_refusals', 'moonq._refusals_by_time', 'retry_at', '1 hour')
    ) n (name, index, time_column, keep)
  loop
    lapsed := moonq._lock_lapsed(notes.index, notes.time_column, now() - notes.keep, batch);
    continue when lapsed = '{}';
    execute format('delete from moonq.%I where ctid = any ($1)', notes.name) using lapsed;
    more := more or cardinality(lapsed) = batch;
  end loop;
end $$;
