-- Dependencies: what `after` and `await` wait for. A row of _dependencies has one of four states:
--
--   new      the task that it needs may end without seeing this row
--   armed    that task will see this row when it ends
--   met      that task has ended, or the wait for it has
--   broken   that task has ended without being done, which cancels the one that waits

create or replace function moonq._add_dependencies(task uuid, needs uuid[], cancels boolean)
returns void language plpgsql as $$
declare
  missing text;
begin
  needs := array(select distinct unnest(needs));
  -- The lock keeps each from being pruned before this commits, and delays no claim or outcome.
  select coalesce(n.id::text, 'null') into missing
  from unnest(needs) n (id)
  where (select true from moonq.tasks t where t.id = n.id for key share) is null
  limit 1;
  if found then
    perform moonq._refuse('after: there is no task %s', missing);
  end if;

  insert into moonq._dependencies (needs_id, task_id, cancels, share)
  select unnest(needs), task, cancels, 1.0 / cardinality(needs);
  insert into moonq._reviews (kind, key) values ('task', task);
end $$;

-- Says that these finished tasks have been made unfinished again.
create or replace function moonq._wait_again(ids uuid[]) returns void
language plpgsql as $$
begin
  update moonq._dependencies
  set state = 'new'
  where coalesce(task_id) = any (ids);
  insert into moonq._reviews (kind, key) select 'task', unnest(ids);

  perform moonq._review_join(serial_key, _seq)
  from moonq.tasks
  where id = any (ids) and _wait is not distinct from 'line';
end $$;

-- The state of a dependency on a task that has ended with this status, or has been deleted (null).
create or replace function moonq._settled_state(cancels boolean, status text) returns text
language sql immutable as $$
  select case when cancels and status is distinct from 'done' then 'broken' else 'met' end
$$;

-- Settles the dependencies on tasks that have ended: one on each, and `extra` more in all. The rest
-- get a review. `starts` has, for each task, the dependant at which an earlier call stopped.
-- Returns whether it told anybody.
create or replace function moonq._settle_dependencies(ids uuid[], starts uuid[], extra integer)
returns boolean language plpgsql as $$
declare
  quota constant integer := 1 + extra / cardinality(ids);
  lowest_id constant uuid := '00000000-0000-0000-0000-000000000000';
begin
  with listed as materialized (
    select needed.id, d.*, (select t.status from moonq.tasks t where t.id = needed.id)
    from unnest(ids, starts) needed (id, start), lateral (
      select *, row_number() over () as nth
      from (
        select ctid as place, task_id, state
        from moonq._dependencies
        where (needs_id, task_id) >= (needed.id, coalesce(needed.start, lowest_id))
          and needs_id <= needed.id
        order by needs_id, task_id
        limit quota + 1 -- the last is where to resume
      ) in_order
    ) d
  ), ended as (
    -- A task may have been retried since it ended.
    select * from listed where moonq._is_finished(status) is not false
  ), settled as (
    update moonq._dependencies d
    set state = moonq._settled_state(d.cancels, e.status),
      -- A task that is done can no longer cancel anything, even if it is deleted later.
      cancels = d.cancels and e.status is distinct from 'done'
    from ended e
    where d.ctid = e.place and e.nth <= quota and e.state in ('new', 'armed')
    returning d.task_id, d.share
  )
  insert into moonq._reviews (kind, key, progress, resume_at)
  select 'dependency', task_id, sum(share), null from settled group by task_id
  union all
  select 'ended', id, 0, task_id from ended where nth > quota;
  return found;
end $$;

-- Tells the tasks that wait for these, which have finished or been deleted. Says whether any do.
-- It costs the same however many those are: workers tell all but the first hundred.
create or replace function moonq._tell_dependants(ids uuid[]) returns boolean
language plpgsql as $$
begin
  if ids is null or ids = '{}' then
    return false;
  elsif current_setting('transaction_isolation') <> 'read committed' then
    -- This transaction's snapshot may be older than a dependant.
    insert into moonq._reviews (kind, key) select 'ended', unnest(ids);
    return true;
  end if;
  return moonq._settle_dependencies(ids, null, 100);
end $$;

-- Arms a batch of the new dependencies of the review's task, and settles those whose task has
-- already ended. Returns the progress that these are worth.
--
-- A task that is finishing can't see a dependency that is being committed. Sharing its lock puts
-- the two in order: either this sees the ending, or the ending waits and then sees the dependency.
create or replace function moonq._arm_dependencies(review moonq._reviews) returns float8
language plpgsql as $$
declare
  batch constant integer := 2000;
  counted record;
begin
  with fresh as materialized (
    select d.ctid as place, locked.status,
      locked.status is null and (select true from moonq.tasks t where t.id = d.needs_id) as is_busy
    from moonq._dependencies d
      left join lateral (
        select t.status from moonq.tasks t where t.id = d.needs_id for share skip locked
      ) locked on true
    where coalesce(d.task_id) = review.key::uuid and d.state = 'new'
    limit batch
  ), armed as (
    update moonq._dependencies d
    set cancels = d.cancels and f.status is distinct from 'done',
      state = case
        when not moonq._is_finished(f.status) then 'armed'
        else moonq._settled_state(d.cancels, f.status)
      end
    from fresh f
    where d.ctid = f.place and f.is_busy is not true
    returning d.state, d.share
  )
  select count(*) as armed,
    coalesce(sum(share) filter (where state <> 'armed'), 0) as gained,
    (select count(*) from fresh) as fresh
  into counted
  from armed;

  if counted.armed < counted.fresh then
    review.progress := 0; -- the caller adds it now
    perform moonq._review_later(review);
  elsif counted.armed = batch then
    insert into moonq._reviews (kind, key) values ('task', review.key);
  end if;
  return counted.gained;
end $$;

-- A row if the task has dependencies. Naming `state` rules out a scan of the whole primary key.
create or replace function moonq._any_dependency(task uuid) returns setof boolean
language sql stable as $$
  select true
  from moonq._dependencies
  where coalesce(task_id) = task and state > ''
  limit 1
$$;

-- The task that is needed by one of this task's dependencies in this state, or null.
--
-- A dependency that changes its state leaves a dead entry, which an old snapshot keeps. The index
-- is in the order of a hash, so those are spread evenly among the live ones in whatever order the
-- tasks finish. Over 100,000 endings, a lookup reads about 12 entries on average.
create or replace function moonq._dependency_in_state(task uuid, state text) returns uuid
language plpgsql as $$
begin
  return (
    select d.needs_id
    from moonq._dependencies d
    where coalesce(d.task_id) = task and d.state = _dependency_in_state.state
    order by uuid_hash(d.needs_id)
    limit 1
  );
end $$;

create or replace function moonq._has_open_dependency(task uuid) returns boolean
language sql volatile as $$
  select moonq._dependency_in_state(task, 'armed') is not null
    or moonq._dependency_in_state(task, 'new') is not null
$$;
