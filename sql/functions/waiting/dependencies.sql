-- Dependencies: what `after` and `await` wait for.

create or replace function moonq._add_dependencies(task uuid, needs uuid[], cancels boolean)
returns void language plpgsql as $$
declare
  missing text;
begin
  needs := array(select distinct unnest(needs));
  -- The lock keeps each from being pruned before this commits, and delays no claim or outcome.
  select coalesce(n.id::text, 'null') into missing from unnest(needs) n (id)
  where (select true from moonq.tasks t where t.id = n.id for key share) is null limit 1;
  if found then
    perform moonq._refuse('after: there is no task %s', missing);
  end if;
  insert into moonq._dependencies (needs_id, task_id, cancels, share)
  select unnest(needs), task, cancels, 1.0 / cardinality(needs);
  insert into moonq._reviews (kind, key) values ('task', task);
end $$;

-- The state of a dependency on a task that has ended so, or has been deleted (null).
create or replace function moonq._ending(cancels boolean, status text) returns text
language sql immutable as $$
  select case when cancels and status is distinct from 'done' then 'broken' else 'met' end
$$;

-- Settles the dependencies on tasks that have ended: one on each, and `extra` more in all. The rest
-- get a review. `starts` are where earlier calls stopped. Returns whether it told anybody.
-- A task that is done can no longer cancel anything, even if it is deleted later.
create or replace function moonq._settle_dependencies(ids uuid[], starts uuid[], extra integer)
returns boolean language plpgsql as $$
declare
  quota constant integer := 1 + extra / cardinality(ids);
begin
  with listed as materialized (
    select e.id, d.*, (select t.status from moonq.tasks t where t.id = e.id)
    from unnest(ids, starts) e (id, start), lateral (
      select d.*, row_number() over () as nth from (
        select ctid as place, task_id, state from moonq._dependencies
        where (needs_id, task_id) >= (e.id, coalesce(e.start, '00000000000000000000000000000000'))
          and needs_id <= e.id
        order by needs_id, task_id limit quota + 1
      ) d
    ) d
  ), ended as (
    select * from listed where moonq._is_finished(status) is not false
  ), settled as (
    update moonq._dependencies d set state = moonq._ending(d.cancels, e.status),
      cancels = d.cancels and e.status is distinct from 'done'
    from ended e where d.ctid = e.place and e.nth <= quota and e.state in ('new', 'armed')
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

-- A task that is finishing can't see a dependency that is being committed. Sharing its lock puts
-- the two in order. Returns the progress that is due to those that had already ended.
create or replace function moonq._arm_dependencies(review moonq._reviews) returns float8
language plpgsql as $$
declare
  batch constant integer := 2000;
  counted record;
begin
  with fresh as materialized (
    select d.ctid as place, locked.status,
      locked.status is null and (select true from moonq.tasks t where t.id = d.needs_id) as busy
    from moonq._dependencies d left join lateral (
      select t.status from moonq.tasks t where t.id = d.needs_id for share skip locked
    ) locked on true
    where coalesce(d.task_id) = review.key::uuid and d.state = 'new' limit batch
  ), armed as (
    update moonq._dependencies d set cancels = d.cancels and f.status is distinct from 'done',
      state = case
        when not moonq._is_finished(f.status) then 'armed' else moonq._ending(d.cancels, f.status)
      end
    from fresh f where d.ctid = f.place and f.busy is not true
    returning d.state, d.share
  )
  select count(*) as armed, coalesce(sum(share) filter (where state <> 'armed'), 0) as gained,
    (select count(*) from fresh) as fresh
  into counted from armed;
  if counted.armed < counted.fresh then
    review.progress := 0;
    perform moonq._review_later(review);
  elsif counted.armed = batch then
    insert into moonq._reviews (kind, key) values ('task', review.key);
  end if;
  return counted.gained;
end $$;

-- A row if the task has dependencies. Naming `state` rules out a scan of the whole primary key.
create or replace function moonq._any_dependency(task uuid) returns setof boolean
language sql stable as $$
  select true from moonq._dependencies where coalesce(task_id) = task and state > '' limit 1
$$;

-- One of a task's dependencies in this state, up to `last`. Tasks tend to finish in the order of
-- their ids, so looking from the far end skips the dead entries.
create or replace function moonq._dependency(task uuid, state text, last uuid default null)
returns uuid language plpgsql as $$
begin
  return (
    select d.needs_id from moonq._dependencies d
    where coalesce(d.task_id) = task and d.state = _dependency.state
      and coalesce(d.needs_id) <= coalesce(last, 'ffffffffffffffffffffffffffffffff')
    order by coalesce(d.needs_id) desc limit 1
  );
end $$;

-- Whether a task that has very many dependencies is certain to go on waiting for them.
create or replace function moonq._is_still_needing(task uuid) returns boolean
language plpgsql as $$
declare
  mark moonq._marks := moonq._mark('needs ' || task);
  entries constant bigint := moonq._entries_read('moonq._dependencies_of_task');
begin
  mark.from_id := coalesce(
    moonq._dependency(task, 'armed', mark.from_id), moonq._dependency(task, 'armed')
  );
  if mark.from_id is null then
    return false;
  elsif moonq._entries_read('moonq._dependencies_of_task') > entries + 30 then
    perform moonq._set_mark(mark);
  end if;
  return moonq._dependency(task, 'broken') is null;
end $$;
