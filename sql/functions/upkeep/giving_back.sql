-- Ending the attempts of a whole worker, or of a whole claim.

-- Gives `verdict` to the running tasks of one claim, or of the whole worker if `token` is null.
-- Returns how many it moved. It leaves for the next call the tasks that somebody has locked, and
-- those that would not fit into a statement_timeout.
create or replace function moonq._end_attempts(worker bigint, token bigint, verdict text)
returns integer
language plpgsql as $$
declare
  began constant timestamptz := clock_timestamp();
  batch integer := moonq._first_batch(null); -- null, for all at once, if there is no timeout
  places tid[];
  moved integer := 0;
begin
  loop
    places := array(
      select ctid
      from moonq.tasks
      where status = 'running'
        and _worker = worker
        and (token is null or _token = token)
        and not moonq._is_put_off('rescue', id)
      limit batch
      for no key update skip locked
    );
    exit when places = '{}';
    moved := moved + case verdict
      when 'lost' then moonq._do_around_refusals('rescue', places, batch)
      else cardinality(moonq._give_verdict(places, verdict))
    end;
    exit when cardinality(places) is distinct from batch or moonq._is_out_of_time(began);
    batch := 2 * batch;
  end loop;

  -- Nobody will report that the cancelled attempts among them have stopped, so take them to have.
  perform moonq._reject_outcomes(array_agg(s.task_id), array_agg(s.token))
  from moonq._stopping s
  where s.worker = _end_attempts.worker
    and (s.token = _end_attempts.token) is not false;
  return moved;
end $$;

-- Undoes a claim whose reply was lost. If the claim has landed, its tasks are given back. If it is
-- still on its way, `void_token` makes it fail when it arrives.
--
-- Returns false if it has to be called again: a task was locked, or the worker has no lease in
-- which to note the token.
-- Entry point: worker
create or replace function moonq._refund(worker bigint, token bigint) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  is_noted boolean;
begin
  -- A claim through the Lua module begins its own lease, whose id is its token. Until it commits
  -- there is no row to lock or to note the token in, so put one in its way. If the claim's INSERT
  -- came first, this one waits for it.
  insert into moonq._workers (id, name, is_host, types, lease, expires_at)
  select worker, 'a voided claim', false, '{}', '1 minute', clock_timestamp() + '1 minute'
  where worker = token
  on conflict (id) do nothing;

  -- Wait for the claim if it is landing right now: see `_check_lease`.
  perform from moonq._workers
  where id = worker
  for update;

  update moonq._workers
  set void_token = greatest(void_token, token)
  where id = worker;
  is_noted := found;

  perform moonq._end_attempts(worker, token, 'unstarted');
  return is_noted and not exists (
    select
    from moonq.tasks
    where status = 'running'
      and _worker = worker
      and _token = token
  );
end $$;

-- Gives back a worker's tasks, unless the caller knows that it `holds_nothing`, and ends its lease.
-- If a task can't be given back now, the lease stays, so that the task is rescued when it lapses.
-- Entry point: worker
create or replace function moonq._leave(worker bigint, holds_nothing boolean) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  if not holds_nothing then
    -- Wait for any claim that is landing right now: see `_check_lease`.
    perform from moonq._workers
    where id = worker
    for update;

    perform moonq._end_attempts(worker, null, 'release');
  end if;

  delete from moonq._workers
  where id = worker
    and (
      holds_nothing
      or not exists (select from moonq.tasks where status = 'running' and _worker = worker)
    );
end $$;
