-- Healing: the chore that compares the hints with the tasks.
--
-- The tasks are the truth, and the rows that say where to look for them are only hints. Disabled
-- triggers, a restore or a move to another server can leave any hint missing, spare or wrong. So
-- healing walks through each kind of them, again and again, and mends what it finds.
--
-- A walk is a function that takes the place where it stopped and a number of rows. It returns its
-- next place, or null at the end, after which it starts again. It never waits for a lock.

-- One step of every walk. Returns the places of those that have not reached their end.
create or replace function moonq._walk_hints(places jsonb, batch integer) returns jsonb
language plpgsql as $$
begin
  perform moonq._heal_saved_lines(batch);
  perform moonq._heal_buckets();
  return jsonb_strip_nulls(jsonb_build_object(
    'lanes', moonq._heal_lanes(places -> 'lanes', batch),
    'turns', moonq._heal_turns(places -> 'turns', batch),
    'lines', moonq._heal_lines(places -> 'lines', batch),
    'line waits', moonq._heal_line_waits(places -> 'line waits', batch),
    'signal waits', moonq._heal_signal_waits(places -> 'signal waits', batch),
    'task waits', moonq._heal_task_waits(places -> 'task waits', batch),
    'undos', moonq._heal_undos(places -> 'undos', batch),
    'reviews', moonq._heal_reviews(places -> 'reviews', batch)
  ));
end $$;

-- A time that is further off than any rest was written under another clock, and doesn't count.
create or replace function moonq._is_healing_due() returns boolean
language plpgsql as $$
begin
  return not exists (
    select
    from moonq._healing
    where due_at between clock_timestamp() and clock_timestamp() + '15 s'
  );
end $$;

-- Walks on from where the `last` round stopped, and returns the row for the next.
--
-- If the statement_timeout strikes, the walks are undone. Trying the same again would fail again,
-- so the next round reads a quarter as much. Each round that fits doubles that.
create or replace function moonq._heal_from(
  last moonq._healing, most integer, out next moonq._healing
) language plpgsql as $$
declare
  -- Under a statement_timeout, a walk reads one row for each of its milliseconds at most.
  batch constant integer :=
    greatest(least(most, last.batch, ceil(1000 * date_part('epoch', moonq._time_limit()))), 1);
begin
  begin
    next.places := moonq._walk_hints(last.places, batch);
  exception when data_exception then
    next.places := moonq._walk_hints(null, batch); -- the places are hints too
  end;
  if batch = last.batch then
    next.batch := 2 * batch;
  end if;
exception when query_canceled then
  if not moonq._has_timed_out() then
    raise;
  end if;
  if batch = 1 then
    raise warning 'moonq: healing does not fit into a statement_timeout of %. Raise the timeout.',
      current_setting('statement_timeout');
  end if;
  next.places := coalesce(last.places, '{}');
  next.batch := greatest(batch / 4, 1);
end $$;

-- Does a round, if one is due and no other worker is doing it. So the cost is the same for any
-- number of workers, and between rounds they only read one row.
--
-- A round reads up to `batch` rows for each walk, and the next follows after 3 s. So a walk of
-- 10,000 rows, in batches of 2,000, takes under 25 s. After the last walk has ended the rest is
-- 8 s. Dead rows can make a round slow, and then it rests for ten times as long as it took.
create or replace function moonq._heal(batch integer default 2000) returns void
language plpgsql as $$
declare
  began constant timestamptz := clock_timestamp();
  state moonq._healing;
  rest interval;
begin
  if not moonq._is_healing_due() then
    return;
  end if;
  -- Another worker may have finished a round just before this one got the lock.
  if not pg_try_advisory_xact_lock(moonq._lock_space(), 8) or not moonq._is_healing_due() then
    return;
  end if;

  with last_round as (
    delete from moonq._healing returning *
  )
  select * into state from last_round;
  state := moonq._heal_from(state, batch);

  rest := case when state.places = '{}' then interval '8 s' else '3 s' end;
  rest := least(greatest(rest, 10 * (clock_timestamp() - began)), '15 s');
  state.due_at := clock_timestamp() + rest;
  insert into moonq._healing select (state).*;
end $$;
