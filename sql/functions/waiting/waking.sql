-- Waking idle workers.
--
-- NOTIFY holds a cluster-wide lock through commit, which would put all producers in single file.
-- So they notify only when an idle worker serves their task's type. That worker says so by holding
-- advisory locks, called flags, which a producer tries to share as it commits. If it can't, it
-- notifies. If it can, no worker gets the flag until the commit is over, and a worker always looks
-- once more after getting one.
--
-- Of the idle workers that serve the same types and queues, one more lock makes one the leader.
-- Only it holds flags and answers notifications. See core/queue/wakeups.h for when it steps down.

-- The first key of every advisory lock: "moon". sql/README.md lists the second keys.
create or replace function moonq._lock_space() returns integer
language sql immutable as 'select 1836019566';

-- Flag 10 stands for any idle worker, and 11 for one that serves every type. Types share the rest,
-- so that they can't fill the server's table of locks.
create or replace function moonq._flag(type text) returns integer
language sql immutable as $$ select 1024 + (hashtext(type) & 1023) $$;

-- A session can share its own locks, so one that leads can't tell, and takes every flag as raised.
create or replace function moonq._is_raised(flag integer) returns boolean
language sql as $$
  select current_setting('moonq._leads', true) is not distinct from 'on'
    or not pg_try_advisory_xact_lock_shared(moonq._lock_space(), flag)
$$;

-- Sends the hashes of the type and the queue of each turn that this transaction has added. A hash
-- of 0, or none, stands for all.
-- Entry point: trigger
create or replace function moonq._notify_of_turns() returns void
language plpgsql as $$
begin
  perform pg_notify('moonq_wake', case when nth = 100 then ''
    else coalesce(hashtext(type), 0) || ' ' || coalesce(hashtext(queue), 0) end)
  from (
    select type, queue, row_number() over (rows current row) as nth from moonq._turns
    where +list <= 2 and author = pg_current_xact_id_if_assigned() limit 100
  ) t
  where nth = 100 or type is null or moonq._is_raised(moonq._flag(type)) or moonq._is_raised(11);
end $$;

-- Only for transactions that are about to commit: until they do, idle workers have to poll.
-- `for_all` says that there may be work which no new turn points at.
create or replace function moonq._wake(for_all boolean default false) returns void
language plpgsql as $$
declare
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  -- A prepared transaction may not notify, and would keep the locks. Polling finds its tasks.
  if current_setting('max_prepared_transactions') <> '0'
    and current_query() ~* 'prepare\s+transaction' or not moonq._is_raised(10)
  then
    return;
  end if;
  -- Serializable producers that read the turns would fail each other's commits.
  ignored := case when for_all or current_setting('transaction_isolation') = 'serializable'
    then pg_notify('moonq_wake', '') else moonq._notify_of_turns() end;
end $$;

create or replace function moonq._hashes(names text[]) returns integer[]
language sql immutable strict as $$ select array(select hashtext(unnest(names)) order by 1) $$;

-- Asks for notifications, on a listener's connection. `locks` are those that it holds, and stay
-- null unless it leads. It should ask again for those that it is `lacking`, and soon if it
-- `is_kept_out`: committing producers share one. An error may leave locks, so the session must end.
-- Entry point: worker
create or replace function moonq._arm(
  types text[], queues text[], inout locks integer[], out lacking integer[],
  out is_kept_out boolean, out type_hashes integer[], out queue_hashes integer[]
) language plpgsql as $$
declare
  lead integer;
begin
  type_hashes := moonq._hashes(types);
  queue_hashes := moonq._hashes(queues);
  lead := hashtext((type_hashes, queue_hashes)::text) | (1 << 31);
  if locks is null and not pg_try_advisory_lock(moonq._lock_space(), lead) then
    lacking := array[lead];
    return;
  elsif locks is null then
    perform set_config('moonq._own_timeout', current_setting('idle_session_timeout'), false);
    set moonq._leads = on;
    -- A leader that is frozen or cut off would keep its locks for hours. Live ones ask again.
    set idle_session_timeout = '12s';
  end if;
  select coalesce(locks, array[lead]) || array_agg(flag) filter (where is_taken),
    array_agg(flag) filter (where not is_taken),
    bool_or(not is_taken and pg_try_advisory_xact_lock_shared(moonq._lock_space(), flag))
  into locks, lacking, is_kept_out from (
    select flag, pg_try_advisory_lock(moonq._lock_space(), flag) as is_taken from (
      select 10 union select 11 where types is null union select moonq._flag(unnest(types))
      except select unnest(locks)
    ) wanted (flag) offset 0
  ) tried;
end $$;

-- Names the locks, so that the workers which lack one ask for it. If this one `has_backlog`, tasks
-- that it has no room for, every worker claims as well.
-- Entry point: worker
create or replace function moonq._disarm(locks integer[], has_backlog boolean) returns void
language plpgsql as $$
begin
  perform pg_advisory_unlock(moonq._lock_space(), unnest(locks));
  reset moonq._leads;
  perform set_config('idle_session_timeout', current_setting('moonq._own_timeout', true), false);
  perform pg_notify('moonq_wake',
    case when has_backlog then 'backlog ' else 'vacancy ' end || array_to_string(locks, ' '));
end $$;

-- The trigger's argument is its setting. Only a transaction that has left reviews looks for them.
-- Reviews that are left over are work without a turn, as is a debounced task that a claim has
-- passed over while it was locked.
create or replace function moonq._at_commit() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  for_all boolean := tg_op = 'UPDATE';
  ignored text;
begin
  if tg_table_name = '_reviews' then
    for_all := moonq._resolve_own();
  elsif tg_table_name = '_repeats' then
    perform moonq._apply_repeats();
  end if;
  ignored := moonq._wake(for_all);
  ignored := set_config(tg_argv[0], '', true);
  return null;
end $$;

-- Only row triggers can be deferred, so the condition lets the transaction's first row through
-- and no other. Rolling back to a savepoint undoes the setting together with the trigger's event.
do $$
declare
  watched record;
begin
  for watched in
    select * from (values
      ('tasks', 'insert or update of payload', 'moonq._will_wake'),
      ('_repeats', 'insert', 'moonq._will_repeat'),
      ('_reviews', 'insert', 'moonq._will_resolve')
    ) t (name, event, setting)
    where not exists (
      select from pg_trigger
      where tgrelid = ('moonq.' || name)::regclass and tgname = '_at_commit'
    )
  loop
    execute format($trigger$
      create constraint trigger _at_commit after %s on moonq.%I initially deferred for each row
      when (
        current_setting(%3$L, true) is distinct from 'on' and set_config(%3$L, 'on', true) = 'on'
      ) execute function moonq._at_commit(%3$L)
    $trigger$, watched.event, watched.name, watched.setting);
  end loop;
  -- Every other trigger is enabled by being replaced, which a constraint trigger can't be.
  for watched in
    select tgrelid::regclass as name from pg_trigger
    where tgfoid = 'moonq._at_commit'::regproc and tgenabled in ('D', 'R')
  loop
    execute format('alter table %s enable trigger _at_commit', watched.name);
  end loop;
end $$;
