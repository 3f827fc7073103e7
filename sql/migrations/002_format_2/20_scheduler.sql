-- Turns replace the parking of tasks. See functions/claim/turns.sql.
drop table moonq._backlogs, moonq._tenant_reviews;
drop type moonq._level, moonq._lane, moonq._position cascade;
drop function if exists moonq._notes, moonq._park, moonq._park_refused, moonq._refuse_ahead,
  moonq._park_backlogs, moonq._unpark_tenant, moonq._unpark, moonq._start, moonq._lane_heads,
  moonq._most_passed, moonq._back, moonq._limits_on, moonq._bucket, moonq._count_running,
  moonq._room, moonq._last_start, moonq._opens_at, moonq._admit, moonq._count_starts,
  moonq._limits_changed, moonq._vacate, moonq._turn_away, moonq._take_back, moonq._expire,
  moonq._adopt_finished, moonq._beat, moonq._check_lease, moonq._wake, moonq._arm, moonq._disarm;
drop procedure if exists moonq._sweep;

drop index moonq._tasks_pending, moonq._tasks_limited, moonq._tasks_back;
update moonq.tasks set status = 'pending', _wait = null
where status = 'waiting' and _wait = 'limit';
create index _tasks_pending
  on moonq.tasks (type, queue, priority desc, coalesce(limit_key, ''), run_at, _seq)
  where status = 'pending';

create table moonq._turns (
  list bigint not null, -- 0: ready; 1: ready and fair; 2: for later; else a bucket's waiting list
  -- The order within the list. `run_at` and `seq` are also where the lane's tasks begin.
  urgency integer not null, -- ~priority, so that the highest sorts first; 0 in the list for later
  rank float8 not null default 0, -- a fair tenant's starts over its weight; else 0
  run_at timestamptz not null,
  seq bigint not null default 0,
  author xid8 not null default pg_current_xact_id(),
  -- The lane. A row without a priority is a reminder to look at a bucket's waiting lists.
  priority integer,
  type text collate "C",
  queue text collate "C",
  tenant text collate "C" -- '' for the tasks that have no limit_key
);
alter table moonq._turns replica identity full;
create index _turns_in_order on moonq._turns (list, urgency, rank, run_at, seq);
-- With the plus signs, no condition suits both one of these and _turns_in_order.
create index _turns_by_author on moonq._turns (author) where +list <= 2;
create index _turns_of_tenant on moonq._turns (tenant, priority, (+rank)) where +rank > 0;

create type moonq._place as (urgency integer, rank float8, run_at timestamptz, seq bigint);

-- What one limit counts: a type or a queue, in all or for one tenant. See functions/limits/.
create table moonq._buckets (
  name text collate "C" not null,
  saved_at timestamptz not null, -- in the key, so that a lookup meets the live row before dead ones
  type text collate "C",
  queue text collate "C",
  tenant text collate "C", -- null: all of them
  running uuid[] not null, -- includes every task that counts against its concurrency
  first_waiting moonq._place[] not null, -- of its plain list and its fair one; null if empty
  reminder_at timestamptz,
  expires_at timestamptz not null,
  primary key (name, saved_at)
);
create index _buckets_expiring on moonq._buckets (expires_at);

create table moonq._weights (
  tenant text collate "C" primary key,
  weight integer not null
);

alter table moonq._limits drop constraint _limits_pkey, add primary key (id);
create index _limits_by_target on moonq._limits (scope, name, coalesce(limit_key, ''));

alter table moonq._turns set (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
alter table moonq._buckets set (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
