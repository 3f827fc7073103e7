-- A backlog in one lane that has no limit: one statement scans it, and locks and starts its tasks.

-- Starts the lane's first tasks, none of them beyond the `horizon`, and moves the lane's place on to
-- the last of them. `is_full` is as in moonq._round.
--
-- If any of them is locked, gone or refused, or if they are too large for one reply, it does nothing
-- and leaves `records` null. The round then goes on as if it had several lanes.
create or replace function moonq._start_from_lane(
  inout lane moonq._lane, horizon moonq._place, request moonq._request,
  out records bytea, out started integer, out is_full boolean
) language plpgsql set client_encoding = 'SQL_ASCII' as $$
declare
  last_started moonq._place;
  are_all boolean;
begin
  with ahead as (
    select
      array_agg(ctid) as tasks,
      coalesce(array_position(array_agg(may_prefetch), false) - 1, count(*)) as prefetchable,
      sum(bytes) as bytes
    from (select * from moonq._lane_tasks(lane, request) where is_due limit request.reach) due
    where (
      (moonq._urgency(lane.priority), 0, run_at, seq)
        > (horizon.urgency, horizon.rank, horizon.run_at, horizon.seq)
    ) is not true
  ), chosen as materialized (
    select
      tasks[:least(greatest(prefetchable, request.slots), request.wanted)] as tasks,
      cardinality(tasks) > greatest(prefetchable, request.slots) as next_needs_slot
    from ahead
    where bytes <= request.bytes
  ), locked as materialized (
    -- Scanning the lane again costs less than finding each task by its ctid.
    select array_agg(ctid) as tasks, string_agg(record, '') as records
    from (
      select t.ctid, moonq._record_of(t, lane.attempts, false, request) as record
      from moonq.tasks t
      where t.status = 'pending'
        and (t.type, t.queue, t.priority) = (lane.type, lane.queue, lane.priority)
        and coalesce(t.limit_key, '') = lane.tenant
        and (t.run_at, t._seq) >= ((lane.place).run_at, (lane.place).seq)
        and (t.expires_at <= request.moment) is not true
      order by t.run_at, t._seq
      limit coalesce((select cardinality(tasks) from chosen), 0)
      for no key update nowait
    ) in_order
  ), running as (
    update moonq.tasks t
    set status = 'running',
      attempt = moonq._next_attempt(t.attempt),
      -- Read after the snapshot is taken, so it is later than the end of any task that they
      -- waited for. The subquery gives them all the same time.
      started_at = (select clock_timestamp()),
      _max_attempts = coalesce(t.max_attempts, lane.attempts),
      _worker = request.worker,
      _token = request.token,
      _limited = false
    where t.ctid = any ((select tasks from locked)::tid[])
    returning true
  )
  select
    locked.records,
    cardinality(chosen.tasks),
    chosen.next_needs_slot,
    locked.tasks = chosen.tasks and cardinality(chosen.tasks) = (select count(*) from running),
    last.run_at,
    last._seq
  into records, started, is_full, are_all, last_started.run_at, last_started.seq
  from chosen, locked, moonq.tasks last
  where last.ctid = chosen.tasks[cardinality(chosen.tasks)];

  if are_all is not true then
    -- The handler below catches this, which rolls back the tasks that did start.
    raise 'only some of the tasks could start';
  end if;
  lane.place.run_at := last_started.run_at;
  lane.place.seq := last_started.seq;
exception
  when lock_not_available then
    records := null;
  when others then
    if not moonq._is_refusal(sqlstate) then
      raise;
    end if;
    records := null;
end $$;

-- Adds more of the lane's turns to those that the round will delete. It looks just beyond the
-- `horizon`, and only if the front already had many turns of this lane.
--
-- A backlog whose tasks were enqueued one at a time has a turn for each. The one turn that this
-- round leaves will cover them all, so the others are spare. Deleting a spare turn now costs a
-- third as much as sorting it in a later round.
create or replace function moonq._with_spare_turns(inout lane moonq._lane, horizon moonq._place)
language plpgsql as $$
begin
  if cardinality(lane.turns) < 100 or horizon is null then
    return;
  end if;
  lane.turns := lane.turns || array(
    select ctid
    from (
      select ctid, kind, priority, type, queue, tenant
      from moonq._turns
      where (list, holder) = ('plain', '')
        and (urgency, rank, run_at, seq)
          >= (horizon.urgency, horizon.rank, horizon.run_at, horizon.seq)
      order by urgency, rank, run_at, seq
      limit 4 * cardinality(lane.turns)
    ) next_turns
    where (priority, type, queue, tenant) = (lane.priority, lane.type, lane.queue, lane.tenant)
      and kind in ('task', 'lane')
  );
end $$;
