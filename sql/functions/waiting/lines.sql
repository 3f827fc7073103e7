-- Lines: the tasks of one serial key. One of them holds the line, and the rest wait with
-- `_wait = 'line'`. A line is changed only while its review is being resolved.

create or replace function moonq._review_join(line text, seq bigint) returns void
language plpgsql as $$
begin
  insert into moonq._reviews (kind, key, seq, joined_by)
  values ('line', line, seq, pg_current_xact_id());
end $$;

-- Entry point: trigger
create or replace function moonq._join_line() returns trigger
language plpgsql as $$
begin
  perform moonq._review_join(new.serial_key, new._seq);
  return null;
end $$;

create or replace trigger _join_line after insert on moonq.tasks for each row
when (new._wait = 'line') execute function moonq._join_line();

-- The owner may change a serial_key by UPDATE. A running task goes on, and holds its new line.
-- Entry point: trigger
create or replace function moonq._change_line() returns trigger
language plpgsql as $$
begin
  perform moonq._leave_lines(array[old.serial_key]);
  if new.status = 'running' then
    delete from moonq._marks where name = 'line ' || new.serial_key;
  elsif new.serial_key is not null and not moonq._is_finished(new.status) then
    update moonq.tasks set status = 'waiting', _wait = 'line' where id = new.id;
    perform moonq._review_join(new.serial_key, new._seq);
  elsif new._wait = 'line' then
    update moonq.tasks set _wait = 'tasks' where id = new.id;
    insert into moonq._reviews (kind, key) values ('task', new.id);
  end if;
  return null;
end $$;

create or replace trigger _change_line after update of serial_key on moonq.tasks for each row
when (new.serial_key is distinct from old.serial_key) execute function moonq._change_line();

-- Says that tasks of these lines have finished, stopped or been deleted. Nulls are ignored.
create or replace function moonq._leave_lines(lines text[]) returns void
language plpgsql as $$
begin
  insert into moonq._reviews (kind, key)
  select distinct 'line', line from unnest(lines) line where line is not null;
end $$;

-- The first task, from `seq` on, among those that wait for the line or among those that hold it.
create or replace function moonq._first_in_line(
  line text, waits boolean, inout seq bigint, out id uuid, out wait text
) language plpgsql as $$
begin
  select t._seq, t.id, t._wait into seq, id, wait from moonq.tasks t
  where t.serial_key = line and t.status in ('pending', 'running', 'waiting')
    and (t._wait is not distinct from 'line') = waits and t._seq >= coalesce(seq, 0)
  order by t._seq limit 1;
end $$;

-- The earliest task whose joining a snapshot did not see, and whose review is still open.
create or replace function moonq._first_join_since(line text, seen pg_snapshot) returns bigint
language plpgsql strict as $$
begin
  return least(
    (select min(seq) from moonq._reviews where key = line and joined_by >= pg_snapshot_xmax(seen)),
    (
      select min(seq) from pg_snapshot_xip(seen) unseen,
        lateral (select seq from moonq._reviews where key = line and joined_by = unseen offset 0) r
    )
  );
end $$;

-- The task that holds a line, or else the next in it. `joined` is the earliest newcomer.
-- A retry or a late commit joins in front of the mark, so the mark is first moved back to those.
create or replace function moonq._front_of_line(
  line text, joined bigint, out seq bigint, out id uuid, out wait text
) language plpgsql as $$
declare
  old constant moonq._marks := moonq._mark('line ' || line);
  mark moonq._marks := old;
  entries constant bigint :=
    moonq._entries_read('moonq._tasks_lines') + moonq._entries_read('moonq._reviews_joins');
  front record;
begin
  mark.seen := pg_current_snapshot();
  mark.from_waiter :=
    least(coalesce(old.from_waiter, 0), joined, moonq._first_join_since(line, old.seen));
  front := moonq._first_in_line(line, false, old.from_holder);
  if front.id is null then
    front := moonq._first_in_line(line, true, mark.from_waiter);
    mark.from_waiter := coalesce(front.seq, mark.from_waiter);
  end if;
  mark.from_holder := coalesce(front.seq, old.from_holder);
  if mark.from_waiter < old.from_waiter or joined < old.from_waiter
    or mark.from_holder < old.from_holder
    or moonq._entries_read('moonq._tasks_lines') + moonq._entries_read('moonq._reviews_joins')
      > entries + 30
  then
    perform moonq._set_mark(mark);
  end if;
  seq := front.seq;
  id := front.id;
  wait := front.wait;
end $$;

-- Whether a task comes after one, directly or not, that waits for a line or may be about to.
create or replace function moonq._may_need_a_line(task uuid) returns boolean
language plpgsql as $$
begin
  return exists (
    with recursive needed (id) as (
      select task
      union
      select d.needs_id from needed n, lateral (
        select needs_id from moonq._dependencies where coalesce(task_id) = n.id
          and state in ('new', 'armed') and (n.id <> task or share > 0) offset 0
      ) d
    )
    select from needed n where (
      select t._wait = 'line' or t.status in ('error', 'cancelled')
      from moonq.tasks t where t.id = n.id
    )
  );
end $$;

-- A retried task stays behind the holder. But a holder that comes `after` it would then wait for
-- ever, so such a holder, which has not started, goes back into the line.
create or replace function moonq._unseat(holder uuid, review moonq._reviews) returns void
language plpgsql as $$
declare
  seq bigint;
begin
  update moonq.tasks set _wait = 'line' where ctid = (
    select ctid from moonq.tasks where id = holder and _wait is not distinct from 'tasks'
    for no key update skip locked
  ) returning _seq into seq;
  if found then
    perform moonq._review_join(review.key, seq);
  else
    perform moonq._review_later(review);
  end if;
end $$;

-- Gives each line to the first task in it, unless the handler of the last one has yet to stop. A
-- task that has dependencies waits for them next. Returns the lines that it gave.
create or replace function moonq._seat(waiters uuid[], out lines text[])
language plpgsql as $$
begin
  with seated as (
    update moonq.tasks t set (status, _wait) = (
      select coalesce(max('waiting'), 'pending'), max('tasks') from moonq._any_dependency(t.id)
    ) where ctid = any (array(
      select ctid from moonq.tasks w where id = any (waiters) and _wait is not distinct from 'line'
        and not exists (select from moonq._stopping s where s.serial_key = w.serial_key offset 0)
      for no key update skip locked
    )) returning id, serial_key, _wait
  ), reviewed as (
    insert into moonq._reviews (kind, key) select 'task', id from seated where _wait is not null
  )
  select array(select serial_key from seated) into lines;
end $$;

-- One statement seats them all, since starting an UPDATE costs more than several rows do.
create or replace function moonq._review_lines(reviews moonq._reviews[]) returns void
language plpgsql as $$
declare
  review moonq._reviews;
  front record;
  waiters uuid[];
  vacant moonq._reviews[];
  given text[];
begin
  foreach review in array reviews loop
    front := moonq._front_of_line(review.key, review.seq);
    if front.wait = 'line' then
      waiters := waiters || front.id;
      vacant := vacant || review;
    elsif front.wait = 'tasks' and review.seq < front.seq and moonq._may_need_a_line(front.id) then
      perform moonq._unseat(front.id, review);
    end if;
  end loop;
  given := case when waiters is not null then moonq._seat(waiters) end;
  if cardinality(given) < cardinality(waiters) then
    perform moonq._review_later(r) from unnest(vacant) r
    where r.key not in (select unnest(given))
      and not exists (select from moonq._stopping where serial_key = r.key offset 0);
  end if;
end $$;
