-- Adding and removing schedules. ticks.sql fires them.

create or replace function moonq._check_timing(s moonq._schedules) returns void
language plpgsql as $$
begin
  if s.cron is not null and s.every is not null then
    perform moonq._refuse('give a cron expression or every, not both');
  elsif s.cron is not null then
    perform moonq._cron_check(s.cron, s.timezone);
  elsif s.every is null then
    perform moonq._refuse('a schedule needs a cron expression or every');
  elsif s.every not between '1 s' and '36600 days' then
    perform moonq._refuse('every must be from 1 second to 100 years, not %L', s.every::text);
  elsif date_trunc('month', s.every) <> '0' then
    perform moonq._refuse('every cannot count months, which differ in length: use cron');
  elsif s.timezone <> 'UTC' then
    perform moonq._refuse('timezone is for a cron expression: every takes no notice of clocks');
  end if;
end $$;

-- Returns the schedule with its defaults filled in, or refuses it. It also makes the checks that
-- the schedule's tasks will meet, because nobody is there to read the error when a tick fires.
create or replace function moonq._checked_schedule(s moonq._schedules) returns moonq._schedules
language plpgsql as $$
begin
  s.timezone := coalesce(s.timezone, 'UTC');
  s.payload := coalesce(s.payload, '{}');
  s.queue := coalesce(s.queue, 'default');
  s.priority := coalesce(s.priority, 0);
  s.overlap := coalesce(s.overlap, 'allow');

  perform
    moonq._check_text('a schedule''s name', s.name),
    moonq._check_text('type', s.type),
    moonq._check_text('queue', s.queue),
    moonq._check_size('the payload', s.payload),
    moonq._check_timing(s);

  perform moonq._check_text(k.name, k.value, 1024)
  from (values ('serial_key', s.serial_key), ('limit_key', s.limit_key)) k (name, value)
  where k.value is not null;

  if s.max_attempts < 1 then
    perform moonq._refuse('max_attempts must be at least 1, not %s', s.max_attempts::text);
  elsif s.overlap not in ('allow', 'skip') then
    perform moonq._refuse('overlap must be ''allow'' or ''skip'', not %L', s.overlap);
  end if;

  -- Store it in seconds. A day that is added to a time has 23 or 25 hours when the clocks of the
  -- session's time zone change.
  s.every := make_interval(secs => extract(epoch from s.every));
  return s;
end $$;

-- Adds or replaces a schedule, and returns its next tick.
create or replace function moonq._set_schedule(s moonq._schedules) returns timestamptz
language plpgsql as $$
begin
  s := moonq._checked_schedule(s);
  s.next_at := moonq._next_tick(s, clock_timestamp());

  insert into moonq._schedules as stored
  select (s).*
  on conflict (name, declared) do update
  set cron = s.cron,
    every = s.every,
    timezone = s.timezone,
    overlap = s.overlap,
    type = s.type,
    payload = s.payload,
    queue = s.queue,
    priority = s.priority,
    max_attempts = s.max_attempts,
    serial_key = s.serial_key,
    limit_key = s.limit_key,
    meta = s.meta,
    missed_at = null,
    error = null,
    next_at = case
      -- If its times are unchanged it keeps its tick, even one that was missed.
      when (stored.cron, stored.every, stored.timezone)
        is not distinct from (s.cron, s.every, s.timezone)
      then coalesce(stored.missed_at, stored.next_at)
      -- A tick may have fired while this waited for the row, so read the clock again.
      else moonq._next_tick(s, greatest(clock_timestamp(), stored.last_at))
    end
  returning stored.next_at into s.next_at;
  return s.next_at;
end $$;

-- Adds or replaces a schedule, and returns its next tick.
-- Entry point: scheduler
create or replace function moonq.schedule(
  name text,
  cron text default null,
  type text default null,
  payload jsonb default null,
  timezone text default null,
  queue text default null,
  every interval default null,
  overlap text default null,
  priority integer default null,
  max_attempts integer default null,
  serial_key text default null,
  limit_key text default null,
  meta jsonb default null
) returns timestamptz language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  s moonq._schedules;
begin
  s.declared := false;
  s.name := name;
  s.cron := cron;
  s.type := type;
  s.payload := payload;
  s.timezone := timezone;
  s.queue := queue;
  s.every := every;
  s.overlap := overlap;
  s.priority := priority;
  s.max_attempts := max_attempts;
  s.serial_key := serial_key;
  s.limit_key := limit_key;
  s.meta := meta;
  return moonq._set_schedule(s);
end $$;

-- Entry point: scheduler
create or replace function moonq.unschedule(name text) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  existed boolean;
begin
  delete from moonq._schedules s
  where s.name = unschedule.name
    and not s.declared;
  existed := found;

  delete from moonq._schedule_tasks t
  where t.name = unschedule.name
    and not t.declared;

  delete from moonq._schedule_runs r
  where r.name = unschedule.name
    and not r.declared
    and r.may_be_unfinished;
  return existed;
end $$;

-- The next `count` ticks of an expression.
-- Entry point: reader
create or replace function moonq._cron_preview(
  cron text, timezone text, after timestamptz, count integer
) returns setof timestamptz language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._cron_check(cron, timezone);
  after := coalesce(after, clock_timestamp());
  for i in 1..count loop
    after := moonq._cron_next(cron, timezone, after);
    return next after;
  end loop;
end $$;
