-- The shortest claim: a worker that keeps up finds only a few new turns, each of which names one
-- task. There is nothing to merge, to count or to leave behind.

-- Starts the tasks that these turns name, and deletes the turns. If any task is limited, large,
-- locked or gone, or a user's trigger refuses it, this does nothing and returns null. The claim
-- then takes the long way.
create or replace function moonq._start_lone_tasks(turns tid[], request moonq._request)
returns bytea language plpgsql set client_encoding = 'SQL_ASCII' as $$
declare
  moment constant timestamptz := clock_timestamp();
  started record;
  ignored tid[];
begin
  with turn as materialized (
    select *, request.attempts[array_position(request.types, type)] as attempts
    from moonq._turns
    where ctid = any (turns)
    order by urgency, run_at, seq
  ), locked as (
    select task.*
    from turn, lateral (
      select t.ctid, turn.attempts, moonq._record_of(t, turn.attempts, false, request) as record
      from moonq.tasks t
      where t.status = 'pending'
        and (t.type, t.queue, t.priority) = (turn.type, turn.queue, turn.priority)
        and (coalesce(t.limit_key, ''), t.run_at, t._seq) = (turn.tenant, turn.run_at, turn.seq)
        and (t.expires_at <= request.moment) is not true
        and moonq._payload_bytes(t.payload) <= request.bytes / cardinality(turns)
      for no key update skip locked
    ) task
    where not exists (select from turn, moonq._any_limit(turn.type, turn.queue))
  ), running as (
    update moonq.tasks t
    set status = 'running',
      attempt = moonq._next_attempt(t.attempt),
      started_at = moment,
      _max_attempts = coalesce(t.max_attempts, locked.attempts),
      _worker = request.worker,
      _token = request.token,
      _limited = false
    from locked
    where t.ctid = locked.ctid
    returning locked.record
  )
  select string_agg(record, '') as records, count(*) = (select count(*) from turn) as are_all
  into started
  from running;

  if started.records is null then
    return null;
  elsif not started.are_all then
    -- The handler below catches this, which rolls back the tasks that did start.
    raise 'only some of the tasks could start';
  end if;
  ignored := moonq._drop_turns(turns);
  return started.records;
exception when others then
  if not moonq._is_refusal(sqlstate) then
    raise;
  end if;
  return null;
end $$;
