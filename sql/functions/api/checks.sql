-- The checks on a new task, whether it comes by INSERT, COPY or moonq.enqueue.

-- The type of a task that was given none.
create or replace function moonq._action_in(payload jsonb) returns text
language sql immutable as $$
  select case when jsonb_typeof(payload -> 'action') = 'string' then payload ->> 'action' end
$$;

-- Refuses a bad task, and fills in what follows from a good one's columns.
--
-- Each check is called only when it is going to fail, because a call costs more than a test. A
-- payload is measured only if it could be too large: the 1,500 bytes of any uncompressed jsonb
-- print as less than 16 MB, even if they are all numbers such as 1e131071.
create or replace function moonq._check_task() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if new.type is null then
    new.type := moonq._action_in(new.payload);
  end if;

  if new.type is null then
    perform moonq._refuse('a task needs a type: give one, or put an "action" in its payload');
  elsif octet_length(new.type) not between 1 and 255 then
    perform moonq._check_text('type', new.type);
  elsif octet_length(new.queue) not between 1 and 255 then
    perform moonq._check_text('queue', new.queue);
  elsif octet_length(new.serial_key) not between 1 and 1024 then
    perform moonq._check_text('serial_key', new.serial_key, 1024);
  elsif octet_length(new.limit_key) not between 1 and 1024 then
    perform moonq._check_text('limit_key', new.limit_key, 1024);
  elsif new.max_attempts < 1 then
    perform moonq._refuse('max_attempts must be at least 1, not %s', new.max_attempts::text);
  elsif jsonb_typeof(new.meta) <> 'object' then
    perform moonq._refuse('meta must be a JSON object, not %s', jsonb_typeof(new.meta));
  elsif new.meta is not null and moonq._is_larger(new.meta, 4096) then
    perform moonq._refuse('meta is larger than 4 kB: put the rest in the payload');
  elsif not isfinite(new.run_at) then
    perform moonq._refuse('run_at must be a time, not %s', new.run_at::text);
  elsif new.status = 'running' and new._worker is null
    or new.status = 'waiting' and new._wait is null
  then
    perform moonq._refuse('a new task cannot be %s: insert it as pending', new.status);
  elsif pg_column_size(new.payload) > 1500 or pg_column_compression(new.payload) is not null then
    perform moonq._check_size('the payload', new.payload);
  end if;

  if new.serial_key is not null and new.status in ('pending', 'waiting') then
    -- It waits until a review finds it first in its line.
    new.status := 'waiting';
    new._wait := 'line';
  elsif moonq._is_finished(new.status) then
    -- It is imported history. Pruning needs its time, and may have passed that time already.
    new.finished_at := coalesce(new.finished_at, now());
    delete from moonq._pruning
    where ctid = any (array(
      select ctid from moonq._pruning where reached >= new.finished_at for update skip locked
    ));
  end if;
  return new;
end $$;

-- The condition lets a plain, valid task in without the call, which would slow a bulk INSERT by a
-- quarter. But every INSERT parses the condition anew, so it is kept small: a range is half as much
-- to parse as `between`.
create or replace trigger _check
before insert on moonq.tasks
for each row
when (
  (
    octet_length(new.type) <@ '[1, 255]'::int4range
    and octet_length(new.queue) <@ '[1, 255]'::int4range
    and (octet_length(new.limit_key) <@ '[1, 1024]'::int4range) is not false
    and pg_column_size(new.payload) <= 1500
    and pg_column_compression(new.payload) is null
    and isfinite(new.run_at)
    and new.status = 'pending'
    and new.serial_key is null
    and new.max_attempts is null
    and new.meta is null
  ) is not true
)
execute function moonq._check_task();
