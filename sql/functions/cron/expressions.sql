-- Cron arithmetic: which instants an expression names in a time zone. The entry points are
-- _cron_check, _cron_next and _cron_latest, at the end; they pin search_path for the rest.
--
-- A "wall" time is what a clock in the zone reads. A set of field values is a bigint with bit N set
-- for value N. Instants move by hours, never by days, whose length follows the session's TimeZone.

create or replace function moonq._cron_refuse(problem text, variadic details text[] default '{}')
returns void language plpgsql stable as $$
begin
  raise exception 'cron: %', format(problem, variadic details) using errcode = '22023';
end $$;

-- One number or name of a field. `names` are those of `low`, `low` + 1 and so on.
create or replace function moonq._cron_value(
  word text, field text, low integer, high integer, names text[]
) returns integer language plpgsql stable as $$
begin
  if ltrim(word, '0123456789') = '' then
    if word::numeric not between low and high then
      perform moonq._cron_refuse(
        '%s %s is out of range (%s to %s)', field, word, low::text, high::text);
    end if;
    return word::integer;
  end if;
  for place in 1 .. cardinality(names) loop
    -- In a Turkish collation, FRI does not lower to fri.
    if lower(word collate "C") in (names[place], left(names[place], 3)) then
      return low + place - 1;
    end if;
  end loop;
  perform moonq._cron_refuse(
    '%s "%s" is not a number (%s to %s)%s', field, word, low::text, high::text,
    coalesce(' or a name such as ' || left(names[1], 3), ''));
end $$;

-- The set that one item of a list stands for: *, N or N-M, each with an optional /STEP.
create or replace function moonq._cron_item(
  item text, field text, low integer, high integer, names text[]
) returns bigint language plpgsql stable as $$
declare
  span text := split_part(item, '/', 1);
  stepped boolean := span <> item;
  first integer := low;
  last integer := high;
  step integer := 1;
  members bigint := 0;
begin
  if item collate "C" !~ '^(?:[*]|[0-9A-Za-z]+(?:-[0-9A-Za-z]+)?)(?:/[0-9A-Za-z]+)?$' then
    perform moonq._cron_refuse(
      '%s "%s" is not *, a value or a range, with an optional /step', field, item);
  end if;
  if span <> '*' then
    first := moonq._cron_value(split_part(span, '-', 1), field, low, high, names);
    if strpos(span, '-') > 0 then
      last := moonq._cron_value(split_part(span, '-', 2), field, low, high, names);
    elsif not stepped then
      last := first;
    end if;
  end if;
  if field = 'day of week' and last = 0 and first > 0 then
    last := 7; -- fri-sun
  elsif first > last then
    perform moonq._cron_refuse('%s range %s runs backwards; write it as two ranges', field, span);
  end if;
  if stepped then
    step := moonq._cron_value(split_part(item, '/', 2), field || ' step', 1,
      case field when 'day of week' then 7 else high - low + 1 end, '{}');
  end if;
  for member in first .. last by step loop
    members := members | (1::bigint << member);
  end loop;
  return members;
end $$;

-- The set of days has the days from the month's end too, in the bits from this one up: L, L-1, L-2.
create or replace function moonq._cron_last_day_bit() returns integer
language sql immutable as $$ select 32 $$;

-- The set that L or L-N stands for.
create or replace function moonq._cron_last_day(item text)
returns bigint language plpgsql stable as $$
declare
  days_before integer := 0;
begin
  if item collate "C" !~* '^L(?:-[0-9]+)?$' then
    perform moonq._cron_refuse(
      'day of month "%s" is not L or L-N, as in L-2; these take no range or step', item);
  elsif length(item) > 1 then
    days_before := moonq._cron_value(substr(item, 3), 'in L-N, the number', 0, 30, '{}');
  end if;
  return 1::bigint << (moonq._cron_last_day_bit() + days_before);
end $$;

create or replace function moonq._cron_field(
  list text, field text, low integer, high integer, names text[] default '{}'
) returns bigint language plpgsql stable as $$
declare
  item text;
  members bigint := 0;
begin
  foreach item in array string_to_array(list, ',') loop
    if item = '' then
      perform moonq._cron_refuse('%s "%s" has a stray comma', field, list);
    elsif field = 'day of month' and item collate "C" ~* 'L' then
      members := members | moonq._cron_last_day(item);
    else
      members := members | moonq._cron_item(item, field, low, high, names);
    end if;
  end loop;
  return members;
end $$;

-- The five fields of an expression or a shorthand.
create or replace function moonq._cron_split(cron text)
returns text[] language plpgsql stable as $$
declare
  fields text[] := array_remove(string_to_array(translate(cron, E'\t\n\r', '   '), ' '), '');
  expansion text;
begin
  if cron is null then
    perform moonq._cron_refuse('the expression is null; give one such as "0 9 * * mon-fri"');
  elsif cardinality(fields) = 5 then
    return fields;
  elsif cardinality(fields) <> 1 or fields[1] not like '@%' then
    perform moonq._cron_refuse(
      'expected 5 fields (minute, hour, day of month, month, day of week), but "%s" has %s',
      cron, cardinality(fields)::text);
  end if;
  expansion := case lower(fields[1] collate "C")
    when '@yearly' then '0 0 1 1 *'
    when '@annually' then '0 0 1 1 *'
    when '@monthly' then '0 0 1 * *'
    when '@weekly' then '0 0 * * 0'
    when '@daily' then '0 0 * * *'
    when '@midnight' then '0 0 * * *'
    when '@hourly' then '0 * * * *'
  end;
  if expansion is null then
    perform moonq._cron_refuse('unknown shorthand "%s" (use @yearly, @annually, @monthly, '
      '@weekly, @daily, @midnight or @hourly)', fields[1]);
  end if;
  return string_to_array(expansion, ' ');
end $$;

-- The record that the functions below take as `pattern`. As in Vixie cron, a field that begins
-- with * is a wildcard even when it has a step.
--   fixed_time  neither the minute nor the hour is a wildcard. Such a tick fires once on the day
--               of a clock change, even if the clocks skip its time or read it twice
--   either_day  neither the day of the month nor the day of the week is a wildcard
create or replace function moonq._cron_parse(
  cron text, out minutes bigint, out hours bigint, out days bigint, out months bigint,
  out weekdays bigint, out fixed_time boolean, out either_day boolean
) language plpgsql stable as $$
declare
  fields text[] := moonq._cron_split(cron);
begin
  minutes := moonq._cron_field(fields[1], 'minute', 0, 59);
  hours := moonq._cron_field(fields[2], 'hour', 0, 23);
  days := moonq._cron_field(fields[3], 'day of month', 1, 31);
  months := moonq._cron_field(fields[4], 'month', 1, 12,
    '{january,february,march,april,may,june,july,august,september,october,november,december}');
  weekdays := moonq._cron_field(fields[5], 'day of week', 0, 7,
    '{sunday,monday,tuesday,wednesday,thursday,friday,saturday}');
  weekdays := weekdays | (weekdays >> 7); -- 7 is Sunday too
  fixed_time := fields[1] not like '*%' and fields[2] not like '*%';
  either_day := fields[3] not like '*%' and fields[5] not like '*%';
end $$;

create or replace function moonq._cron_has(members bigint, unit text, wall timestamp)
returns boolean language sql stable as $$
  select (members >> date_part(unit, wall)::integer) & 1 = 1
$$;

create or replace function moonq._cron_days_left(wall timestamp)
returns integer language sql immutable as $$
  select (date_trunc('month', wall) + interval '1 month')::date - 1 - wall::date
$$;

create or replace function moonq._cron_has_date(days bigint, wall timestamp)
returns boolean language sql stable as $$
  select moonq._cron_has(days, 'day', wall)
    or (days >> (moonq._cron_last_day_bit() + moonq._cron_days_left(wall))) & 1 = 1
$$;

-- If an expression restricts both the day of the month and the day of the week, either will do.
create or replace function moonq._cron_has_day(
  days bigint, weekdays bigint, either_day boolean, wall timestamp
) returns boolean language sql stable as $$
  select case
    when either_day
    then moonq._cron_has_date(days, wall) or moonq._cron_has(weekdays, 'dow', wall)
    else moonq._cron_has_date(days, wall) and moonq._cron_has(weekdays, 'dow', wall)
  end
$$;

-- The first matching wall time in [earliest, horizon], or null. It knows nothing of zones.
create or replace function moonq._cron_next_wall(
  pattern record, earliest timestamp, horizon timestamp
) returns timestamp language plpgsql stable as $$
declare
  wall timestamp := date_trunc('minute', earliest + interval '59.999999 seconds');
begin
  while wall <= horizon loop
    if not moonq._cron_has(pattern.months, 'month', wall) then
      wall := date_trunc('month', wall) + interval '1 month';
    elsif not moonq._cron_has_day(pattern.days, pattern.weekdays, pattern.either_day, wall) then
      wall := date_trunc('day', wall) + interval '1 day';
    elsif not moonq._cron_has(pattern.hours, 'hour', wall) then
      wall := date_trunc('hour', wall) + interval '1 hour';
    elsif not moonq._cron_has(pattern.minutes, 'minute', wall) then
      wall := wall + interval '1 minute';
    else
      return wall;
    end if;
  end loop;
  return null;
end $$;

-- How far the zone's clocks are ahead of UTC. The colon is tzcode's mark for "a zone file and
-- nothing else": without it, PostgreSQL reads CET as a fixed abbreviation and UTC+3 as POSIX.
create or replace function moonq._cron_offset(zone text, instant timestamptz)
returns interval language sql stable as $$
  select (instant at time zone (':' || zone)) - (instant at time zone interval '0')
$$;

-- The instant in (low, high] at which the zone's offset changes, or null. The two are at most a
-- day apart, and no zone changes twice in a day. Changes fall on whole seconds.
create or replace function moonq._cron_clock_change(zone text, low timestamptz, high timestamptz)
returns timestamptz language plpgsql stable as $$
declare
  old_offset interval := moonq._cron_offset(zone, low);
  before bigint;
  since bigint;
  middle bigint;
begin
  if moonq._cron_offset(zone, high) = old_offset then
    return null;
  end if;
  before := floor(extract(epoch from low));
  since := floor(extract(epoch from high));
  while since - before > 1 loop
    middle := (before + since) / 2;
    if moonq._cron_offset(zone, to_timestamp(middle)) = old_offset then
      before := middle;
    else
      since := middle;
    end if;
  end loop;
  return to_timestamp(since);
end $$;

-- Whether the clocks were set back, and have already read what they read at this instant.
create or replace function moonq._cron_is_repeat(zone text, instant timestamptz)
returns boolean language plpgsql stable as $$
declare
  old_offset interval := moonq._cron_offset(zone, instant - interval '24 hours');
  setback interval := old_offset - moonq._cron_offset(zone, instant);
begin
  return setback > interval '0'
    and moonq._cron_offset(zone, instant - extract(epoch from setback) * interval '1 second')
      = old_offset;
end $$;

-- The first tick after `after`, or null if there is none. It finds the next match on the assumption
-- that the zone's offset stays as it is. If the clocks change before that match, it starts again
-- from the change.
create or replace function moonq._cron_search(pattern record, zone text, after timestamptz)
returns timestamptz language plpgsql stable as $$
declare
  -- The rarest date, 29 February on a given weekday, can be 40 years from the last.
  horizon timestamp := (after at time zone interval '0') + interval '41 years';
  instant timestamptz := after + interval '1 microsecond';
  -- The instant whose offset is assumed. It starts at `after` and not at `instant`, so that a clock
  -- change in the very next microsecond is noticed.
  settled timestamptz := after;
  utc_offset interval;
  wall timestamp;
  tick timestamptz;
  change timestamptz;
begin
  loop
    utc_offset := moonq._cron_offset(zone, settled);
    wall := moonq._cron_next_wall(pattern, instant at time zone utc_offset, horizon);
    if wall is null then
      return null;
    end if;
    tick := wall at time zone utc_offset;
    change := moonq._cron_clock_change(zone, settled, least(tick, settled + interval '24 hours'));
    if change is not null then
      if pattern.fixed_time and wall < (change at time zone moonq._cron_offset(zone, change)) then
        return change; -- the clocks jumped over it
      end if;
      instant := change;
      settled := change;
    elsif tick > settled + interval '24 hours' then
      -- No offset can bring a far match nearer by two days, so changes until then do not matter.
      instant := greatest(settled + interval '24 hours', tick - interval '48 hours');
      settled := instant;
    elsif pattern.fixed_time and moonq._cron_is_repeat(zone, tick) then
      instant := tick + interval '1 microsecond';
      settled := tick;
    else
      return tick;
    end if;
  end loop;
end $$;

-- Tries the zone rather than reading pg_timezone_names, which opens every zone file.
create or replace function moonq._cron_is_zone(zone text)
returns boolean language plpgsql stable as $$
begin
  -- A system's zone directory also holds files that are not IANA zones.
  return zone collate "C" ~* '^[a-z][a-z0-9_+-]*(?:/[a-z0-9_+-]+)*$'
    and zone collate "C" !~* '^(?:posix|right/|localtime$|factory$)'
    and moonq._cron_offset(zone, to_timestamp(0)) is not null;
exception when invalid_parameter_value then
  return false;
end $$;

-- Refuses a null zone, and a time that is null or infinite, from which a search would never end.
create or replace function moonq._cron_require(zone text, variadic instants timestamptz[])
returns void language plpgsql stable as $$
declare
  instant timestamptz;
begin
  if zone is null then
    perform moonq._cron_refuse('the time zone is null; give one such as UTC or Europe/Vienna');
  end if;
  foreach instant in array instants loop
    if isfinite(instant) is not true then
      perform moonq._cron_refuse('expected a finite time, not %s', coalesce(instant::text, 'null'));
    end if;
  end loop;
end $$;

-- The first tick strictly after `after`, for an expression and zone that passed _cron_check.
create or replace function moonq._cron_next(cron text, timezone text, after timestamptz)
returns timestamptz language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  perform moonq._cron_require(timezone, after);
  return moonq._cron_search(moonq._cron_parse(cron), timezone, after);
end $$;

-- The last tick in [since, until], where `since` is a tick; null if `until` is before it.
-- It bisects, so a year of missed minutes takes some forty searches.
create or replace function moonq._cron_latest(
  cron text, timezone text, since timestamptz, until timestamptz
) returns timestamptz language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  pattern record := moonq._cron_parse(cron);
  latest timestamptz := since;
  bound timestamptz := until; -- there is no tick in (bound, until]
  middle timestamptz;
  tick timestamptz;
begin
  perform moonq._cron_require(timezone, since, until);
  if since > until then
    return null;
  end if;
  while moonq._cron_search(pattern, timezone, latest) <= bound loop
    middle := latest + extract(epoch from bound - latest) / 2 * interval '1 second';
    tick := moonq._cron_search(pattern, timezone, middle);
    if tick <= bound then
      latest := tick;
    else
      bound := middle;
    end if;
  end loop;
  return latest;
end $$;

-- Raises invalid_parameter_value (22023) unless the expression fires in the zone.
create or replace function moonq._cron_check(cron text, timezone text)
returns void language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  fields text[] := moonq._cron_split(cron);
begin
  if timezone is not null and not moonq._cron_is_zone(timezone) then
    perform moonq._cron_refuse(
      'unknown time zone "%s" (use an IANA name such as UTC or Europe/Vienna)', timezone);
  elsif moonq._cron_next(cron, timezone, now()) is not null then
    return;
  elsif moonq._cron_next(cron, 'UTC', now()) is null then
    perform moonq._cron_refuse(
      '"%s" never fires: month %s has no day of month %s', cron, fields[4], fields[3]);
  else
    perform moonq._cron_refuse(
      '"%s" never fires: the clocks of %s skip hour %s on those days', cron, timezone, fields[2]);
  end if;
end $$;
