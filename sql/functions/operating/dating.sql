-- Putting tasks in order of time, without an index that every task would pay for.
--
-- The ids that moonq makes begin with the time, so the primary key has most tasks in that order
-- already. The others have a producer's own id, or an imported created_at. Each of those gets a row
-- in _misdated, with a `dated_id` that stands in for its id in every list. An action or a count by
-- filter never relies on that table.

-- How far the id of a task that is not misdated may be from its created_at.
create or replace function moonq._dating_margin() returns interval
language sql immutable as $$ select interval '186 s' $$;

-- A new task gets its row from the triggers in turns/adding.sql, which run anyway. One more trigger
-- on INSERT would slow every enqueue by a sixth.
-- Entry point: trigger
create or replace function moonq._date_task() returns trigger
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  with outdated as (
    delete from moonq._misdated where task_id = new.id
  )
  insert into moonq._misdated (task_id, dated_id)
  select new.id, moonq._id_at(new.created_at, new._seq)
  where moonq._is_misdated(new.id, new.created_at);
  return null;
end $$;

create or replace trigger _redated
after update of id, created_at on moonq.tasks
for each row execute function moonq._date_task();

-- Adds the rows that are missing after an upgrade, or after a load with triggers off.
create or replace function moonq._repair_dates() returns void
language plpgsql as $$
begin
  insert into moonq._misdated (task_id, dated_id)
  select t.id, moonq._id_at(t.created_at, t._seq)
  from moonq.tasks t
  where moonq._is_misdated(t.id, t.created_at)
    and not exists (select from moonq._misdated m where m.task_id = t.id);
end $$;

-- Where a task stands in a list. It is the id itself if the task is gone.
-- Entry point: reader
create or replace function moonq._dated_id(id uuid) returns uuid
language sql stable as $$
  select moonq._check_caller();
  select coalesce((select dated_id from moonq._misdated where task_id = id limit 1), id)
$$;

-- The lowest and highest id that a task may have if it was created in this period and is not in
-- _misdated. Null is no bound.
--
-- Nearly all random ids seem to come from the far future, so this checks a sample of those. If one
-- is missing from _misdated, tasks were loaded with triggers off, and any id may be of any period.
-- Otherwise, if there are many such ids, a walk of the primary key can leave them all out.
create or replace function moonq._ids_of_period(
  created_after timestamptz, created_before timestamptz, out lowest uuid, out highest uuid
) language plpgsql stable as $$
declare
  far_future constant uuid := moonq._id_at(now() + interval '1 year');
  enough constant integer := 1000;
  sample record;
begin
  select count(*) as size,
    count(*) filter (
      where not exists (select from moonq._misdated where task_id = id offset 0)
    ) as missing
  into sample
  from (select id from moonq.tasks where id > far_future order by id desc limit enough) highest_ids;

  if sample.missing = 0 then
    lowest := moonq._id_at(created_after - moonq._dating_margin());
    highest := least(
      moonq._id_at(created_before + moonq._dating_margin()),
      case when sample.size = enough then far_future end
    );
  end if;
end $$;
