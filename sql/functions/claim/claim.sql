-- A claim: pending -> running. sql/README.md follows one through example rows.

-- This is a procedure so that it can commit before it sends its reply. A client that stops reading
-- in the middle of a large reply then holds no locks.
--
-- A host has a lease already, and passes null for `lease`. A claim through the Lua module passes
-- the length of a new lease, which is begun here, and ended again if no task was found.
-- Entry point: worker
create or replace procedure moonq._claim(
  worker bigint, token bigint, types text[], attempts integer[], quick_types text[], queues text[],
  slots integer, wanted integer, name text, lease float8, cursor moonq._cursor,
  out reply moonq._reply
) language plpgsql as $$
begin
  if current_setting('transaction_isolation') <> 'read committed' then
    commit;
    set transaction isolation level read committed;
  end if;
  if lease is not null then
    perform moonq._beat(worker, name, false, types, queues, null, null, lease);
  end if;
  reply := moonq._take(
    (
      worker, token, types, attempts, quick_types, queues, slots, wanted,
      -- The most bytes of payloads in a reply, and then the fields that the claim fills in.
      4 * 1024 * 1024, null, null, null, 0, null
    ),
    cursor
  );
  if lease is not null and reply.records is null then
    perform moonq._leave(worker, true);
  end if;
  commit;
end $$;

-- Starts the first tasks that the worker serves, and returns them as `records`. `more` says that
-- further tasks may be due now. `next_due_in` is the seconds until the next that is known to fall
-- due.
-- Entry point: worker
create or replace function moonq._take(
  request moonq._request, inout cursor moonq._cursor,
  out records bytea, out more boolean, out next_due_in float8
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  next_review timestamptz;
  had_kept_up boolean;
  has_others boolean;
  news record;
  rounds record;
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  ignored := moonq._announce_claim();
  -- Waiting tasks that have become free to go get their turns first, so that they can start now.
  next_review := moonq._resolve_due(moonq._side_batch(100));

  request.moment := clock_timestamp();
  cursor := moonq._check_cursor(cursor, request);
  had_kept_up := cursor.plain is null;
  news := moonq._catch_up(cursor, request);
  cursor := news.cursor;

  has_others := moonq._has_other_turns(cursor, request.moment);
  -- The short way is safe only if the new turns are all that there is to do, and each has a slot.
  -- Otherwise their tasks could overtake others.
  if had_kept_up
    and news.are_lone_tasks
    and cardinality((cursor.plain).known) <= request.slots
    and not has_others
  then
    request.safe_expiry := moonq._hold_lease(request);
    records := moonq._start_lone_tasks((cursor.plain).known, request);
  end if;

  more := false;
  if records is not null then
    cursor.plain := null;
  elsif has_others or not cursor.plain is null then
    rounds := moonq._take_in_rounds(request, cursor);
    cursor := rounds.cursor;
    records := rounds.records;
    more := rounds.more;
  end if;

  if octet_length(records) > 64 * 1024 and cursor.keeps_memory is not true then
    perform moonq._keep_freed_memory(request.bytes);
    cursor.keeps_memory := true;
  end if;
  cursor.last_claim := pg_current_xact_id_if_assigned();
  next_due_in := date_part('epoch', least(cursor.next_due_at, next_review))
    - date_part('epoch', clock_timestamp());
end $$;

-- Raises unless the worker's lease is live, and keeps it from being ended until the claim commits.
--
-- Returns the request's `safe_expiry`. If this worker is lost, its tasks will have been rescued
-- well before that time. So a task that expires later is safe to prefetch.
create or replace function moonq._hold_lease(request moonq._request) returns timestamptz
language sql as $$
  select request.moment
    + greatest(10 * moonq._check_lease(request.worker, request.token), '5 minutes')
$$;

-- A reply is copied by each function that passes it on. glibc gives the memory of large copies back
-- to the kernel, and faulting it in again takes a fifth of a drain's claims. But a process that has
-- once freed a larger block keeps up to twice its size: see M_MMAP_THRESHOLD in mallopt(3).
create or replace function moonq._keep_freed_memory(bytes bigint) returns void
language plpgsql as $$
begin
  perform repeat(repeat(' ', 1024), (bytes / 1024)::integer);
end $$;
