-- Erasing a customer also removes its keys from the scheduler's hints and from the journal.
--
-- A tenant's recent starts go too, which resets its rate. So this is only for an operator's delete
-- that names a customer, and only once the tenant has no task left.

-- Those of these keys that no stored task has in this column.
create or replace function moonq._unused_keys(key_column name, keys text[], out unused text[])
language plpgsql as $$
declare
  query constant text := $sql$
    with users (key) as (
      select %1$I from moonq.tasks where status = 'running' and %1$I = any ($1)
      union all
      select %1$I from moonq.tasks where status = 'pending' and %1$I = any ($1)
      union all
      select %1$I from moonq.tasks where status = 'waiting' and %1$I = any ($1)
      union all
      select %1$I
      from moonq.tasks
      where status in ('done', 'error', 'cancelled') and %1$I = any ($1)
    )
    -- A lone key, which is the usual case, is settled by its first task.
    select array(
      select unnest($1) collate "C"
      except
      (select key from users limit case when cardinality($1) = 1 then 1 end)
    )
  $sql$;
begin
  unused := '{}';
  if keys <> '{}' then
    execute format(query, key_column) into unused using keys;
  end if;
end $$;

-- The turns of tenants that have no task. A new task may have come since they were checked. Its
-- turn commits together with it, so they are checked again after the turns have been read.
create or replace function moonq._forget_turns(tenants text[]) returns void
language plpgsql as $$
declare
  turns constant tid[] := array(select ctid from moonq._turns where tenant = any (tenants));
begin
  if turns <> '{}' then
    tenants := moonq._unused_keys('limit_key', tenants);
    perform moonq._drop_turns(
      array(select ctid from moonq._turns where ctid = any (turns) and tenant = any (tenants))
    );
  end if;
end $$;

-- The holds on tenants that have no task, and the counts that limits keep for them. It waits for
-- the claim that may be writing those, which cannot deadlock, since a claim never waits for a task.
create or replace function moonq._forget_counts(tenants text[]) returns void
language plpgsql as $$
declare
  names constant text[] := array(
    select name from moonq._buckets where tenant = any (tenants)
    union
    select moonq._bucket_name(
      case scope when 'type' then name end, case scope when 'queue' then name end, tenant
    )
    from moonq._limits, unnest(tenants) tenant
    where per_key and scope <> 'hold'
  );
begin
  delete from moonq._limits where held_until is not null and limit_key = any (tenants);
  if names = '{}' then
    return;
  end if;
  perform moonq._lock_limits();

  delete from moonq._buckets b
  where b.name = any (names)
    and not exists (select from moonq._any_limited_turn(b.name) offset 0)
    and not exists (select from moonq._still_running(b.running) offset 0);

  delete from moonq._starts s
  where s.bucket = any (names)
    and not exists (select from moonq._saved_bucket(s.bucket) offset 0);
end $$;

-- Healing remembers the lane or the line at which it has stopped. Without that it starts afresh.
create or replace function moonq._forget_healing_places(keys text[]) returns void
language plpgsql as $$
begin
  update moonq._healing
  set places = '{}'
  where ctid = any (array(
    select ctid
    from moonq._healing
    where exists (select from unnest(keys) key where strpos(places::text, moonq._escaped(key)) > 0)
    for update skip locked
  ));
end $$;

-- The texts that the journal and the open questions have under this name, such as 'limit_key'.
create or replace function moonq._recorded(name text) returns text[]
language plpgsql as $$
begin
  return array(
    select subject ->> _recorded.name
    from moonq._journal
    where subject ?| '{limit_key, serial_key, error}'
    union
    select subject ->> _recorded.name
    from moonq._actions
    except
    select null
  );
end $$;

-- Withholds these texts from now on. An action that is at work right now has passed its subject on
-- to the journal, and drops its filter when it has finished.
create or replace function moonq._withhold(part text, texts text[]) returns void
language plpgsql as $$
begin
  if texts = '{}' then
    return;
  end if;

  update moonq._journal
  set subject = jsonb_set(subject, array[part], 'null')
  where id = any (array(
    select id
    from moonq._journal
    where subject ?| '{limit_key, serial_key, error}'
      and subject ->> part = any (texts)
    for no key update skip locked
  ));

  update moonq._actions
  set subject = jsonb_set(subject, array[part], 'null', create_if_missing => false),
    filter = filter - part
  where id = any (array(
    select id
    from moonq._actions
    where coalesce(subject ->> part, filter ->> part) = any (texts)
    for no key update skip locked
  ));
end $$;

-- Like `_erase`. `tenant` is the one that the operator named, whose tasks may all be gone already.
--
-- Returns how many limits, weights and schedules name a tenant that is gone. Those were set on
-- purpose, and a limit may be all that keeps the flood that was just deleted from coming back.
create or replace function moonq._erase_without_trace(erased uuid[], tenant text) returns bigint
language plpgsql as $$
declare
  tenants text[];
  lines text[];
  errors text[];
begin
  tenants := array(
    select limit_key from moonq.tasks where id = any (erased) and limit_key is not null
    union
    select tenant where tenant is not null
  );
  lines := array(select serial_key from moonq.tasks where id = any (erased));
  errors := array(
    select sought
    from unnest(moonq._recorded('error')) sought
    where exists (select from moonq.tasks where id = any (erased) and strpos(error, sought) > 0)
  );

  perform moonq._erase(erased);

  tenants := moonq._unused_keys('limit_key', tenants);
  if tenants <> '{}' then
    perform moonq._forget_turns(tenants);
    perform moonq._forget_counts(tenants);
  end if;
  perform moonq._forget_healing_places(tenants || lines);

  lines := array(select unnest(lines) intersect select unnest(moonq._recorded('serial_key')));
  perform
    moonq._withhold('limit_key', tenants),
    moonq._withhold('serial_key', moonq._unused_keys('serial_key', lines)),
    moonq._withhold('error', errors);

  return (select count(*) from moonq._limits where limit_key = any (tenants))
    + (select count(*) from moonq._weights w where w.tenant = any (tenants))
    + (select count(*) from moonq._schedules where limit_key = any (tenants));
end $$;
