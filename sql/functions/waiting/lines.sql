-- Lines: the unfinished tasks of one serial key. One of them holds the line, and the rest wait with
-- `_wait = 'line'`. This file is about joining and leaving, which only leave a review.
-- releasing/seating.sql then decides who holds the line.
--
-- The index _tasks_lines has each line's holder and then its waiters, in the order of `_seq`. Under
-- an old snapshot it also keeps every task that the line ever had. So whoever seats a task saves
-- its `_seq` in a new row of _lines, and lookups start from the line's newest row. Those rows only
-- save time, and are pruned after a minute.

create or replace function moonq._review_join(line text, seq bigint) returns void
language plpgsql as $$
begin
  insert into moonq._reviews (kind, key, seq, joined_by)
  values ('line', line, seq, pg_current_xact_id());
end $$;

-- Says that tasks of these lines have finished, stopped or been deleted. Nulls are ignored.
create or replace function moonq._leave_lines(lines text[]) returns void
language plpgsql as $$
begin
  insert into moonq._reviews (kind, key)
  select distinct 'line', line
  from unnest(lines) line
  where line is not null;
end $$;

-- Sends tasks that the caller has locked to their place among the waiters. Returns their ids.
create or replace function moonq._send_to_line(places tid[]) returns text[]
language plpgsql as $$
declare
  ids text[];
begin
  with sent as (
    update moonq.tasks
    set status = 'waiting', _wait = 'line'
    where ctid = any (places)
    returning id, serial_key, _seq
  ), reviewed as (
    insert into moonq._reviews (kind, key, seq, joined_by)
    select 'line', serial_key, min(_seq), pg_current_xact_id()
    from sent
    group by serial_key
  )
  select array(select id from sent) into ids;
  return ids;
end $$;

-- Lets go of tasks that the caller has locked, and that wait in a line but have no serial key.
-- They may still have dependencies, so a review decides whether they are pending.
create or replace function moonq._take_out_of_line(places tid[]) returns text[]
language plpgsql as $$
declare
  ids text[];
begin
  with taken as (
    update moonq.tasks
    set _wait = 'tasks'
    where ctid = any (places)
    returning id
  ), reviewed as (
    insert into moonq._reviews (kind, key)
    select 'task', id from taken
  )
  select array(select id from taken) into ids;
  return ids;
end $$;

create or replace function moonq._forget_lines(lines text[]) returns void
language plpgsql as $$
begin
  delete from moonq._lines where serial_key = any (lines);
end $$;

-- Makes a task's wait agree with its serial key, which has changed since _check_task saw it.
create or replace function moonq._follow_serial_key(task moonq.tasks) returns void
language plpgsql as $$
declare
  place constant tid[] := array(select ctid from moonq.tasks where id = task.id);
begin
  if task.serial_key is null then
    perform moonq._take_out_of_line(place) where task._wait = 'line';
  elsif task.status = 'running' then
    -- It goes on, and holds its new line. It may be older than that line's saved front.
    perform moonq._forget_lines(array[task.serial_key]);
  elsif not moonq._is_finished(task.status) then
    perform moonq._check_text('serial_key', task.serial_key, 1024);
    perform moonq._send_to_line(place);
  end if;
end $$;

-- _check_task has made a new task with a serial key wait. But an application's BEFORE trigger may
-- run after it, and give the task a key or take its key away.
-- Entry point: trigger
create or replace function moonq._join_line() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  if new.serial_key is not null and new._wait = 'line' then
    perform moonq._review_join(new.serial_key, new._seq);
  elsif new.serial_key is not null or new._wait = 'line' then
    perform moonq._follow_serial_key(new);
  end if;
  return null;
end $$;

-- Every INSERT has to prepare this condition, so it calls no operator.
create or replace trigger _join_line after insert on moonq.tasks for each row
when (new.serial_key is not null or new._wait is not null) execute function moonq._join_line();

-- The owner may change a serial_key by UPDATE.
-- Entry point: trigger
create or replace function moonq._change_line() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._leave_lines(array[old.serial_key]);
  perform moonq._follow_serial_key(new);
  return null;
end $$;

create or replace trigger _change_line after update of serial_key on moonq.tasks for each row
when (new.serial_key is distinct from old.serial_key) execute function moonq._change_line();

-- The next three are inlined into their callers. The planner would simplify `= true` and `= false`
-- to conditions that don't match the index, so those values are subqueries.

create or replace function moonq._saved_line(line text)
returns table (saved_at timestamptz, front_seq bigint, seen pg_snapshot)
language sql stable as $$
  select l.saved_at, l.front_seq, l.seen
  from moonq._lines l
  where l.serial_key = line
  order by l.saved_at desc
  limit 1
$$;

-- The newest holder, from `from_seq` on. Earlier holders are dead entries, so it reads backwards.
create or replace function moonq._holder_of(line text, from_seq bigint)
returns table (id uuid, seq bigint, wait text) language sql stable as $$
  select t.id, t._seq, t._wait
  from moonq.tasks t
  where t.serial_key = line
    and t.status in ('pending', 'running', 'waiting')
    and (t._wait is not distinct from 'line') = (select false)
    and t._seq >= from_seq
  order by t._seq desc
  limit 1
$$;

create or replace function moonq._first_waiter_of(line text, from_seq bigint)
returns table (id uuid, seq bigint) language sql stable as $$
  select t.id, t._seq
  from moonq.tasks t
  where t.serial_key = line
    and t.status in ('pending', 'running', 'waiting')
    and (t._wait is not distinct from 'line') = (select true)
    and t._seq >= from_seq
  order by t._seq
  limit 1
$$;
