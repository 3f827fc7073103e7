-- Lanes whose tasks another transaction keeps locked, as when somebody deletes a backlog and has
-- yet to commit.
--
-- A claim passes over a few locked tasks, and the next claim tries them again. If there are many,
-- that would cost every claim, and hold up the other lanes. So their turns go to the list 'locked',
-- which only a chore reads. There a turn's rank is the time of the chore's last look.

create or replace function moonq._set_locked_turns_aside(turns tid[]) returns void
language plpgsql as $$
begin
  update moonq._turns
  set list = 'locked', holder = '', urgency = 0, rank = 0, kind = 'lane'
  where ctid = any (array(
    select ctid
    from moonq._turns
    where ctid = any (turns) and kind in ('task', 'lane') and list is distinct from 'later'
    for update skip locked
  ));
end $$;

-- Looks through the first tasks of a turn in the list 'locked'. The caller has locked the turn.
--
-- The first task that is no longer locked gets an ordinary turn. If that is the lane's very first,
-- or the lane is empty, the 'locked' turn is deleted and `is_freed` is true.
--
-- If they are all locked, there may be free tasks further on than it has looked. So it adds another
-- 'locked' turn where it stopped, and `goes_on` is true. It adds none if the lane already has one
-- among the tasks that it looked through.
create or replace function moonq._look_at_locked_lane(
  turn_row tid, turn moonq._turns, out is_freed boolean, out goes_on boolean
) language plpgsql as $$
declare
  depth constant integer := 5000; -- about 5 ms
  lane moonq._lane;
  ahead tid[];
  free tid;
begin
  lane.place := (0, 0, turn.run_at, turn.seq);
  lane.priority := turn.priority;
  lane.type := turn.type;
  lane.queue := turn.queue;
  lane.tenant := turn.tenant;
  ahead := array(select ctid from moonq._lane_tasks(lane, null) limit depth);

  select task.ctid
  into free
  from unnest(ahead) candidate,
    lateral (select ctid from moonq.tasks where ctid = candidate for no key update skip locked) task
  limit 1;

  goes_on := false;
  if free is not null then
    perform moonq._add_turns_from(array[free]);
  elsif cardinality(ahead) = depth then
    insert into moonq._turns (list, kind, run_at, seq, priority, type, queue, tenant)
    select 'locked', 'lane', task.run_at, task._seq, priority, type, queue, turn.tenant
    from moonq.tasks task
    where task.ctid = ahead[depth] and not exists (
      select
      from moonq._turns t
      where t.list = 'locked'
        and (t.type, t.queue, t.priority, t.tenant) is not distinct from
          (turn.type, turn.queue, turn.priority, turn.tenant)
        and ((t.run_at, t.seq) > (turn.run_at, turn.seq)) is true
        and ((t.run_at, t.seq) <= (task.run_at, task._seq)) is true
    );
    goes_on := found;
  end if;

  is_freed := (ahead = '{}' or free = ahead[1]) is true;
  if is_freed then
    delete from moonq._turns where ctid = turn_row;
  else
    update moonq._turns set rank = date_part('epoch', clock_timestamp()) where ctid = turn_row;
  end if;
end $$;

-- The chore. For about 30 ms, it looks at up to `batch` turns, beginning with those that have gone
-- longest without a look.
--
-- Returns whether to run again at once, because it may have more to free, or some turn has yet to
-- get its first look. Otherwise it would advance only 5,000 tasks in each sweep, and the free tasks
-- behind a long locked backlog would wait for many sweeps.
create or replace function moonq._retry_locked_turns(batch integer, out more boolean)
language plpgsql as $$
declare
  stop_at constant timestamptz := clock_timestamp() + interval '30 ms';
  locked record;
  look record;
  has_freed boolean := false;
  has_added boolean := false;
  looked_at integer := 0;
  is_cut_short boolean;
begin
  more := false;
  for locked in
    select ctid, t as turn
    from moonq._turns t
    where list = 'locked' and holder = ''
    order by urgency, rank, run_at, seq
    limit batch
    for update skip locked
  loop
    look := moonq._look_at_locked_lane(locked.ctid, locked.turn);
    has_freed := has_freed or look.is_freed;
    has_added := has_added or look.goes_on;
    looked_at := looked_at + 1;
    is_cut_short := looked_at = batch or clock_timestamp() > stop_at;
    more := has_added or is_cut_short and (has_freed or (locked.turn).rank = 0);
    exit when is_cut_short;
  end loop;
  if looked_at > 0 then
    perform moonq._wake();
  end if;
end $$;
