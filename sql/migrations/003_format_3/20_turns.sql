-- Turns and buckets are only hints, so they are made anew from the tasks.
drop type
  moonq._reply, moonq._cursor, moonq._request, moonq._turn, moonq._lane,
  moonq._choice, moonq._started, moonq._usage
cascade;
drop table moonq._turns cascade;
drop function if exists
  moonq._became_pending, moonq._fairness_changed, moonq._free_slots, moonq._last_start,
  moonq._put_off, moonq._repair_turns, moonq._turns_in_reach, moonq._waiting_list,
  moonq._count_running, moonq._limits_of
cascade;

-- The lists that a turn can be in. Claims read the first four. See functions/turns/adding.sql.
create type moonq._list as enum (
  'plain', -- due, and of a type that isn't fair
  'arriving', -- due, of a fair type, and still without a rank
  'later', -- not due when it was written
  'fair', -- due, of a fair type, and its tenant has a rank
  'limited', -- plain, but a bucket has no room for it
  'limited_fair', -- fair, but a bucket has no room for it
  'folded', -- fair, and one of many that its tenant has; a turn of kind 'fold' stands in for it
  'locked' -- another transaction has locked its tasks
);

-- What a turn stands for.
create type moonq._turn_kind as enum (
  'task', -- the one task at its place
  'lane', -- all the tasks of its lane, from its place on
  'fold', -- a tenant's folded turns of one type, from its place on. It has no queue
  'reminder', -- a bucket that may have room. It has the bucket's type or queue, and tenant
  'limit_change' -- every bucket of a type or a queue, whatever the tenant
);

create table moonq._turns (
  -- The turn's place in its list. `run_at` and `seq` are those of its lane's first task.
  run_at timestamptz not null,
  seq bigint not null,
  rank float8 not null default 0, -- see functions/fairness/ranks.sql; 0 unless it has one
  author xid8 not null default pg_current_xact_id(), -- the transaction that wrote it
  urgency integer not null default 0, -- see _urgency; 0 in the lists that go by time alone
  list moonq._list not null,
  kind moonq._turn_kind not null,
  -- The lane.
  priority integer,
  type text collate "C",
  queue text collate "C",
  tenant text collate "C", -- '' for the tasks that have no limit_key
  holder text collate "C" not null default '' -- the name of the bucket or the fold that it is in
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
alter table moonq._turns replica identity full;
create index _turns_in_order on moonq._turns (list, holder, urgency, rank, run_at, seq);
create index _turns_by_author on moonq._turns (author);
-- Producers write only to the lists before 'fair', and so pay nothing for this one. With coalesce
-- and the plus signs, no condition suits both it and _turns_in_order.
create index _turns_of_tenant on moonq._turns (priority, tenant, (+rank), (+seq))
  where coalesce(list) >= 'fair';

insert into moonq._turns (list, kind, urgency, run_at, seq, priority, type, queue, tenant)
select
  list, 'lane', case when list = 'later' then 0 else ~priority end,
  run_at, seq, priority, type, queue, tenant
from (
  select distinct on (type, queue, priority, tenant)
    type, queue, priority, coalesce(limit_key, '') as tenant, run_at, _seq as seq,
    case
      when run_at > now() then 'later'
      when type in (select type from moonq._types where fair) then 'arriving'
      else 'plain'
    end::moonq._list as list
  from moonq.tasks
  where status = 'pending'
  order by type, queue, priority desc, tenant, run_at, _seq
) first_tasks;

-- Turns that move to _turns at commit. No row outlives its transaction.
create unlogged table moonq._deferred_turns (like moonq._turns) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
alter table moonq._deferred_turns replica identity full;
create index _deferred_turns_by_author on moonq._deferred_turns (author);

delete from moonq._buckets;
alter table moonq._buckets
  add column first_plain moonq._place, -- no later than its first 'limited' turn; null if none
  add column first_fair moonq._place; -- the same for 'limited_fair'
-- Dropping this view would drop moonq.stats, and with it any view of the application's.
create or replace view moonq._held as select type, queue, tenant from moonq._buckets where false;
alter table moonq._buckets drop column first_waiting;

-- Up to which limit the running tasks have been counted. See functions/limits/recounts.sql.
create table moonq._recounts (
  last_limit bigint not null, -- an id in _limits
  awaited_claims text[] -- that must end before the count is made; null once it has been made
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
alter table moonq._recounts replica identity full;
create index _recounts_in_order on moonq._recounts (last_limit);
