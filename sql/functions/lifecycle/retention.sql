-- How long finished tasks are kept. upkeep/pruning.sql deletes them.

-- The periods in force: one for each status with a null `type`, and one for each status that a type
-- has its own period for. The tables have rows only for what has been set.
-- Entry point: reader
create or replace function moonq._retention_periods()
returns table (type text, status text, keep interval, declared boolean)
language sql stable as $$
  select moonq._check_caller();

  with defaults (status, keep) as (
    values ('cancelled', interval '7 days'), ('done', '7 days'), ('error', '30 days')
  )
  select null, d.status,
    coalesce((select r.keep from moonq._retention r where r.status = d.status), d.keep),
    false
  from defaults d
  union all (
    select distinct on (r.type, r.status) r.type, r.status, r.keep, r.declared
    from moonq._type_retention r
    order by r.type, r.status, r.declared
  )
$$;

create or replace function moonq._check_retention(keep interval) returns void
language plpgsql as $$
begin
  if keep not between '0' and '1000 years' then
    perform moonq._refuse('retention must be from 0 to 1000 years');
  end if;
end $$;

-- Makes pruning read the finished tasks again from the oldest, because some that it has passed may
-- have to go now. A pruner that is at work must not make the caller wait: if it saves its place
-- meanwhile, those tasks go when that place expires.
create or replace function moonq._restart_pruning() returns void
language plpgsql as $$
begin
  delete from moonq._pruning
  where ctid = any (array(select ctid from moonq._pruning for update skip locked));
end $$;

-- Sets how long finished tasks are kept: all of them, or those of one type. What is left out stays
-- as it is. Given only a type, it removes what was set for that type.
-- Entry point: admin
create or replace function moonq.set_retention(
  done interval default null,
  error interval default null,
  cancelled interval default null,
  type text default null
) returns void language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  statuses constant text[] := '{done, error, cancelled}';
  periods constant interval[] := array[done, error, cancelled];
begin
  perform moonq._check_retention(keep)
  from unnest(periods) keep;
  perform moonq._check_text('type', type)
  where type is not null;

  if type is null then
    insert into moonq._retention (status, keep)
    select status, keep
    from unnest(statuses, periods) given (status, keep)
    where keep is not null
    on conflict (status) do update
    set keep = excluded.keep;
  elsif num_nonnulls(done, error, cancelled) > 0 then
    insert into moonq._type_retention (type, status, declared, keep)
    select set_retention.type, status, false, keep
    from unnest(statuses, periods) given (status, keep)
    where keep is not null
    on conflict on constraint _type_retention_pkey do update
    set keep = excluded.keep;
  else
    delete from moonq._type_retention r
    where r.type = set_retention.type
      and not r.declared;
  end if;
  perform moonq._restart_pruning();
end $$;

-- Replaces what a type's handler declares: seconds by status, or null for nothing.
create or replace function moonq._declare_retention(type text, retention jsonb) returns void
language plpgsql as $$
begin
  delete from moonq._type_retention r
  where r.type = _declare_retention.type
    and r.declared;
  if not found and retention is null then
    return;
  end if;

  insert into moonq._type_retention (type, status, declared, keep)
  select _declare_retention.type, key, true, make_interval(secs => value::float8)
  from jsonb_each(retention);
  perform moonq._restart_pruning();
end $$;

-- A finished task has been retried, or its finished_at has been changed by hand. What pruning has
-- found out about it no longer holds.
-- Entry point: trigger
create or replace function moonq._judge_afresh() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  delete from moonq._spared
  where task_id = old.id;

  if new.finished_at < old.finished_at then
    perform moonq._restart_pruning();
  end if;
  return null;
end $$;

create or replace trigger _judge_afresh after update of finished_at on moonq.tasks for each row
when (old.finished_at is not null) execute function moonq._judge_afresh();
