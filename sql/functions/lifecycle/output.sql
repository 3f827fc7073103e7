-- A task's output: the values that its handler has emitted.
--
-- A reader that asks for the rows after its last `seq` misses none, because a task's rows commit
-- in the order of their numbers. Only the claim that holds the task adds rows, and it numbers them
-- from the last one that is committed.

create or replace function moonq._output_kept() returns integer
language sql immutable as $$ select 100000 $$;

-- Appends a JSON array of values to the output of each task. `sent_before` is how many values of
-- that claim came before the array. Values that are stored already are passed over, so a write is
-- safe to send twice, even if it has grown meanwhile.
--
-- It adds nothing for the tasks that it returns:
--   fenced  their claim has lost them
--   locked  somebody else has locked them, and waiting would hold up the others. Send these again
-- Entry point: worker
create or replace function moonq._emit(
  ids uuid[], tokens bigint[], sent_before bigint[], lists jsonb[],
  out fenced uuid[], out locked uuid[]
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment constant timestamptz := clock_timestamp();
  attempts integer[]; -- null for each task that it could not lock
  held uuid[];
begin
  -- The lock makes a cancel, a rescue or a delete wait for this write. So a reader that has seen
  -- the task finish finds all of its output, and a deleted task leaves none behind.
  select array_agg(t.attempt order by w.place), array_agg(t.id)
  into attempts, held
  from unnest(ids, tokens) with ordinality w (id, token, place)
  left join lateral (
    select id, attempt
    from moonq.tasks
    where id = w.id
      and moonq._holds(status, _token, w.token)
    for share skip locked
  ) t on true;

  with lists_held as (
    select w.*,
      coalesce(last.seq, 0) as last_seq,
      case when last.token = w.token then greatest(last.number - w.sent_before, 0) else 0 end
        as stored_already
    from unnest(ids, tokens, sent_before, lists, attempts) w (id, token, sent_before, list, attempt)
    left join lateral (
      select o.seq, o.token, o.number
      from moonq._output o
      where o.task_id = w.id
      order by o.seq desc
      limit 1
    ) last on true
    where w.attempt is not null
  ), added as (
    insert into moonq._output (task_id, seq, token, number, emitted_at, attempt, value)
    select l.id, l.last_seq + v.place - l.stored_already, l.token, l.sent_before + v.place,
      moment, l.attempt, v.value
    from lists_held l,
      jsonb_array_elements(l.list) with ordinality v (value, place)
    where v.place > l.stored_already
    on conflict do nothing -- the first copy of a write that was sent twice may still be running
    returning task_id, seq
  )
  delete from moonq._output
  where ctid = any (array(
    select oldest.ctid
    from added a,
      lateral (
        select o.ctid
        from moonq._output o
        where o.task_id = a.task_id
          and o.seq = a.seq - moonq._output_kept()
        limit 1
      ) oldest
    where a.seq > moonq._output_kept()
  ));

  perform moonq._tell_watchers(held);

  if array_position(held, null) is not null then
    select array_agg(w.id) filter (where still.holds is null),
      array_agg(w.id) filter (where still.holds)
    into fenced, locked
    from unnest(ids, tokens, attempts) w (id, token, attempt)
    left join lateral (
      select true
      from moonq.tasks
      where id = w.id
        and moonq._holds(status, _token, w.token)
      limit 1
    ) still (holds) on true
    where w.attempt is null;
  end if;
end $$;

-- What a task has emitted after that `seq`, in order: all of it, or the first `max_rows`.
-- Entry point: producer reader
create or replace function moonq.output(
  id uuid, after bigint default 0, max_rows integer default null
) returns table (seq bigint, attempt integer, value jsonb, emitted_at timestamptz)
language plpgsql stable as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return query
  select o.seq, o.attempt, o.value, o.emitted_at
  from moonq._output o
  where o.task_id = id
    and o.seq > coalesce(after, 0)
  order by o.seq
  limit max_rows;
end $$;
