-- Sending signals, and seeing that none is lost. waits.sql takes them.

-- Keeps a signal for a task. Returns false if the task has finished, and so will never read it.
-- Entry point: producer
create or replace function moonq.signal(id uuid, name text, value jsonb default null)
returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  status text;
begin
  -- A delete of the task that ran meanwhile would not see the new signal, and would leave it behind
  -- for ever. This lock makes the delete wait. It does not hold up claims or outcomes.
  select t.status into status
  from moonq.tasks t
  where t.id = signal.id
  for key share;

  perform
    moonq._check_text('a signal''s name', name),
    moonq._check_size('the value', value);
  if status is null then
    raise no_data_found using message = format('moonq: there is no task %s', id);
  elsif moonq._is_finished(status) then
    return false;
  end if;

  insert into moonq._signals (task_id, name, value)
  values (id, name, coalesce(value, 'true'));

  insert into moonq._reviews (kind, key)
  values ('task', id);
  return true;
end $$;

-- Puts back the signals that these steps of the task have taken, each in its old place.
create or replace function moonq._give_back_signals(task uuid, steps text[]) returns void
language plpgsql as $$
begin
  insert into moonq._signals (task_id, name, seq, value, sent_at)
  overriding system value
  select task, signal, signal_seq, value, signal_sent_at
  from moonq._steps
  where task_id = task
    and forgotten = 0
    and name = any (steps)
    and signal_seq is not null;
end $$;

-- Words for the log about the task's unread signals, or null. Each signal is mentioned only once.
-- Entry point: worker
create or replace function moonq._mention_unread_signals(task uuid) returns text
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  unread record;
begin
  with logged as (
    update moonq._signals
    set is_logged = true
    where ctid = any (array(
      select ctid
      from moonq._signals
      where task_id = task
        and not is_logged
      for no key update skip locked
    ))
    returning name
  )
  select count(*), left(string_agg(distinct to_json(name)::text, ', '), 500) as names
  into unread
  from logged;

  return case
    when unread.count = 1 then '1 unread signal'
    when unread.count > 1 then unread.count || ' unread signals'
  end || ' at its end: ' || unread.names;
end $$;

-- A handler that waits for signals mentions the unread ones as it returns. This finds the rest, for
-- a host's log: those of tasks that ended in any other way, and those that came at the last moment.
-- Entry point: worker
create or replace function moonq._find_unread_signals()
returns table (id text, type text, message text)
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return query
  with signalled as materialized (
    select distinct task_id
    from moonq._signals
    where not is_logged
  ), ended as materialized (
    select t.id, t.type
    from signalled,
      lateral (select * from moonq.tasks t where t.id = task_id limit 1) t
    where moonq._is_finished(t.status)
    limit 1000
  )
  select e.id::text, e.type collate "default", mention
  from ended e,
    moonq._mention_unread_signals(e.id) mention
  where mention is not null;
end $$;
