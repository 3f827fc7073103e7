-- Deleting the tasks that are past their retention, unless sparing.sql says that they stay.
--
-- A walk reads the tasks of one status in the order in which they finished, as far as one period of
-- retention allows. It judges those whose type has that period. Once it has passed a task that
-- stays, it keeps its place in _pruning, so that it doesn't read that task again. From then on, a
-- task that was spared is judged only when its row in _spared is due.
--
-- A place is a hint. It expires after a day, which finds whatever has turned up behind it. A walk
-- that has read fewer than 100 tasks is cheap to repeat, and keeps its place only until the end.

-- The ids of those that it deleted, for `_do_around_refusals`.
create or replace function moonq._delete_tasks(places tid[]) returns text[]
language plpgsql as $$
declare
  ids text[];
begin
  perform moonq._leave_gaps(places);

  with deleted as (
    delete from moonq.tasks
    where ctid = any (places)
    returning id
  )
  select array(table deleted) into ids;
  return ids;
end $$;

-- Has those of these tasks that are still stored judged again at that time, or once the database's
-- refusal to delete them has had its pause.
create or replace function moonq._prune_later(ids uuid[], due_at timestamptz) returns void
language plpgsql as $$
begin
  insert into moonq._spared (task_id, due_at)
  select t.id, greatest(
    _prune_later.due_at,
    (select retry_at from moonq._refusals where subject = t.id::text and chore || '' = 'prune')
  )
  from moonq.tasks t
  where t.id = any (ids)
  on conflict (task_id) do update
  set due_at = excluded.due_at;
end $$;

-- A task's steps and output are deleted with it, and may be thousands of rows. Taking these tasks
-- in order of id, this returns the one at which those come to more than `most`, or null if they
-- never do.
create or replace function moonq._last_within_rows(ids uuid[], most integer) returns uuid
language plpgsql as $$
begin
  return (
    select task_id
    from (
      (select task_id from moonq._steps where task_id = any (ids) order by task_id limit most + 1)
      union all
      (select task_id from moonq._output where task_id = any (ids) order by task_id limit most + 1)
    ) owned
    order by task_id
    offset most
    limit 1
  );
end $$;

-- Deletes or spares each of these tasks, which are past their retention. Those that are locked, or
-- that the database refuses to delete, are tried again later. `is_full` says that it has deleted as
-- many of their rows as a batch may, and has left the other tasks to the next.
create or replace function moonq._judge(
  ids uuid[], batch integer, out pruned integer, out is_full boolean
) language plpgsql as $$
declare
  rows_per_task constant integer := 25; -- of steps and output, on average over a batch
  places tid[];
  unneeded uuid[];
  last_id uuid;
begin
  pruned := 0;
  is_full := false;

  -- The locks keep anybody from coming to depend on a task between its judgement and its deletion.
  places := array(
    select ctid
    from moonq.tasks
    where id = any (ids)
      and moonq._is_finished(status) is true
    for update skip locked
  );
  unneeded := array(select unnest(ids) except select unnest(moonq._spare(places)));
  if unneeded = '{}' then
    return;
  end if;

  last_id := moonq._last_within_rows(unneeded, rows_per_task * batch);
  is_full := last_id is not null;
  places := array(
    select t.ctid
    from moonq.tasks t
    where t.id = any (unneeded)
      and (t.id > last_id) is not true
    intersect
    select t.ctid
    from moonq.tasks t
    where t.ctid = any (places)
      and not moonq._is_put_off('prune', t.id)
  );
  pruned := moonq._do_around_refusals('prune', places, batch);

  if pruned < cardinality(unneeded) then
    perform
      moonq._prune_later(array(select id from unnest(unneeded) id where id > last_id), now()),
      moonq._prune_later(
        array(select id from unnest(unneeded) id where (id > last_id) is not true),
        now() + '10 seconds'
      );
  end if;
end $$;

-- How long the tasks of a type are kept. `periods` are as `_periods_by_status` gives them.
create or replace function moonq._kept_for(periods jsonb, status text, type text) returns float8
language sql immutable as $$
  select coalesce(periods -> status -> 'types' -> type, periods -> status -> 'others')::float8
$$;

-- The retention in seconds, as {"done": {"types": {"ping": 60}, "others": 604800}, ...}. With
-- `only_type`, no other type has a period. `older_than` takes the place of every period.
create or replace function moonq._periods_by_status(older_than float8, only_type text) returns jsonb
language plpgsql as $$
begin
  return (
    with periods as (
      select type, status, coalesce(older_than, date_part('epoch', keep)) as seconds
      from moonq._retention_periods()
    ), by_status as (
      select status,
        min(seconds) filter (where type is null) as others,
        jsonb_object_agg(type, seconds) filter (where type is not null) as types
      from periods
      group by status
    )
    select jsonb_object_agg(status, case
      when only_type is null
        then jsonb_build_object('types', coalesce(types, '{}'), 'others', others)
      else jsonb_build_object(
        'types', jsonb_build_object(only_type, coalesce(types -> only_type, to_jsonb(others)))
      )
    end)
    from by_status
  );
end $$;

-- Where a walk that has no place begins.
create or replace function moonq._start_of_walk(status text, horizon timestamptz)
returns timestamptz language sql as $$
  select moonq._start_of_scan('prune ' || status, format($query$
    select finished_at
    from moonq.tasks
    where status = %L
      and finished_at between $1 and $2
    order by finished_at
    limit 1
  $query$, status), horizon)
$$;

-- Takes a walk up to `batch` tasks further from its `place`, whose `reached` is null at the start.
create or replace function moonq._walk_finished(
  place moonq._pruning, periods jsonb, status text, keep float8, batch integer,
  out tasks_read integer, out pruned integer, out is_full boolean
) language plpgsql as $$
declare
  horizon constant timestamptz := clock_timestamp() - make_interval(secs => keep);
  start constant timestamptz := coalesce(place.reached, moonq._start_of_walk(status, horizon));
  listed record;
begin
  tasks_read := 0;
  pruned := 0;
  if start >= horizon then
    return;
  end if;

  with next_tasks as materialized (
    select t.id, t.type, t.finished_at
    from moonq.tasks t
    where t.status in ('done', 'error', 'cancelled') -- lets a generic plan use _tasks_finished
      and t.status = _walk_finished.status
      and t.finished_at >= start
      and t.finished_at < horizon
    order by t.finished_at
    offset place.passed
    limit batch
  ), last as (
    select max(finished_at) as finished_at from next_tasks
  )
  select count(*),
    array_agg(id) filter (where moonq._kept_for(periods, status, type) = keep) as ripe,
    (table last) as last_time,
    array_agg(id) filter (where finished_at = (table last)) as last_ids
  into listed
  from next_tasks;

  tasks_read := listed.count;
  if listed.ripe is not null then
    select * into pruned, is_full from moonq._judge(listed.ripe, batch);
  end if;
  if pruned = tasks_read and place.reached is null or tasks_read = 0 and place.passed = 0 then
    return; -- it has passed nothing
  end if;

  if tasks_read = batch then
    place.passed := case when listed.last_time = place.reached then place.passed else 0 end
      + (select count(*) from moonq.tasks where id = any (listed.last_ids));
    place.reached := listed.last_time;
  elsif horizon < clock_timestamp() - interval '1 s' then
    place.passed := 0;
    place.reached := horizon;
  else
    -- A task that has only just finished may not have been committed yet.
    place.passed := 0;
    place.reached := greatest(coalesce(place.reached, '-infinity'), horizon - interval '1 s');
  end if;
  place.tasks_read := place.tasks_read + tasks_read;

  insert into moonq._pruning
  select place.*
  on conflict (walk) do update
  set reached = excluded.reached,
    passed = excluded.passed,
    tasks_read = excluded.tasks_read,
    expires_at = excluded.expires_at;
end $$;

-- Takes up to `batch` rows of _spared that are due, and returns the tasks to judge again. The row
-- of a deleted task stands for all that it kept, and goes once they have been made due themselves.
create or replace function moonq._take_due_spared(batch integer, out ids uuid[], out taken integer)
language plpgsql as $$
declare
  due record;
  released integer;
begin
  with rows_due as (
    select s.task_id, (select true from moonq.tasks t where t.id = s.task_id) as is_stored
    from moonq._spared s
    where s.due_at <= now()
    order by s.due_at
    limit batch
  )
  select count(*),
    array_agg(task_id) filter (where is_stored) as stored,
    array_agg(task_id) filter (where is_stored is null) as deleted
  into due
  from rows_due;

  ids := due.stored;
  taken := due.count;
  if due.deleted is null or taken = batch and ids is not null then
    return;
  end if;

  with released_rows as (
    update moonq._spared
    set keeper_id = null,
      due_at = now()
    where ctid = any (array(
      select ctid
      from moonq._spared
      where keeper_id = any (due.deleted)
      limit batch
    ))
    returning task_id
  )
  select count(*) into released from released_rows;

  delete from moonq._spared s
  where s.task_id = any (due.deleted)
    and (select true from moonq._spared kept where kept.keeper_id = s.task_id limit 1) is null;
  taken := greatest(taken, released);
end $$;

-- Judges a batch of the spared tasks that are due.
create or replace function moonq._judge_due(
  periods jsonb, batch integer, out taken integer, out pruned integer, out is_full boolean
) language plpgsql as $$
declare
  due constant record := moonq._take_due_spared(batch);
  ripe uuid[];
begin
  taken := due.taken;
  pruned := 0;
  if due.ids is null then
    return;
  end if;

  ripe := array(
    select t.id
    from moonq.tasks t
    where t.id = any (due.ids)
      and moonq._is_finished(t.status) is true
      and (t.finished_at < clock_timestamp() - make_interval(secs => coalesce(
        moonq._kept_for(periods, t.status, t.type),
        moonq._kept_for(moonq._periods_by_status(null, null), t.status, t.type)
      ))) is true
  );

  -- The others were spared under a shorter retention, and a walk will come to them.
  delete from moonq._spared
  where task_id = any (array(select unnest(due.ids) except select unnest(ripe)));

  select * into pruned, is_full from moonq._judge(ripe, batch);
end $$;

-- Reads up to `batch` tasks, and prunes those that it can.
create or replace function moonq._prune_tasks(
  older_than float8, only_type text, batch integer, out pruned integer, out more boolean
) language plpgsql as $$
declare
  periods constant jsonb := moonq._periods_by_status(older_than, only_type);
  one_off constant boolean := num_nonnulls(older_than, only_type) > 0;
  walk record;
  done record;
  has_places boolean := false;
begin
  pruned := 0;
  for walk in
    with walks as (
      select distinct p.key as status, seconds::float8 as keep
      from jsonb_each(periods) p,
        jsonb_path_query(p.value, 'strict $.** ? (@.type() == "number")') seconds
    ), named as (
      select *, format('%s %s %L %L', status, keep, older_than, only_type) as name
      from walks
    )
    select w.status, w.keep,
      coalesce(
        (select p from moonq._pruning p where p.walk = w.name and p.expires_at > now()),
        row(w.name, null, 0, 0, one_off, now() + '1 day')::moonq._pruning
      ) as place
    from named w
    order by w.status, w.keep desc
  loop
    done := moonq._walk_finished(walk.place, periods, walk.status, walk.keep, batch);
    pruned := pruned + done.pruned;
    batch := case when done.is_full then 0 else batch - done.tasks_read end;
    has_places := has_places or done.tasks_read > 0 or (walk.place).reached is not null;
    exit when batch = 0;
  end loop;

  -- A deletion lets go of what the task kept, which may let go of more. A round costs as much as
  -- some 20 rows do.
  while batch > 0 loop
    done := moonq._judge_due(periods, batch);
    exit when done.taken = 0;
    pruned := pruned + done.pruned;
    batch := case when done.is_full then 0 else batch - greatest(done.taken, 20) end;
  end loop;

  more := batch <= 0;
  if has_places and not more then
    delete from moonq._pruning p
    where p.expires_at <= now()
      or p.is_one_off = one_off and (one_off or p.tasks_read < 100);
  end if;
end $$;

-- Deletes a batch of tasks that are past retention, or past `older_than` if that is given, and a
-- batch of whatever else has lapsed. Call it in a transaction of its own.
--
-- Each judgement builds on earlier ones, so only one transaction prunes tasks at a time. Unless it
-- `waits`, any other leaves them to that one.
-- Entry point: worker
create or replace function moonq._prune(
  older_than float8, batch integer default 2000, only_type text default null,
  waits boolean default false, out pruned integer, out more boolean
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  pruning_key constant integer := 9;
  done record;
begin
  if waits then
    perform pg_advisory_xact_lock(moonq._lock_space(), pruning_key);
  end if;

  pruned := 0;
  more := moonq._prune_notes(batch);
  more := moonq._prune_buckets(batch) = batch or more;
  more := moonq._prune_holds(batch) = batch or more;
  if pg_try_advisory_xact_lock(moonq._lock_space(), pruning_key) then
    done := moonq._prune_tasks(older_than, only_type, batch);
    pruned := done.pruned;
    more := more or done.more;
  end if;
  if pruned > 0 then -- so that an idle database pays nothing for it
    more := moonq._prune_actions(batch) or more;
  end if;
end $$;
