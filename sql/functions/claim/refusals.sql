-- A user's trigger or constraint may refuse to let a task start. That must not hold up other tasks.

-- Moves a refused task's run_at to `next_try`, so that claims stop meeting it.
--
-- For its first ten seconds of refusals this does nothing, and each claim tries the task again.
-- `_note_refusal` gives a `next_try` that is ten seconds away plus the time since the first
-- refusal, which is why the test is for 20 seconds. If this update is refused too, the task stays
-- where it is.
create or replace function moonq._put_off(task tid, next_try timestamptz, problem text)
returns void language plpgsql as $$
begin
  update moonq.tasks
  set run_at = next_try,
    _scheduled_at = coalesce(_scheduled_at, run_at),
    error = 'it could not be claimed: ' || problem
  where next_try > clock_timestamp() + interval '20 seconds'
    and ctid = (select ctid from moonq.tasks where ctid = task for no key update skip locked);
exception when others then
  return;
end $$;

-- What `_start` does after a refusal, which does not say which task was at fault. It tries each
-- half of the range apart, and so on, until that task is alone. All the others start.
create or replace function moonq._start_halves(
  choice moonq._choice, first integer, last integer, most integer, lanes moonq._lane[],
  request moonq._request, code text, problem text, out started moonq._started
) language plpgsql as $$
declare
  middle constant integer := (first + last) / 2;
  rest moonq._started;
begin
  if first >= last then
    -- Only one claim at a time notes refusals, and the others skip this. Otherwise claim B could
    -- wait for a row that claim A has written in _refusals, while B holds the limits' lock. If A
    -- needed that lock next, they would deadlock.
    if pg_try_advisory_xact_lock(moonq._lock_space(), 4) then
      perform moonq._put_off(ctid, moonq._note_refusal('claim', id::text, code, problem), problem)
      from moonq.tasks
      where ctid = choice.tasks[first];
    end if;
    started.tried := last;
    return;
  end if;

  started := moonq._start(choice, first, middle, most, lanes, request);
  most := most - coalesce(cardinality(started.ids), 0);
  if most > 0 then
    rest := moonq._start(choice, middle + 1, last, most, lanes, request);
    started.records := coalesce(started.records || rest.records, started.records, rest.records);
    started.ids := started.ids || rest.ids;
    started.lanes := started.lanes || rest.lanes;
    started.tried := rest.tried;
  end if;
end $$;
