-- Reading a workflow's stored steps for a replay. A replay first reads their outline, and then the
-- steps themselves a page at a time, so that it never holds all of their values at once.

-- A field that most steps don't need is null in them, and so takes no memory in Lua.
create or replace function moonq._as_replayed(s moonq._steps) returns moonq._replayed_step
language sql volatile as $$
  select (
    s.name,
    s.kind,
    s.value::text,
    s.error,
    s.undo,
    case when s.kind = 'wait_any' then coalesce(s.signal, s.awaited[1]::text) end,
    nullif(s.finished_at is null, false),
    nullif(s.timed_out, false),
    nullif(s.failures, 0),
    case when s.failures > 0 then date_part('epoch', s.wake_at - clock_timestamp()) end
  )::moonq._replayed_step
$$;

--   names       of the current steps, in the order of their last writes
--   generation  how often steps have been forgotten, by a retry or a restart
--   may_change  whether `_revise_history` could find anything to do
-- Entry point: worker
create or replace function moonq._outline_history(
  task uuid, out names text[], out generation integer, out may_change boolean
) language plpgsql stable as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  select coalesce(array_agg(name order by last_write, name) filter (where forgotten = 0), '{}'),
    coalesce(max(forgotten), 0),
    bool_or(undo_id is not null or kind in ('await', 'wait_any') and error is not null)
      filter (where forgotten = 0)
  into names, generation, may_change
  from moonq._steps
  where task_id = task;
end $$;

-- The steps of these names, in this order, until they fill 256 kB. Without names, it reads the
-- first 1,000 of the outline. The loop is what keeps it from unpacking the values beyond that.
-- Entry point: worker
create or replace function moonq._read_steps(task uuid, names text[])
returns setof moonq._replayed_step
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  most_bytes constant integer := 256 * 1024;
  bytes integer := 0;
  stored moonq._steps;
  step moonq._replayed_step;
begin
  for stored in
    (
      select *
      from moonq._steps
      where task_id = task
        and forgotten = 0
        and names is null
      order by last_write, name
      limit 1000
    ) union all (
      select s.*
      from unnest(names) wanted (name), lateral (
        select *
        from moonq._steps
        where (task_id, forgotten, name) = (task, 0, wanted.name)
        limit 1
      ) s
    )
  loop
    step := moonq._as_replayed(stored);
    return next step;
    bytes := bytes + coalesce(octet_length(step.value), octet_length(step.error), 0);
    exit when bytes >= most_bytes;
  end loop;
end $$;
