-- Reading the tasks of a lane, and finding their turns.

-- The pending tasks of a lane in order, from its place on, without those that have expired.
create or replace function moonq._lane_tasks(lane moonq._lane, request moonq._request)
returns table (
  ctid tid, run_at timestamptz, seq bigint, is_due boolean, may_prefetch boolean, bytes float8
) language sql stable as $$
  select
    t.ctid,
    t.run_at,
    t._seq,
    t.run_at <= request.moment,
    lane.is_quick and not moonq._needs_slot(t, lane.attempts, request.safe_expiry),
    moonq._payload_bytes(t.payload)
  from moonq.tasks t
  where t.status = 'pending'
    and t.type = lane.type
    and t.queue = lane.queue
    and t.priority = lane.priority
    and coalesce(t.limit_key, '') = lane.tenant
    and (t.run_at, t._seq) >= ((lane.place).run_at, (lane.place).seq)
    and (t.expires_at <= request.moment) is not true
  order by t.run_at, t._seq
$$;

-- Whether a task must not be prefetched. If a host is lost, each task that it had prefetched loses
-- an attempt and some time. A task that expires soon, or is on its last attempt, can't afford that.
-- Nor is a suspect prefetched, which is a task that may have killed its last runner or host.
create or replace function moonq._needs_slot(
  t moonq.tasks, default_attempts integer, safe_expiry timestamptz
) returns boolean language sql immutable as $$
  select t._suspect is not null
    or (t.expires_at <= safe_expiry) is true
    or t.attempt >= coalesce(t.max_attempts, default_attempts) - 1
$$;

-- About how large a payload is, without reading it. Compression is guessed to save 16 times.
create or replace function moonq._payload_bytes(payload jsonb) returns float8
language sql stable as $$
  select pg_column_size(payload)
    * case when pg_column_compression(payload) is null then 1 else 16 end::float8
$$;

-- The turns of any list that are at the place of one task. `_turns` has no index by lane, which
-- every enqueue would pay for, so this looks wherever such a turn can be.
create or replace function moonq._turns_at(
  task_priority integer, task_tenant text, task_run_at timestamptz, task_seq bigint
) returns setof moonq._turns language sql stable as $$
  select turn.*
  from (values
    ('plain'::moonq._list, moonq._urgency(task_priority)),
    ('later', 0),
    ('arriving', moonq._urgency(task_priority))
  ) lists (list, urgency), lateral (
    select *
    from moonq._turns t
    where (t.list, t.holder, t.urgency, t.rank) = (lists.list, '', lists.urgency, 0)
      and (t.run_at, t.seq) = (task_run_at, task_seq)
    offset 0
  ) turn
  union all
  select *
  from moonq._turns
  where coalesce(list) >= 'fair'
    and (priority, tenant, +rank, +seq) = (task_priority, task_tenant, 0, task_seq)
  union all
  select *
  from moonq._turns
  where coalesce(list) >= 'fair'
    and (priority, tenant, +seq) = (task_priority, task_tenant, task_seq)
    and +rank > 0
$$;
