-- Rows on which a chore fails, because an application's trigger or constraint refuses the change.
-- The chore goes on with the other rows, and tries that one again after longer and longer pauses.

-- What an error is about, by its SQLSTATE. core/queue/schema.c has a copy, held equal by a spec.
--   transient   the moment: locks, resources or the connection. The same statement may work later
--   broken      the schema: a trigger that can't run, or a missing privilege. No task is at fault
--   refusal     one row, which a constraint or a trigger will not have
create or replace function moonq._error_kind(code text) returns text
language sql immutable as $$
  select case
    when left(code, 2) in ('08', '25', '40', '53', '57', '58') or code = '55P03' then 'transient'
    when left(code, 2) = '42' then 'broken'
    else 'refusal'
  end
$$;

-- Whether an error is the fault of one row, and so may be charged to that row's task.
create or replace function moonq._is_refusal(code text) returns boolean
language sql immutable as $$ select moonq._error_kind(code) = 'refusal' $$;

-- What to do about a refusal. The codes are those of a foreign key, and of a table or a function
-- that was not found.
create or replace function moonq._remedy_for_refusal(code text) returns text
language sql immutable as $$
  select case
    when code = '23503' then 'Make the foreign key ON DELETE CASCADE or ON DELETE SET NULL.'
    when code in ('42P01', '42883')
      then 'In the trigger, name it with its schema, or give the function a search_path.'
    else 'Change the trigger or constraint on moonq.tasks so that it allows this.'
  end
$$;

-- A message about bad data quotes the value, which may be a part of a payload, and these messages
-- reach logs. 22023 is moonq's own refusal of an argument. mq_error_hide_values does the same in C.
create or replace function moonq._without_values(code text, message text) returns text
language sql immutable as $$
  select case
    when left(code, 2) = '22' and code <> '22023' then regexp_replace(message, '".*', '"..."')
    else message
  end
$$;

-- Records a refusal, and warns of the first of its kind. Returns when to try the row again.
create or replace function moonq._note_refusal(chore text, subject text, code text, message text)
returns timestamptz language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
  next_try timestamptz;
begin
  message := moonq._without_values(code, message);
  perform from moonq._refusals r
  where (r.chore, r.code) = (_note_refusal.chore, _note_refusal.code) limit 1;
  if not found then
    raise warning 'moonq: the database refused to % %: %. Other tasks are not affected. %',
      chore, subject, message, moonq._remedy_for_refusal(code);
  end if;
  insert into moonq._refusals as r (chore, subject, code, message, since, retry_at)
  values (chore, subject, code, message, moment, moment + '10 seconds')
  on conflict on constraint _refusals_pkey do update
  set code = excluded.code, message = excluded.message,
    retry_at = excluded.retry_at + least(moment - r.since, '1 hour')
  returning retry_at into next_try;
  return next_try;
end $$;

create or replace function moonq._is_put_off(chore text, subject text) returns boolean
language plpgsql stable as $$
begin
  return exists (
    -- Only the condition on the subject is in a form that an index can use.
    select
    from moonq._refusals r
    where r.subject = _is_put_off.subject
      and r.chore || '' = _is_put_off.chore
      and now() - r.retry_at < '0'
  );
end $$;

create or replace function moonq._is_put_off(chore text, task uuid) returns boolean
language sql stable as $$ select moonq._is_put_off(chore, task::text) $$;

-- An application's deferred constraints would fail the whole commit, so this checks them early.
create or replace function moonq._check_constraints() returns void
language plpgsql as $$
begin
  set constraints all immediate;
  set constraints all deferred;
end $$;
