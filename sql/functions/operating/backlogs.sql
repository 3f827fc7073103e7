-- Looking at a backlog of any size in bounded time. Tasks that stand together in an index wait for
-- the same reason, so these functions read the first of each such group and skip the rest.

-- A task without its large values. Passing a whole row of `tasks` to a function would fetch those.
create or replace view moonq._outlines as
select
  id, status, type, queue, priority, attempt, serial_key, limit_key, parent_id,
  created_at, run_at, expires_at, started_at, finished_at, left(error, 300) as error,
  _seq, _wait, _worker
from moonq.tasks;

-- The types and queues that have pending tasks, up to 1,000. Each costs one probe of the index.
create or replace function moonq._pending_kinds() returns table (type text, queue text)
language sql stable as $$
  with recursive kinds as (
    (
      select type, queue
      from moonq._outlines
      where status = 'pending'
      order by type, queue
      limit 1
    )
    union all
    select next.*
    from kinds previous, lateral (
      select type, queue
      from moonq._outlines
      where status = 'pending'
        and (type, queue) > (previous.type, previous.queue)
      order by type, queue
      limit 1
    ) next
  )
  select *
  from kinds
  limit 1000
$$;

-- The first task of each of the first `most` lanes of a type and queue, from the highest priority
-- down. Given `of_tenant`, it looks at that tenant's lane alone, in each of `most` priorities.
create or replace function moonq._first_pending(
  of_type text, of_queue text, of_tenant text, most integer
) returns setof moonq._outlines language plpgsql stable as $$
declare
  above_any_priority constant bigint := 2147483648;
  level bigint := above_any_priority;
  last_tenant text; -- at this level; while it is null, the first query finds nothing
  first moonq._outlines;
begin
  for lane in 1..most loop
    -- The next tenant at this priority.
    select *
    into first
    from moonq._outlines
    where status = 'pending'
      and type = of_type
      and queue = of_queue
      and priority = level
      and coalesce(limit_key, '') > last_tenant
    order by coalesce(limit_key, ''), run_at, _seq
    limit 1;

    -- Or else the first tenant at the next priority down.
    if not found then
      select priority
      into level
      from moonq._outlines
      where status = 'pending'
        and type = of_type
        and queue = of_queue
        and priority < level
      order by priority desc
      limit 1;
      exit when not found;

      select *
      into first
      from moonq._outlines
      where status = 'pending'
        and type = of_type
        and queue = of_queue
        and priority = level
        and coalesce(limit_key, '') >= coalesce(of_tenant, '')
      order by coalesce(limit_key, ''), run_at, _seq
      limit 1;
    end if;

    if of_tenant is null then
      last_tenant := coalesce(first.limit_key, '');
      return next first;
    elsif first.limit_key = of_tenant then
      return next first;
    end if;
  end loop;
end $$;

-- The first waiting task of each tenant, type and queue, up to 300 for each kind of wait. Given
-- `of_tenant`, it starts at that tenant and stops at the next.
create or replace function moonq._first_waiting(of_tenant text) returns setof moonq._outlines
language sql stable as $$
  select (task).*
  from unnest('{line,tasks,signal}'::text[]) wait, lateral (
    with recursive firsts (task) as (
      (
        select t
        from moonq._outlines t
        where status = 'waiting'
          and _wait = wait
          and coalesce(limit_key, '') >= coalesce(of_tenant, '')
        order by coalesce(limit_key, ''), type, queue
        limit 1
      )
      union all
      select next.*
      from firsts, lateral (
        select t
        from moonq._outlines t
        where status = 'waiting'
          and _wait = wait
          and (coalesce(limit_key, ''), type, queue)
            > (coalesce((task).limit_key, ''), (task).type, (task).queue)
        order by coalesce(limit_key, ''), type, queue
        limit 1
      ) next
      where of_tenant is null or (task).limit_key = of_tenant
    )
    select task
    from firsts
    where of_tenant is null or (task).limit_key = of_tenant
    limit 300
  ) each_first
$$;

-- The task that holds a line, or else is next in it.
create or replace function moonq._first_of_line(line text) returns setof moonq._outlines
language sql stable as $$
  select *
  from moonq._outlines
  where serial_key = line
    and status in ('pending', 'running', 'waiting')
  order by _wait is not distinct from 'line', _seq
  limit 1
$$;

-- How many tasks of this one's lane have had their time come, up to `most`.
create or replace function moonq._lane_backlog(task moonq._outlines, most bigint) returns bigint
language sql stable as $$
  select count(*)
  from (
    select
    from moonq.tasks t
    where t.status = 'pending'
      and (t.type, t.queue, t.priority) = (task.type, task.queue, task.priority)
      and coalesce(t.limit_key, '') = coalesce(task.limit_key, '')
      and t.run_at <= now()
    limit most
  ) counted
$$;

-- A row for each reason that it finds, those that need an operator first, with the task that has
-- waited longest for that reason. Of the lanes that wait for limits, it tells of the largest. A
-- serial key's backlog waits for what its first task waits for.
-- Entry point: reader
create or replace function moonq.explain_backlog(
  queue text default null, limit_key text default null, serial_key text default null
) returns table (reason text, message text, blocker uuid, task_id uuid)
language plpgsql stable as $$
#variable_conflict use_variable
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  by_urgency constant text[] :=
    '{unserved,paused,held,limit,due,retrying,line,tasks,signal,sleeping,scheduled,running}';
  most_lanes constant integer := 500;
  most_counted constant integer := 10000;
begin
  if num_nonnulls(queue, limit_key, serial_key) = 0 then
    perform moonq._refuse('explain_backlog needs a queue, a limit_key or a serial_key');
  elsif serial_key is not null and num_nonnulls(queue, limit_key) > 0 then
    perform moonq._refuse('explain_backlog takes a serial_key alone');
  end if;

  return query
  with of_line as (
    select f as task
    from moonq._first_of_line(serial_key) f
  ), kinds as (
    select k.type, k.queue, greatest(50, most_lanes / count(*) over ())::integer as lanes
    from moonq._pending_kinds() k
    where serial_key is null
      and (queue is null or k.queue = queue)
  ), pending as (
    select f as task
    from kinds k, moonq._first_pending(k.type, k.queue, limit_key, k.lanes) f
    limit most_lanes
  ), waiting as (
    select f as task
    from moonq._first_waiting(limit_key) f
    where serial_key is null
      and (queue is null or f.queue = queue)
  ), firsts as (
    select task from of_line
    union all select task from pending
    union all select task from waiting
  ), explained as (
    select task, e.*, count(*) over (partition by e.reason) as alike
    from firsts, moonq._explain(task) e
  )
  select distinct on (urgency) e.reason, e.message, e.blocker, (task).id
  from explained e, array_position(by_urgency, e.reason) urgency
  order by
    urgency,
    case when e.reason = 'limit' then moonq._lane_backlog(task, most_counted / alike) end desc,
    (task).run_at,
    (task).id;
end $$;
