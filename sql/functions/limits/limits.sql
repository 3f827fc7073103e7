-- Setting limits. admitting.sql enforces them.

-- Reads a rate like '100/m' or '5/10s'.
create or replace function moonq._parse_rate(rate text, out most integer, out period interval)
language plpgsql as $$
declare
  parts text[] := regexp_match(rate, e'^\\s*(\\d{1,9})\\s*/\\s*(\\d{0,6})\\s*([a-z]+)\\s*$');
begin
  most := parts[1];
  period := coalesce(nullif(parts[2], '')::int, 1) * case
    when parts[3] = 'ms' then interval '1 ms'
    when parts[3] in ('s', 'sec', 'second', 'seconds') then interval '1 s'
    when parts[3] in ('m', 'min', 'minute', 'minutes') then interval '1 min'
    when parts[3] in ('h', 'hour', 'hours') then interval '1 h'
    when parts[3] in ('d', 'day', 'days') then interval '24 h'
  end;
  if (period > '0') is not true then
    perform moonq._refuse('rate must be like "100/m" or "5/10s" (s, m, h or d), not %L', rate);
  end if;
end $$;

create or replace function moonq._add_limit(
  scope text, name text, declared boolean, per_key boolean, limit_key text,
  concurrency integer, rate text
) returns void language plpgsql as $$
begin
  if concurrency < 0 then
    perform moonq._refuse('concurrency must be 0 or more, not %s', concurrency::text);
  end if;
  insert into moonq._limits (scope, name, declared, per_key, limit_key, most, period)
  select scope, name, declared, per_key, limit_key, l.*
  from (
    select concurrency, null::interval where concurrency is not null
    union all
    select (moonq._parse_rate(rate)).* where rate is not null
  ) l;
end $$;

-- Has the next claim let go the lanes that now have room: those of one tenant, or of all. Doing
-- that here would keep the limits' lock, and so stall claims, until the caller commits.
create or replace function moonq._limits_changed(scope text, name text, tenant text) returns void
language plpgsql as $$
begin
  perform moonq._add_reminders(
    case when tenant is null then 'limit_change' else 'reminder' end::moonq._turn_kind,
    array[case scope when 'type' then name end],
    array[case scope when 'queue' then name end],
    array[tenant],
    null
  );
  notify moonq_wake;
end $$;

-- Replaces the run-time limit with the same type or queue, per_key and limit_key. With neither a
-- concurrency nor a rate, it removes it.
-- Entry point: admin
create or replace function moonq.set_limit(
  type text default null,
  queue text default null,
  concurrency integer default null,
  rate text default null,
  per_key boolean default null,
  limit_key text default null
) returns void language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  target constant text := case when type is null then 'queue' else 'type' end;
begin
  if (type is null) = (queue is null) then
    perform moonq._refuse('a limit is for a type or for a queue: give exactly one');
  elsif limit_key is not null and not per_key then
    perform moonq._refuse('a limit with a limit_key is per_key');
  elsif limit_key is not null then
    perform moonq._check_text('limit_key', limit_key, 1024);
  end if;
  perform moonq._check_text(target, coalesce(type, queue));
  per_key := coalesce(per_key, limit_key is not null);

  -- Two calls at once would each miss the other's row, and leave both limits in force.
  perform pg_advisory_xact_lock(moonq._lock_space(), moonq._declarations_key());
  delete from moonq._limits l
  where l.scope = target
    and l.name = coalesce(type, queue)
    and not l.declared
    and l.per_key = set_limit.per_key
    and coalesce(l.limit_key, '') = coalesce(set_limit.limit_key, '');
  perform moonq._add_limit(
    target, coalesce(type, queue), false, per_key, limit_key, concurrency, rate
  );
  perform moonq._limits_changed(target, coalesce(type, queue), limit_key);
end $$;

-- Replaces the limits that a type's handler declares: a list of { concurrency, rate, per_key }.
create or replace function moonq._declare_limits(type text, limits jsonb) returns void
language plpgsql as $$
declare
  had_any boolean;
begin
  delete from moonq._limits
  where scope = 'type' and name = type and coalesce(limit_key, '') = '' and declared;
  had_any := found;
  perform moonq._add_limit('type', type, true, coalesce(per_key, false), null, concurrency, rate)
  from jsonb_to_recordset(limits) as l (concurrency integer, rate text, per_key boolean);
  if had_any or found then
    perform moonq._limits_changed('type', type, null);
  end if;
end $$;
