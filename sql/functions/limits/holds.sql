-- Holds, which `task:snooze` puts on a type or on one of its tenants. To a claim, a hold is a limit
-- of 0 that is known to end.
--
-- Its row stays for a minute after that. A service that has just refused calls is likely to refuse
-- more, and while the type has such a row, none of its tasks is prefetched.

-- Takes the tasks that have just snoozed with a hold. The arrays run in step, and a null tenant
-- stands for the whole type.
--
-- It waits for no lock. Two outcomes at once may each add a row, and then the later time counts.
create or replace function moonq._add_holds(types text[], tenants text[], ends timestamptz[])
returns void language plpgsql as $$
declare
  asked record;
begin
  for asked in
    select type, tenant, max(until) as until
    from unnest(types, tenants, ends) each_task (type, tenant, until)
    group by type, tenant
  loop
    continue when asked.until <= greatest(
      clock_timestamp(), (select max(held_until) from moonq._holds_on(asked.type, asked.tenant))
    );

    -- Hosts give back the tasks of the type that they have claimed and not started.
    if moonq._may_notify()
      and (asked.tenant is null or not exists (select from moonq._any_hold(asked.type)))
    then
      perform pg_notify('moonq_wake', 'held ' || asked.type);
    end if;

    delete from moonq._limits
    where ctid = any (array(
      select ctid
      from moonq._limits
      where id = any (array(select id from moonq._holds_on(asked.type, asked.tenant)))
      for update skip locked
    ));
    insert into moonq._limits (scope, name, declared, per_key, limit_key, most, period, held_until)
    values (
      'hold', asked.type, false, asked.tenant is not null, nullif(asked.tenant, ''), 0, '0',
      asked.until
    );
  end loop;
end $$;

-- Ends the holds on a type and on its tenants. Returns whether any was in force.
create or replace function moonq._end_holds(type text) returns boolean
language plpgsql as $$
declare
  was_held boolean;
begin
  with ended as (
    delete from moonq._limits where name = type and scope = 'hold' returning held_until
  )
  select (max(held_until) > clock_timestamp()) is true into was_held from ended;

  perform moonq._limits_changed('type', type, null);
  return was_held;
end $$;

-- Deletes a batch of the holds that ended over a minute ago. Returns how many.
create or replace function moonq._prune_holds(batch integer) returns integer
language plpgsql as $$
declare
  pruned integer;
begin
  delete from moonq._limits
  where ctid = any (array(
    select ctid
    from moonq._limits
    where held_until < now() - interval '1 min'
    limit batch
    for update skip locked
  ));
  get diagnostics pruned = row_count;
  return pruned;
end $$;
