-- Telling a worker that was started with `--drain` when it may stop.

-- Whether nothing of these types and queues is running or due. Null `queues` means all of them.
--
-- A review that is due may release such a task. If reviews were read by a separate statement, one
-- could be resolved between the two, and neither would see any work. So this is one statement.
-- Entry point: worker
create or replace function moonq._is_drained(types text[], queues text[]) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  moment constant timestamptz := clock_timestamp();
begin
  return not exists (
    select
    from moonq.tasks t
    where t.status = 'running'
      and t.type = any (types)
      and (t.queue = any (queues)) is not false
  ) and not exists (
    select
    from moonq.tasks t
    where t.status = 'pending'
      and t.type = any (types)
      and t.run_at <= moment
      and (t.queue = any (queues)) is not false
      and t.queue not in (select queue from moonq._paused)
      and not exists (select from moonq._hold_on_task(t.type, t.limit_key))
  ) and not exists (
    select
    from moonq._reviews
    where due_at <= moment + interval '50 ms'
  );
end $$;
