-- The values that the functions of a claim pass to each other.

-- What a claim asks for, and how much of that is left.
create type moonq._request as (
  worker bigint,
  token bigint,
  types text[] collate "C",
  attempts integer[], -- each type's default for max_attempts
  quick_types text[] collate "C", -- those that may be prefetched
  queues text[] collate "C", -- null: all of them
  slots integer, -- how many more tasks can start at once
  wanted integer, -- those, and the ones to prefetch
  bytes bigint, -- how many more of payloads the reply may have
  moment timestamptz, -- tasks are due as of this
  safe_expiry timestamptz, -- a task that expires later would outlast the loss of its worker
  reach integer, -- how many turns, and how many tasks, the next round looks at
  locked_tasks integer, -- how many it has found locked by others
  passed_turns tid[] -- left alone for the rest of the claim: they are locked, or their task is
);

-- A part of a list, with both of its ends.
create type moonq._stretch as (first moonq._place, last moonq._place);

-- Where the turns of one list are, for one worker. Both fields are null if it has none.
create type moonq._bookmark as (
  known tid[],
  unread moonq._stretch[] -- where all the others are, in order of `first`
);

-- How far the fair tenants of one priority have come.
create type moonq._standing as (
  priority integer,
  rank float8, -- of the tenant who was last at the front
  seen_at timestamptz, -- when that was
  fair_lead float8 -- fair starts less plain ones, while both had a backlog
);

-- What a worker keeps between claims, without looking inside. See functions/turns/cursor.sql.
create type moonq._cursor as (
  valid_for bigint, -- a hash of what it serves, and of the server that it was made on
  made_at timestamptz,
  reading_time float8, -- the seconds that it has spent on its unread stretches
  seen pg_snapshot, -- the transactions whose turns its bookmarks cover
  last_claim xid8, -- one more that they don't cover, whatever `seen` says
  plain moonq._bookmark,
  fair moonq._bookmark,
  arriving moonq._bookmark,
  later moonq._bookmark,
  next_due_at timestamptz, -- no turn in `later` is due before this
  standings moonq._standing[], -- the most recent first
  prefetched integer, -- by the last claim, beyond its slots
  keeps_memory boolean -- see _keep_freed_memory
);

-- What a claim answers: see _take. core/queue/claim.c reads it.
create type moonq._reply as (cursor moonq._cursor, records bytea, more boolean, next_due_in float8);

-- The start of a list, which is what one round works on.
create type moonq._front as (
  list moonq._list, -- null if the list is empty
  first moonq._place,
  turns tid[], -- null if more of the list has to be read first
  horizon moonq._place, -- other turns may come from here on; null if there are none
  is_reminder boolean, -- whether its first turn is one
  reading_time float8
);

create type moonq._lane as (
  place moonq._place,
  priority integer,
  type text collate "C",
  queue text collate "C",
  tenant text collate "C",
  turns tid[], -- that the round has read, and will replace
  is_fold boolean, -- it has no tasks, and only keeps the place of its tenant's folded lanes
  is_fair boolean,
  is_limited boolean, -- whether its type or queue has any limit, or is paused
  is_quick boolean, -- whether its tasks may be prefetched
  attempts integer, -- the handler's max_attempts
  weight integer, -- its tenant's; null until it has been ranked
  fold_at moonq._place, -- where its tenant's folded lanes of the same type begin, if any
  room integer, -- how many its limits let start; null if none applies
  holder text collate "C", -- the bucket that it has to wait for, if any
  has_locked_tasks boolean, -- that the round had to pass over
  is_crowded boolean -- its next turn goes into its tenant's fold
);

-- The tasks that a round could start next, in order. The arrays run in step.
create type moonq._choice as (
  tasks tid[],
  lanes integer[],
  may_prefetch boolean[],
  bytes float8 -- of all their payloads
);

-- The chosen tasks that were started. The arrays run in step.
create type moonq._started as (
  records bytea,
  ids uuid[],
  lanes integer[],
  tried integer -- how many of the chosen tasks were started or passed over
);

-- What a round has done.
create type moonq._round as (
  records bytea,
  started integer, -- null if the round only moved turns, and tried no task
  locked_tasks integer,
  passed_turns tid[],
  is_full boolean, -- the next task can't be prefetched, and has no slot
  used_turns integer, -- how many of a plain front's turns it has replaced; null for other lists
  has_added boolean -- any turn or reminder
);

-- A bucket, as a claim works with it.
create type moonq._usage as (
  bucket moonq._buckets,
  saved_as tid, -- its row, if it has one
  lanes integer[], -- the numbers of the round's lanes that it counts
  room integer,
  opens_at timestamptz, -- when a rate next lets more start
  period interval, -- the longest of its rates'
  has_concurrency boolean,
  needs_recount boolean -- a limit is so new that some running tasks may be missing
);
