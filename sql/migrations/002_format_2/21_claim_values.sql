-- The values that the functions of a claim pass to each other.

-- What a claim asks for.
create type moonq._request as (
  worker bigint, token bigint,
  types text[] collate "C", attempts integer[], quick_types text[] collate "C",
  queues text[] collate "C",
  moment timestamptz, -- tasks are due as of this
  safe_expiry timestamptz, -- a task that expires later would outlast the loss of its worker
  slots integer, -- how many more tasks can start at once
  bytes bigint, -- how many more of payloads the reply may have
  ignored tid[] -- turns that are locked, or whose task is
);

-- What a worker keeps between claims, without looking inside.
create type moonq._cursor as (
  valid_for bigint, -- a hash of what it serves, and of the server that it was made on
  next_xid xid8, unseen_xids xid8[], -- the transactions whose turns it has yet to read
  known tid[], -- every turn that it serves and that comes before its list's floor
  floors moonq._place[], -- one for each of lists 0 to 2; null when it knows the whole list
  rank float8, -- of the fair tenant whose turn it last was
  fair_lead float8, -- fair starts less plain ones, while both had a backlog
  prefetched integer -- by the last claim, beyond its slots
);

-- What a claim answers: see _take. core/queue/claim.c reads it.
create type moonq._reply as (cursor moonq._cursor, records bytea, more boolean, next_due_in float8);

create type moonq._turn as (
  ctid tid, list bigint, place moonq._place,
  priority integer, type text collate "C", queue text collate "C", tenant text collate "C"
);

create type moonq._lane as (
  place moonq._place,
  priority integer, type text collate "C", queue text collate "C", tenant text collate "C",
  turns tid[],
  attempts integer, -- the handler's max_attempts
  is_quick boolean, -- whether its tasks may be prefetched
  weight integer, -- its tenant's; null until it has been ranked
  room integer, -- how many its limits let start; null if it has none
  waiting_list bigint -- where it has to wait for them, if it does
);

-- The tasks that a claim could start next, in order. The arrays run in step.
create type moonq._choice as (
  tasks tid[], lanes integer[], may_prefetch boolean[],
  bytes float8, -- of all their payloads
  is_last boolean[] -- whether its lane was read no further
);

-- The tasks that were started, with their numbers in the choice.
create type moonq._started as (
  records bytea, ids uuid[], nths integer[], tasks tid[],
  is_limited boolean -- whether a limit counts any of them
);

-- A bucket, as a claim works with it.
create type moonq._usage as (
  bucket moonq._buckets, ctid tid,
  lanes integer[], -- the claim's that it counts
  room integer, opens_at timestamptz, -- when a rate next lets more start
  period interval, -- the longest of its rates'
  has_concurrency boolean
);
