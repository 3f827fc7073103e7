-- Waking workers, on the channel moonq_wake. core/queue/wakeups.c reads these payloads:
--
--   TYPE QUEUE       there is a task, whose type and queue have these hashes. 0 stands for any
--   (nothing)        there may be tasks of any type
--   awaited          an outcome has freed tasks, whose claim should not wait
--   watched ID       somebody waits for this task, so its claim and its outcome should not wait
--   held TYPE        the type has a new hold, so its prefetched tasks should be given back
--   vacancy KEYS     a leader has given up these locks
--   backlog KEYS     the same, and it leaves due tasks that it has no room for
--   crowded          the leader that is stepping down was polling

-- A prepared transaction may not notify, and would keep the flags that it shared. Polling finds
-- its tasks. This is volatile, as current_query is: otherwise it would not be inlined, and every
-- commit would parse and plan it.
create or replace function moonq._may_notify() returns boolean
language sql as $$
  select current_setting('max_prepared_transactions') = '0'
    or (current_query() ~* e'prepare\\s+transaction') is not true
$$;

create or replace function moonq._notify_of(type text, queue text) returns void
language sql as $$
  select pg_notify('moonq_wake',
    coalesce(hashtext(type), 0)::text || ' ' || coalesce(hashtext(queue), 0)::text)
$$;

-- Notifies of the turns that this transaction has added. If those are many, it reads no further,
-- and wakes every leader.
-- Entry point: trigger
create or replace function moonq._notify_of_turns() returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  many constant integer := 100;
  seen integer := 0;
  turn record;
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  for turn in
    select type, queue
    from moonq._turns
    where author = pg_current_xact_id_if_assigned() and length(holder) = 0
    limit many
  loop
    seen := seen + 1;
    if seen = many then
      notify moonq_wake;
    elsif turn.type is null or moonq._is_wanted(turn.type) then
      ignored := moonq._notify_of(turn.type, turn.queue);
    end if;
  end loop;
end $$;

-- Only for transactions that are about to commit: until they do, idle workers have to poll.
-- `for_all` says that there may be work which no new turn points at.
create or replace function moonq._wake(for_all boolean default false) returns void
language plpgsql as $$
declare
  ignored text;
begin
  if not (moonq._may_notify() and moonq._is_raised(moonq._idle_flag())) then
    return;
  end if;
  -- Serializable producers that read the turns would fail each other's commits.
  if for_all or current_setting('transaction_isolation') = 'serializable' then
    notify moonq_wake;
  else
    ignored := moonq._notify_of_turns();
  end if;
end $$;

-- For an outcome that has freed tasks: the next of a line, a dependant, a child. New tasks can wait
-- a few milliseconds for a loaded worker's next claim, but a chain of these would at every link.
create or replace function moonq._hurry() returns void
language plpgsql as $$
begin
  if moonq._may_notify()
    and (moonq._is_raised(moonq._idle_flag()) or moonq._is_raised(moonq._polling_flag()))
  then
    notify moonq_wake, 'awaited';
  end if;
end $$;
