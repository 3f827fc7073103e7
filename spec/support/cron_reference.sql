-- A slow, plain statement of the cron rules, to check the real arithmetic against. It shares no
-- method with it: it reads the clock every minute, through the session's TimeZone, and is handed
-- each field's values rather than parsing them. A day that counts from the month's end is handed
-- over as a negative number: -1 for L, and -3 for L-2.

set check_function_bodies = off; -- `readings` comes later

create function pg_temp.clock(zone text, first timestamptz, last timestamptz)
returns table (instant timestamptz, wall timestamp, is_new boolean, is_skipped boolean)
language plpgsql set timezone = 'UTC' as $$
declare
  highest timestamp;
  reading timestamp;
begin
  perform set_config('timezone', zone, true);
  for instant in select generate_series(first, last, interval '1 minute') loop
    reading := instant::timestamp;
    wall := highest + interval '1 minute';
    while wall < reading loop
      is_new := true;
      is_skipped := true;
      return next;
      wall := wall + interval '1 minute';
    end loop;
    wall := reading;
    is_new := highest is null or reading > highest;
    is_skipped := false;
    return next;
    highest := greatest(highest, reading);
  end loop;
end $$;

-- Every minute that the clock shows or skips in the three days either side of `around`.
create procedure pg_temp.watch(zone text, around timestamptz) language plpgsql as $$
begin
  create temp table readings as
  select instant, is_new, is_skipped,
    date_part('minute', wall)::int as minute, date_part('hour', wall)::int as hour,
    date_part('day', wall)::int as day, date_part('month', wall)::int as month,
    date_part('dow', wall)::int as weekday,
    (
      select -min(ahead) from generate_series(1, 31) ahead
      where date_part('day', wall::date + ahead) = 1
    ) as day_from_end
  from pg_temp.clock(zone, around - interval '72 hours', around + interval '72 hours');
  assert exists (select from readings where instant = around and (is_skipped or not is_new)),
    'the clocks do not change then';
end $$;

create function pg_temp.ticks(
  cron text, minutes int[], hours int[], days int[], months int[], weekdays int[]
) returns timestamptz[] language plpgsql as $$
declare
  either_day boolean := cron ~ '^\S+ \S+ [^*]\S* \S+ [^*]';
  fixed_time boolean := cron ~ '^[^*]\S* [^*]';
begin
  return array(
    select distinct instant from readings
    where minute = any (minutes) and hour = any (hours) and month = any (months)
      and case when either_day then array[day, day_from_end] && days or weekday = any (weekdays)
        else array[day, day_from_end] && days and weekday = any (weekdays) end
      and case when fixed_time then is_new else not is_skipped end
    order by instant);
end $$;

-- One row for each probe: "ok", or what the arithmetic got wrong there.
create function pg_temp.verdicts(cron text, zone text, ticks timestamptz[], probes timestamptz[])
returns setof text language sql as $$
  select case
    when next is distinct from due and (due is not null or next is null or next <= watched_until)
      then format('%s: next after %s is %s, not %s', cron, probe, due, next)
    when latest is distinct from passed
      then format('%s: latest by %s is %s, not %s', cron, probe, passed, latest)
    else 'ok' end
  from (select max(instant) as watched_until from readings) as watch, unnest(probes) as probe,
    lateral (
      select min(tick) filter (where tick > probe) as due,
        max(tick) filter (where tick <= probe) as passed
      from unnest(ticks) as tick) as expected,
    moonq._cron_next(cron, zone, probe) as next,
    moonq._cron_latest(cron, zone, coalesce(ticks[1], watched_until), probe) as latest
$$;
