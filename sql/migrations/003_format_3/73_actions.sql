-- An action that has been asked about: see functions/operating/actions.sql.
create table moonq._actions (
  id uuid primary key default gen_random_uuid(),
  name text collate "C" not null,
  filter jsonb not null, -- what a task must still match when its turn comes
  settings jsonb not null,
  subject jsonb not null, -- for the journal
  is_by_id boolean not null,
  is_erasure boolean not null, -- whether it is a delete that names a customer or its tasks
  asked_at timestamptz not null default clock_timestamp(),
  matching bigint not null,
  entry bigint, -- in the journal, once it is confirmed
  reached bigint not null default 0, -- how many of the matching tasks it has dealt with
  tally jsonb not null, -- counts of what it has done and passed over
  first_copy uuid, -- of a rerun
  is_finished boolean not null default false
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index _actions_by_time on moonq._actions (asked_at);

-- The tasks that an action has yet to deal with, a transaction's worth in each row.
create table moonq._action_batches (
  action_id uuid not null,
  nth integer not null, -- of its first task
  ids uuid[] not null,
  primary key (action_id, nth)
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
-- Ids hardly compress, and trying would double the time that a question takes.
alter table moonq._action_batches alter ids set storage external;

-- The descendants and follow-ups that were counted with those tasks.
create table moonq._action_relatives (
  action_id uuid not null,
  task_id uuid not null,
  is_changed boolean not null default false,
  primary key (action_id, task_id)
) with (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 500,
  vacuum_index_cleanup = on, vacuum_truncate = off
);

create index _journal_with_keys on moonq._journal (id)
  where subject ?| '{limit_key, serial_key, error}';

-- The copy of a child holds its parent's data, and is erased with that parent.
insert into moonq._origins (task_id, kind, origin_id)
select copy.task_id, 'copied child', original.parent_id
from moonq._origins copy
join moonq.tasks original on original.id = copy.origin_id
where copy.kind = 'rerun'
  and original.parent_id is not null;

drop function if exists
  moonq._apply, moonq._erase, moonq._list_matching, moonq._lock_for,
  moonq._parents, moonq._preview, moonq.delete;
