-- A signal counts by when it was sent. That was not recorded, so the signals that are stored count
-- as early, as they did before.
alter table moonq._signals
  add column sent_at timestamptz not null default clock_timestamp(),
  add column is_logged boolean not null default false; -- as unread, when its task had ended

update moonq._signals s
set sent_at = t.created_at
from moonq.tasks t
where t.id = s.task_id;

-- `kind` may now also be 'wait_any' or 'restart'.
alter table moonq._steps
  add column signals text[] collate "C", -- the names that it waits for; `signal` is the one it took
  add column awaited uuid[], -- the tasks that a wait_any waits for, and then the one that answered
  add column timed_out boolean not null default false,
  add column signal_seq bigint, -- this and the next put a signal back in its place
  add column signal_sent_at timestamptz;

-- Signals that were taken before this are older than any that is stored, so their numbers are
-- below zero.
update moonq._steps
set signals = array[signal],
  timed_out = finished_at is not null and value is null,
  signal_seq = case
    when value is not null then last_write - (select max(last_write) + 1 from moonq._steps)
  end,
  signal_sent_at = case when value is not null then finished_at end
where kind = 'signal';

drop function if exists moonq._take_signal(uuid, bigint, text, text, float8);
drop function if exists moonq._is_signalled(uuid);
drop function if exists moonq._await(uuid, bigint, uuid[], text[]);

-- A step as a replay reads it.
create type moonq._replayed_step as (
  name text,
  kind text,
  value text,
  error text,
  undo text,
  which text, -- the signal or the task that answered a wait_any
  unfinished boolean,
  timed_out boolean,
  failures integer,
  backoff float8 -- the seconds until its next attempt
);
